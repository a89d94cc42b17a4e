"""The trained models that come with the package.

Each is `experiments/<model>/trained/<name>.npz`, with its card in `<name>.md`.
A card starts with a few facts as YAML, between two lines of dashes.
"""

from importlib import resources
from pathlib import Path

import yaml

from mxrepro.checkpoint import compact
from mxrepro.errors import WeightsError
from mxrepro.registry import MODELS

_COLUMNS = ("name", "task", "classes", "score", "test set")


def shipped_models() -> dict[str, Path]:
    root = Path(str(resources.files("mxrepro.experiments")))
    return {path.stem: path for path in sorted(root.glob(f"*/trained/*{compact.SUFFIX}"))}


def find_shipped(name: object) -> Path | None:
    return shipped_models().get(str(name).strip().lower().replace("_", "-"))


def unknown_model(name: object) -> WeightsError:
    names = ", ".join(shipped_models()) or "none"
    elsewhere = ", and ".join(
        f"{model.class_name}'s at {model.authors_weights}"
        for model in MODELS.values()
        if model.authors_weights
    )
    return WeightsError(
        f"{name}: no such file, folder or shipped model; give a run's folder, an export, weights, "
        f"or a name (shipped: {names}). The authors publish {elsewhere}"
    )


def _read_card(weights: Path) -> tuple[dict[str, str], str]:
    _, facts, text = weights.with_suffix(".md").read_text(encoding="utf-8").split("---\n", 2)
    return yaml.safe_load(facts), text.strip()


def card(name: str) -> str:
    weights = find_shipped(name)
    if weights is None:
        raise unknown_model(name)
    return _read_card(weights)[1]


def listing() -> str:
    """Return a table of all shipped models."""
    rows = [[title.capitalize() for title in _COLUMNS]]
    for name, weights in shipped_models().items():
        facts = {"name": name} | _read_card(weights)[0]
        rows.append([str(facts[column]) for column in _COLUMNS])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "", "`mxrepro models NAME` prints a model's card."])
