"""`mxrepro.train`, `mxrepro.test` and `mxrepro.export`: the commands' jobs, from Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mxrepro.api.predicting import open_model
from mxrepro.checkpoint.settings import load_recipe
from mxrepro.config import Overrides
from mxrepro.core.callback import Callback
from mxrepro.errors import ConfigError
from mxrepro.exports.variant import Variant
from mxrepro.registry import EXPORT_FORMATS
from mxrepro.structures import Scores
from mxrepro.utils.files import StrPath

if TYPE_CHECKING:
    from mxnet.metric import EvalMetric

DEFAULT_MAX_LOSS = 0.01


def train(
    recipe: StrPath,
    overrides: Overrides = None,
    *,
    resume: bool = False,
    restart: bool = False,
    metrics: Sequence["EvalMetric"] = (),
    callbacks: Sequence[Callback] = (),
) -> Path:
    """Train a YAML file or a shipped `<model>/<name>`, and return the run's folder.

    The further `metrics` are logged with the model's own. `callbacks` are called after each update.
    """
    from mxrepro.api import checking, training

    cfg = load_recipe(recipe, overrides)
    checking.log_learning_rate_drops(cfg)
    return training.train(cfg, resume, restart, metrics=metrics, callbacks=callbacks)


def test(
    run: StrPath | None = None,
    cfg: StrPath | None = None,
    overrides: Overrides = None,
    *,
    vis: bool = False,
    shuffle: bool = False,
) -> Scores:
    """Score whatever `load` takes, or else the run of the recipe `cfg`, on its test set.

    It writes the results and the report. `vis` also saves each image with its detections.
    """
    from mxrepro.api import testing

    if run:
        return testing.evaluate(*open_model(run, cfg, overrides), vis, shuffle)
    if not cfg:
        raise ConfigError("nothing to test; give --cfg, --model or both")
    return testing.evaluate(load_recipe(cfg, overrides), None, vis, shuffle)


test.__test__ = False  # type: ignore[attr-defined]  # pytest must not collect it in a user's file.


def export(
    run: StrPath,
    out: StrPath,
    format: str = "onnx",
    *,
    int8: bool = False,
    max_loss: float | None = None,
    size: tuple[int, int] | None = None,
    batch: int | str | None = None,
    decoded: bool = False,
    cfg: StrPath | None = None,
    overrides: Overrides = None,
) -> Path:
    """Write a model for other programs into the folder `out`, and return that.

    `int8` quantises ONNX, which may cost `max_loss` of the headline score.
    `size` fixes an ONNX input's width and height. `batch` is its count of images, or "free".
    A `decoded` detector takes uint8 pixels, and gives final boxes, scores and classes.
    """
    from mxrepro.api import exporting

    if format not in EXPORT_FORMATS:
        raise ConfigError(f"format={format!r}: choose one of {', '.join(EXPORT_FORMATS)}")
    if max_loss is not None and not int8:
        raise ConfigError("--max-loss: is for --int8; add that, or leave it out")
    if int8 and max_loss is None:
        max_loss = DEFAULT_MAX_LOSS
    variant = Variant.checked(size, batch, decoded)
    folder = Path(out).expanduser()
    exporting.export(*open_model(run, cfg, overrides), format, folder, max_loss, variant)
    return folder
