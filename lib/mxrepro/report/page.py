"""One HTML page of several runs' findings. It has no script, and loads nothing."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from matplotlib.ticker import MaxNLocator

from mxrepro.errors import ConfigError
from mxrepro.report.findings_file import Curves, Findings
from mxrepro.structures import Scores
from mxrepro.utils.files import atomic_write, open_regular

MAX_RUNS = 12
_MARK = b'<meta name="generator" content="mxrepro">'


class Chart(NamedTuple):
    """Positions are fractions of the plot's sides. `lines` has each run's, by the run's number."""

    title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: dict[int, list[list[float]]]


def _ticks(values: np.ndarray, top: float) -> np.ndarray:
    """Return the ticks of an axis that holds `values`, and reaches from 0 to `top` at least."""
    locator = MaxNLocator(5, steps=[1, 2, 5, 10])
    return np.asarray(locator.tick_values(values.min(initial=0), values.max(initial=top) or 1))


def _labelled(ticks: np.ndarray) -> list[tuple[float, str]]:
    labels = [f"{tick / 1000:g}k" if abs(tick) >= 10_000 else f"{tick:.4g}" for tick in ticks]
    return list(zip(np.linspace(0, 1, len(ticks)), labels, strict=True))


def _all_keys(tables: Iterable[Mapping[str, object]]) -> list[str]:
    return list(dict.fromkeys(key for table in tables for key in table))


def _charts(curves: Sequence[Curves], top: float = 0) -> list[Chart]:
    """Lay the runs' curves of one name over each other."""
    charts = []
    for name in _all_keys(curves):
        lines = {number: np.array(own[name]) for number, own in enumerate(curves) if name in own}
        all_x, all_y = np.hstack(list(lines.values()))
        x_ticks = _ticks(all_x, top)
        y_ticks = _ticks(all_y, top)
        low = np.array([x_ticks[0], y_ticks[0]])
        high = np.array([x_ticks[-1], y_ticks[-1]])
        placed = {run: ((line.T - low) / (high - low)).tolist() for run, line in lines.items()}
        charts.append(Chart(name, _labelled(x_ticks), _labelled(y_ticks), placed))
    return charts


def _score_tables(runs: Sequence[Findings]) -> dict[str, object]:
    """Each run has a column, and one for its published scores. A key's start picks its table."""
    headers = []  # A run's number, and whether the column is of published scores.
    columns: list[Scores] = []
    for number, run in enumerate(runs):
        headers.append((number, False))
        columns.append(run["scores"])
        if run["published"]:
            headers.append((number, True))
            columns.append(run["published"]["scores"])
    groups: dict[str, dict[str, list[float | None]]] = defaultdict(dict)
    for key in _all_keys(columns):
        group, name = key.split("/", 1) if "/" in key else ("Overall", key)
        row = [scores.get(key) for scores in columns]
        if any(value is not None for value in row):
            groups[group][name] = row
    return {"columns": headers, "groups": groups}


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _settings_as_text(run: Findings) -> dict[str, str]:
    texts = {key: _as_text(value) for key, value in run["settings"].items()}
    for key, value in run["trained_with"].items():
        texts[key] = f"{texts[key]} (trained with {_as_text(value) or 'none'})".lstrip()
    return texts


def _side_by_side(tables: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    return {key: [table.get(key, "") for table in tables] for key in _all_keys(tables)}


def render(runs: Sequence[Findings]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mxrepro.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    settings = _side_by_side([_settings_as_text(run) for run in runs])
    differences = {
        key: row
        for key, row in settings.items()
        if len(set(row)) > 1 and all(key in run["settings"] for run in runs)
    }
    return environment.get_template("page.html").render(
        runs=runs,
        scores=_score_tables(runs),
        training=_charts([run["training"] for run in runs]),
        curves=_charts([run["curves"] for run in runs], top=1),
        versions=_side_by_side([run["versions"] for run in runs]),
        settings=settings,
        differences=differences,
    )


def require_replaceable(path: Path) -> None:
    if not path.exists():
        return
    with open_regular(path, ConfigError) as file:
        if _MARK not in file.read(1000):
            raise ConfigError(f"{path}: exists, and is no report; move it, or choose another name")


def write_page(path: Path, runs: Sequence[Findings]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    content = render(runs).encode(errors="backslashreplace")  # A file's name may be in no encoding.
    with atomic_write(path) as file:
        file.write(content)
