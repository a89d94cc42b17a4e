"""Writing a trained model for other programs, and proving that it still works there."""

import logging
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
from easydict import EasyDict

from mxrepro.api.predicting import ExportPredictor
from mxrepro.api.quantising import Int8Check
from mxrepro.checkpoint.file import Checkpoint, Record
from mxrepro.checkpoint.run_folder import weights_in
from mxrepro.checkpoint.settings import fit_config, true_settings
from mxrepro.config.loading import nest
from mxrepro.core.model import Model
from mxrepro.core.pipeline import Runner
from mxrepro.errors import ConfigError, RunError
from mxrepro.exports.folder import FILES, MANIFEST, Export, read_export, write_manifest
from mxrepro.models import model_class
from mxrepro.utils import runtime
from mxrepro.utils.files import locked

logger = logging.getLogger(__name__)

MAX_DRIFT = 1e-3  # Of the outputs' size.


def export(
    cfg: EasyDict,
    checkpoint: Checkpoint | Export,
    kind: str,
    out_dir: Path,
    max_loss: float | None = None,
) -> None:
    """Write the model in the format `kind`: all of it, or nothing.

    A `max_loss` asks for int8, which may cost that much of the headline score.
    """
    if not isinstance(checkpoint, Checkpoint):
        raise ConfigError(f"{checkpoint.path}: is an export already; give the run that it is from")
    if max_loss is not None and kind != "onnx":
        raise ConfigError(f"--int8: is for onnxruntime, and has no {kind} form; give --format onnx")
    runtime.start()
    model = model_class(cfg.symbol)(fit_config(cfg, checkpoint))
    record = _export_record(model, checkpoint)
    model.cfg.precision = "float32"  # An export's files are float32, and are checked as such.
    int8 = None if max_loss is None else Int8Check(model, record.training_data, max_loss)

    with locked(out_dir, "exporting"):
        _require_room(out_dir, kind, cfg.name)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=out_dir) as scratch:
            folder = Path(scratch)
            if kind in FILES:
                _write(model, checkpoint, record, kind, folder, int8)
            else:
                model.export(kind, checkpoint, folder / cfg.name)
            # The manifest comes last, since it marks a whole export.
            files = sorted(folder.iterdir(), key=lambda path: path.name == MANIFEST)
            for path in files:
                path.rename(out_dir / path.name)
    logger.info("Wrote %s in %s", ", ".join(path.name for path in files), out_dir)


def _require_room(out_dir: Path, kind: str, stem: str) -> None:
    for path in out_dir.iterdir():
        taken = path.name in (MANIFEST, *FILES[kind]) if kind in FILES else path.stem == stem
        if taken:
            raise ConfigError(f"{path}: exists already; remove it, or choose another --out")
    if kind in FILES and weights_in(out_dir):
        raise ConfigError(
            f"{out_dir}: holds checkpoints, which --model would then miss; choose another --out"
        )


def _export_record(model: Model, checkpoint: Checkpoint) -> Record:
    settings, trained_with = true_settings(EasyDict(model.cfg | {"gpus": ""}), checkpoint)
    return replace(
        checkpoint.record or Record([], {}, 0, 0, 0),
        classes=model.classes[1:],
        settings=nest(settings),
        trained_with=trained_with,
    )


def _write(
    model: Model,
    checkpoint: Checkpoint,
    record: Record,
    kind: str,
    folder: Path,
    int8: Int8Check | None,
) -> None:
    from mxrepro.core.symbol_backend import folded

    form = import_module(f"mxrepro.exports.{kind}_form")
    native = model.runner(runtime.devices("")[0], checkpoint)
    examples = [model.test_inputs(sample) for sample in model.examples()]
    expected = [native.forward(inputs) for inputs in examples]
    plain_inputs = model.plain_inputs(examples[0])
    graph = model.graph(checkpoint)
    plain_outputs = {name: expected[0][name] for name in graph.outputs}
    form.write(folder, *folded(graph), plain_inputs, plain_outputs)
    about: dict[str, object] = {
        "inputs": list(plain_inputs),
        "outputs": list(plain_outputs),
        "preprocessing": model.preprocessing(),
    }

    def reopen() -> Runner:
        write_manifest(folder, kind, record, about)
        cfg = EasyDict(record.settings | {"precision": "float32"})
        return ExportPredictor(cfg, read_export(folder)).runner

    outputs = map(reopen().forward, examples)
    drift = np.max([model.drift(*pair) for pair in zip(expected, outputs, strict=True)])
    if not drift <= MAX_DRIFT:  # NaN fails too.
        raise RunError(
            f"{checkpoint.path}: its {kind} form disagrees with it by {drift:.2g} of the outputs' "
            f"size, above the limit of {MAX_DRIFT:g}, so nothing was exported; {model.drift_advice}"
        )
    logger.info("On generated samples, the export differs by %.1e of the outputs' size", drift)
    if int8:
        form.quantise(folder, int8.calibration_inputs())
        about["int8"] = int8.compare(native, reopen())
        write_manifest(folder, kind, record, about)
