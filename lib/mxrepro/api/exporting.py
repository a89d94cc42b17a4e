"""Writing a trained model for other programs, and proving that it still works there."""

import logging
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from easydict import EasyDict

from mxrepro.api.predicting import ExportPredictor
from mxrepro.api.quantising import Int8Check
from mxrepro.checkpoint.file import Checkpoint, Record
from mxrepro.checkpoint.run_folder import weights_in
from mxrepro.checkpoint.settings import fit_config, true_settings
from mxrepro.config.loading import config_from_settings, flatten, nest
from mxrepro.core.model import Model
from mxrepro.errors import ConfigError, RunError
from mxrepro.exports.folder import FILES, MANIFEST, Export, read_export, write_manifest
from mxrepro.exports.pipelines import DecodedPipeline
from mxrepro.exports.variant import PLAIN, Variant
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
    variant: Variant = PLAIN,
) -> None:
    """Write the model in the format `kind`: all of it, or nothing.

    A `max_loss` asks for int8, which may cost that much of the headline score.
    """
    if not isinstance(checkpoint, Checkpoint):
        raise ConfigError(f"{checkpoint.path}: is an export already; give the run that it is from")
    if max_loss is not None and kind != "onnx":
        raise ConfigError(f"--int8: is for onnxruntime, and has no {kind} form; give --format onnx")
    if variant != PLAIN and kind != "onnx":
        raise ConfigError(
            f"{variant.flags()[0]}: is for ONNX files, and has no {kind} form; give --format onnx"
        )
    runtime.start()
    model = model_class(cfg.symbol)(fit_config(cfg, checkpoint))
    variant.require_suitable(model)
    if variant.size:
        model = _with_size(model, *variant.size)
    record = _export_record(model, checkpoint)
    model.cfg.precision = "float32"  # An export's files are float32, and are checked as such.
    int8 = None if max_loss is None else Int8Check(model, record.training_data, max_loss)

    with locked(out_dir, "exporting"):
        _require_room(out_dir, kind, cfg.name)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=out_dir) as scratch:
            folder = Path(scratch)
            if kind in FILES:
                writer = _Writer(model, checkpoint, record, kind, folder)
                writer.write_plain()
                if kind == "onnx":
                    writer.finish_onnx(variant, int8)
            else:
                model.export(kind, checkpoint, folder / cfg.name)
            # The manifest comes last, since it marks a whole export.
            files = sorted(folder.iterdir(), key=lambda path: path.name == MANIFEST)
            for path in files:
                path.rename(out_dir / path.name)
    logger.info("Wrote %s in %s", ", ".join(path.name for path in files), out_dir)


def _with_size(model: Model, width: int, height: int) -> Model:
    settings = flatten(model.cfg) | model.size_settings(width, height)
    flag = f"--size {width}x{height}"
    cfg = config_from_settings(settings, flag)
    try:
        return type(model)(cfg)
    except ConfigError as error:
        raise ConfigError(f"{flag}: {str(error).removeprefix(f'{cfg.name}: ')}") from error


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


class _Writer:
    """Writes an ONNX or MXNet export into a scratch `folder`, and checks each step."""

    def __init__(
        self, model: Model, checkpoint: Checkpoint, record: Record, kind: str, folder: Path
    ) -> None:
        self._model = model
        self._checkpoint = checkpoint
        self._record = record
        self._kind = kind
        self._folder = folder
        self._native = model.runner(runtime.devices("")[0], checkpoint)
        self._samples = model.examples()
        self._inputs = [model.example_inputs(sample) for sample in self._samples]
        self._expected = [self._native.forward(inputs) for inputs in self._inputs]
        self._about: dict[str, Any] = {}

    def _reopen(self, variant: Variant = PLAIN) -> ExportPredictor:
        write_manifest(self._folder, self._kind, self._record, self._about, variant)
        cfg = EasyDict(self._record.settings | {"precision": "float32"})
        return ExportPredictor(cfg, read_export(self._folder))

    def _require_close(self, drift: float, form: str, advice: str) -> None:
        if not drift <= MAX_DRIFT:  # NaN fails too.
            raise RunError(
                f"{self._checkpoint.path}: its {form} form disagrees with it by {drift:.2g} of the "
                f"outputs' size, above the limit of {MAX_DRIFT:g}, so nothing was exported; "
                f"{advice}"
            )

    def write_plain(self) -> None:
        """Write the network alone, for one image of any size, in float32."""
        from mxrepro.core.symbol_backend import folded

        model = self._model
        graph = model.graph(self._checkpoint)
        inputs = model.plain_inputs(self._inputs[0])
        outputs = {name: self._expected[0][name] for name in graph.outputs}
        form = import_module(f"mxrepro.exports.{self._kind}_form")
        form.write(self._folder, *folded(graph), inputs, outputs)
        self._about = {
            "inputs": list(inputs),
            "outputs": list(outputs),
            "preprocessing": model.preprocessing(),
        }
        exported = map(self._reopen().runner.forward, self._inputs)
        drift = np.max([model.drift(*pair) for pair in zip(self._expected, exported, strict=True)])
        self._require_close(drift, self._kind, model.drift_advice)
        logger.info("On generated samples, the export differs by %.1e of the outputs' size", drift)

    def _check_batch(self) -> None:
        """An image must give the same outputs when another comes before it."""
        from mxrepro.exports.onnx_form import run_batch

        data = self._inputs[0]["data"]
        batch_outputs = run_batch(self._folder, np.concatenate([-data, data]))
        exported = {}
        for name, output in zip(self._about["outputs"], batch_outputs, strict=True):
            exported[name] = output[-1:]
        expected = {name: self._expected[0][name] for name in exported}
        self._require_close(self._model.drift(expected, exported), "batched", "leave out --batch")

    def finish_onnx(self, variant: Variant, int8: Int8Check | None) -> None:
        """Quantise the plain file if asked, and give it its variant's form and its metadata."""
        from mxrepro.exports import onnx_checks, onnx_form
        from mxrepro.exports.decoder import Detections

        model = self._model
        about = self._about
        if variant.batch != 1:
            self._check_batch()
        if variant.decoded:
            for sample, outputs in zip(self._samples, self._expected, strict=True):
                onnx_checks.require_same_decoding(model, sample, outputs)
            about["inputs"] = ["image"]
            about["outputs"] = list(Detections._fields)
            about["preprocessing"] = DecodedPipeline(model).preprocessing()
        if variant != PLAIN:
            about["fixed_settings"] = variant.fixed_settings(model)
        if int8:
            onnx_form.quantise(self._folder, int8.calibration_inputs())

        metadata = {"classes": self._record.classes, "preprocessing": about["preprocessing"]}
        if self._record.threshold is not None:
            metadata["threshold"] = self._record.threshold
        examples = self._inputs[0] | self._expected[0]
        onnx_form.finish(self._folder, variant, model, examples, metadata)
        if int8:
            quantised = self._reopen(variant)
            about["int8"] = int8.compare(self._native, quantised.runner, quantised.model)
        elif variant.decoded:
            self._reopen(variant).predict_sample(self._samples[0])  # The joined graph must run.
        write_manifest(self._folder, self._kind, self._record, about, variant)
