"""A trained model, ready for inputs of one's own."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from easydict import EasyDict
from PIL.Image import Image

from mxrepro.api.prediction_result import Result
from mxrepro.checkpoint.choice import choose_checkpoint, find_run
from mxrepro.checkpoint.file import Checkpoint, StoredModel, read_checkpoint
from mxrepro.checkpoint.run_folder import weights_in
from mxrepro.checkpoint.settings import fit_config, load_recipe, require_same_graph, stored_config
from mxrepro.config import Overrides
from mxrepro.config.loading import flatten, parse_overrides
from mxrepro.core.pipeline import Pipeline, Runner
from mxrepro.errors import ConfigError, DataError
from mxrepro.exports.folder import Export, find_export
from mxrepro.exports.pipelines import export_pipeline
from mxrepro.exports.runners import export_runner
from mxrepro.models import model_class, pipeline_class
from mxrepro.registry import MODELS, model_of
from mxrepro.structures import Prediction
from mxrepro.utils import runtime
from mxrepro.utils.files import StrPath
from mxrepro.utils.image_file import as_bgr, decode_image, pixels_of
from mxrepro.utils.names import class_key
from mxrepro.weights import shipped, tensorflow
from mxrepro.weights.sources import read_weights

logger = logging.getLogger(__name__)

Source = StrPath | bytes | Image | np.ndarray


def _with_threshold(pipeline: Pipeline, source: StoredModel) -> Pipeline:
    """Give `pipeline` the default threshold that training chose, if it did."""
    if source.record and source.record.threshold is not None:
        pipeline.default_threshold = source.record.threshold
    return pipeline


class Predictor:
    """A model with its weights. Use it from one thread at a time."""

    source: StoredModel
    model: Pipeline
    results_suffix = ""  # It ends the name of the folder that `test` writes to.

    def __init__(self, cfg: EasyDict, checkpoint: Checkpoint) -> None:
        cfg = fit_config(cfg, checkpoint)
        runtime.start()
        self.source = self._checkpoint = checkpoint
        self._network = model_class(cfg.symbol)(cfg)
        self.model = _with_threshold(self._network, checkpoint)
        self._devices = runtime.devices(cfg.gpus)
        self.runner = self._runner_on(self._devices[0])

    def _runner_on(self, device: object) -> Runner:
        return self._network.runner(device, self._checkpoint)

    def runners(self) -> list[Runner]:
        """Return a runner for each device."""
        return [self.runner, *map(self._runner_on, self._devices[1:])]

    def inner_runner(self) -> Runner:
        """Return a runner that also gives the inner outputs which the report shows."""
        return self._network.runner(self._devices[0], self._checkpoint, inner=True)

    @property
    def classes(self) -> list[str]:
        """The class names, the background first."""
        return self.model.classes

    def predict(
        self,
        source: Source | Sequence[Source],
        threshold: float = 0,
        *,
        classes: str | Sequence[str] | None = None,
        rgb: bool = False,
    ) -> Any:
        """Return the `Result` of one input, or a list of them for a list.

        It has what scores more than `threshold`, and is of one of the named `classes`.
        An array is (H, W, 3) B, G, R pixels, or R, G, B if `rgb`, or a scan's (N, 4) points.
        """
        wanted = None if classes is None else self._known_classes(classes)
        many = source if isinstance(source, list | tuple) else [source]
        results = []
        for one in many:
            sample = self.model.read(self._readable(one, rgb))
            prediction: Any = self.predict_sample(sample, threshold)
            if wanted is not None and len(wanted) < len(self.classes) - 1:
                prediction = prediction[np.array([n in wanted for n in prediction.names], bool)]
            results.append(Result(prediction, sample, self.model))
        return results if many is source else results[0]

    def _known_classes(self, classes: str | Sequence[str]) -> set[str]:
        own = {class_key(name): name for name in self.classes[1:]}
        names = classes if isinstance(classes, list | tuple | set) else [classes]
        keys = [class_key(str(name)) for name in names]
        if not keys or not own.keys() >= set(keys):
            known = ", ".join(own.values())
            raise ConfigError(f"classes={classes!r}: give one or more of these names: {known}")
        return {own[key] for key in keys}

    def _readable(self, source: object, rgb: bool) -> Path | np.ndarray:
        """Return the file or the array that the model's `read` takes."""
        if isinstance(source, str | os.PathLike):
            return Path(source)
        takes_images = self.model.input_kind == "images"
        if isinstance(source, np.ndarray):
            # The result keeps the pixels, and a camera's loop writes over its array.
            pixels = as_bgr(source) if takes_images else source
            return (pixels[..., ::-1] if rgb and takes_images else pixels).copy()
        if takes_images and isinstance(source, bytes | bytearray):
            return decode_image(bytes(source))
        if takes_images and isinstance(source, Image):
            return pixels_of(source)
        kinds = "a path, a file's bytes, a PIL image" if takes_images else "a path"
        raise DataError(
            f"cannot predict on a value of type {type(source).__name__}; "
            f"give {kinds} or a NumPy array, or a list of them"
        )

    def predict_sample(self, sample: Any, threshold: float = 0) -> Prediction:
        inputs = self.model.test_inputs(sample)
        outputs = self.runner.forward(inputs)
        return self.model.decode(outputs, inputs, sample).above(threshold)


class ExportPredictor(Predictor):
    """A predictor that runs an export's graph. For ONNX it does not import MXNet."""

    def __init__(self, cfg: EasyDict, export: Export) -> None:
        cfg = fit_config(cfg, export)
        require_same_graph(cfg, export)
        if export.kind == "onnx":
            runtime.require("cv2")
            self._devices = [None]
        else:
            runtime.start()
            self._devices = runtime.devices(cfg.gpus)
        self.source = self._export = export
        self.model = export_pipeline(
            export, _with_threshold(pipeline_class(cfg.symbol)(cfg), export)
        )
        self.runner = self._runner_on(self._devices[0])
        self.results_suffix = f"-{export.path.resolve().name}"

    def _runner_on(self, device: object) -> Runner:
        return export_runner(self._export, self.model, device)

    def inner_runner(self) -> Runner:
        return self.runner  # An export has no inner outputs.


def make_predictor(cfg: EasyDict, source: Checkpoint | Export) -> Predictor:
    logger.info('Using "%s"', source.path)
    if isinstance(source, Export):
        return ExportPredictor(cfg, source)
    return Predictor(cfg, source)


def open_model(
    path: StrPath, cfg: StrPath | None = None, overrides: Overrides = None
) -> tuple[EasyDict, Checkpoint | Export]:
    """Return the settings that `load` would use, and the weights."""
    recipe = load_recipe(cfg, overrides) if cfg else None
    path = _locate(path)
    export = find_export(path)
    if export:
        return recipe or stored_config(export, overrides), export
    if path.is_dir() and not tensorflow.locate(path):
        return _open_run(path, recipe, overrides)
    checkpoint = read_weights(path)
    if checkpoint.record is None:
        checkpoint = _convert(checkpoint, recipe, overrides)
    return recipe or stored_config(checkpoint, overrides), checkpoint


def _locate(given: StrPath) -> Path:
    """Return the path, or the file of a shipped model of that name. A user's own model wins."""
    path = Path(given).expanduser()
    holds_model = path.is_file() or (path.is_dir() and (find_export(path) or weights_in(path)))
    if holds_model or tensorflow.locate(path):
        return path
    weights = shipped.find_shipped(given)
    if weights is None and not path.exists():
        raise shipped.unknown_model(given)
    return weights or path


def _open_run(
    folder: Path, recipe: EasyDict | None, overrides: Overrides
) -> tuple[EasyDict, Checkpoint]:
    run = find_run(folder)
    if recipe:
        return recipe, read_checkpoint(choose_checkpoint(run, recipe.TEST.test_epoch))
    checkpoint = read_checkpoint(choose_checkpoint(run, "auto"))
    cfg = stored_config(checkpoint, overrides)
    chosen = choose_checkpoint(run, cfg.TEST.test_epoch)  # An override may name another epoch.
    if chosen != checkpoint.path:
        checkpoint = read_checkpoint(chosen)
        cfg = stored_config(checkpoint, overrides)
    return cfg, checkpoint


def _convert(weights: Checkpoint, recipe: EasyDict | None, overrides: Overrides) -> Checkpoint:
    """Convert another program's weights, if one of the models knows them."""
    runtime.start()
    given = flatten(recipe) if recipe else parse_overrides(overrides)
    for name in MODELS:
        other_model = recipe is not None and model_of(recipe.symbol) != name
        converted = model_class(name).adopt(weights, {} if other_model else given)
        if converted:
            return converted
    return weights


def load(path: StrPath, cfg: StrPath | None = None, overrides: Overrides = None) -> Predictor:
    """Load a shipped model by name, a run's folder, a checkpoint, an export, or original weights.

    Those of Deformable-ConvNets need `cfg`, their YAML. The others carry their settings.
    """
    return make_predictor(*open_model(path, cfg, overrides))
