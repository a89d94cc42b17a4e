"""Print docs/settings.md, from the `defaults.yaml` files."""

import json
from collections.abc import Iterator, Mapping

from mxrepro.config.schema import Setting, schemas
from mxrepro.registry import MODELS

INTRODUCTION = """\
# Settings

<!-- Made by: python tools/settings_page.py > docs/settings.md -->

Look up any key of a recipe here. A recipe usually names a `base`, and lists only its changes:

```yaml
base: rfcn/resnet18_voc07_quick
SCALES: [480, 800]
TRAIN:
  end_epoch: 8
```

The defaults below are overridden by the `base` recipe, then by the YAML itself, and then by each
`--set KEY=value`. So a shipped recipe may differ from a default below. A run's `config.yaml`
shows the final values. `--cfg` and `base` take a file or a shipped `<model>/<name>`.
Paths in settings are relative to the working directory.

An unknown key or a value out of range is refused. Values are read by the setting's own type, so
`lr: 1e-3`, `gpus: 0`, `gpus: [0, 1]` and `lr_step: 4.83` are all accepted.
Trained weights depend on the keys marked *: a checkpoint records them, and refuses other values.
A recipe is limited to 1 MB, 8 levels of nesting and a chain of 8 `base` files.

The section `rfcn` also covers Faster R-CNN and FPN.
"""


def _row(key: str, setting: Setting) -> str:
    options = [*setting.choices, *setting.words] if len(setting.choices) != 1 else []
    doc = setting.doc + " No other value is accepted." * (len(setting.choices) == 1)
    if any(f"`{option}`" not in doc for option in options):
        doc += " One of " + ", ".join(f"`{option}`" for option in options) + "."
    doc += " An export fixes it." * setting.in_graph
    return f"| `{key}`{' *' * setting.baked} | `{json.dumps(setting.default)}` | {doc} |"


def _table(title: str, settings: Mapping[str, Setting]) -> Iterator[str]:
    yield f"## {title}\n\n| Key | Default | Meaning |\n|---|---|---|"
    by_section = sorted(settings, key=lambda key: key.rpartition(".")[0].swapcase())
    yield from (_row(key, settings[key]) for key in by_section if settings[key].doc)
    if unused := ", ".join(f"`{key}`" for key in settings if not settings[key].doc):
        yield f"\nThe original's YAMLs also hold these keys, which have no effect: {unused}."
    yield ""


def page() -> Iterator[str]:
    yield INTRODUCTION
    first, *others = schemas().values()
    shared = {key: one for key, one in first.items() if all(s.get(key) == one for s in others)}
    yield from _table("All models", shared)
    for model in MODELS:
        yield from _table(model, {k: one for k, one in schemas()[model].items() if k not in shared})


if __name__ == "__main__":
    print(*page(), sep="\n")
