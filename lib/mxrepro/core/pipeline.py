"""All that lies around a network: from a file to its inputs, and from its outputs to a result.

A pipeline imports no MXNet, so that an ONNX export runs without it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from easydict import EasyDict
from PIL.Image import Image, fromarray

from mxrepro.core.review import Explanation, Review
from mxrepro.dataset.imdb import IMDB
from mxrepro.errors import ConfigError, NotFiniteError
from mxrepro.structures import BACKGROUND, Arrays, Prediction, Sample
from mxrepro.utils.image_file import IMAGE_SUFFIXES, as_bgr, read_image
from mxrepro.utils.video_file import VIDEO_SUFFIXES

DRAWING = "{}_pred.jpg"


def require_finite(outputs: Arrays, sample: Any) -> None:
    if not all(np.isfinite(output).all() for output in outputs.values()):
        raise NotFiniteError(f"{sample.id}: the network's output is NaN or infinite")


def example_image(width: int, height: int) -> np.ndarray:
    """Return (height, width, 3) uint8 pixels of smooth noise, the same each time."""
    noise = np.random.RandomState(0).randint(0, 256, (12, 16, 3), np.uint8)
    return np.asarray(fromarray(noise).resize((width, height)))


class Runner(ABC):
    """A network with fixed weights."""

    # Whether a pass may start before the outputs of the last one are read.
    queues_passes = False

    @abstractmethod
    def start(self, inputs: Arrays) -> Callable[[], Arrays]:
        """Begin a forward pass, and return what waits for its outputs."""

    def forward(self, inputs: Arrays) -> Arrays:
        return self.start(inputs)()


class Pipeline(ABC):
    """One architecture with its settings. It holds no weights.

    A sample is whatever `read` and the model's data sets return. It has an `id`.
    """

    input_kind = "images"
    input_suffixes = IMAGE_SUFFIXES
    video_suffixes = VIDEO_SUFFIXES
    convolutional = True
    # By default, `predict` keeps what scores more than this.
    default_threshold = 0.5
    scores_are_fractions = True
    drift_advice = "try the other --format, or another checkpoint"

    def __init__(self, cfg: EasyDict, train: Sequence[IMDB] = ()) -> None:
        """`train` is for the settings that a new run draws from its data."""
        self.cfg = deepcopy(cfg)
        self.classes = [BACKGROUND, *cfg.dataset.classes]

    def read(self, source: Path | np.ndarray) -> Any:
        """Return the sample of a file or an array that belongs to no data set."""
        if isinstance(source, np.ndarray):
            return Sample("array", as_bgr(source))
        return Sample(str(source), read_image(source))

    def for_scoring(self) -> "Pipeline":
        """Return the pipeline as it is scored, if that differs from how it predicts."""
        return self

    @abstractmethod
    def test_inputs(self, sample: Any) -> Arrays:
        """Return, by name, the arrays that the runner and `decode` read."""

    def sample_runner(self, network: Runner) -> Runner:
        """Return the runner of a whole sample, which may need several passes of the `network`."""
        return network

    @abstractmethod
    def decode(self, outputs: Arrays, inputs: Arrays, sample: Any) -> Prediction:
        """Return the prediction in the sample's own coordinates."""

    @abstractmethod
    def draw(self, sample: Any, prediction: Any) -> Image: ...

    def file_patterns(self) -> list[str]:
        """Return the names that `files` may use. {} stands for the input's stem."""
        return [DRAWING]

    def files(self, sample: Any, prediction: Any) -> dict[str, Image | str]:
        """Return the images and texts that `predict` writes for one input, by pattern."""
        return {DRAWING: self.draw(sample, prediction)}

    @abstractmethod
    def review(self) -> Review:
        """Return a fresh judge of a test set's predictions, for the report."""

    def explain(self, outputs: Arrays, inputs: Arrays, sample: Any) -> Explanation | None:
        """Return the method's own figure, unless `outputs` lack the inner ones that it needs."""
        return None

    @abstractmethod
    def preprocessing(self) -> dict[str, Any]:
        """Return what another program must know to feed an export and to read its outputs."""

    def size_settings(self, width: int, height: int) -> dict[str, Any]:
        """Return the settings, by dotted key, that give the network's input this size.

        By default that is `TEST.SIZE`, or `SIZE` for a model whose input is square.
        """
        cfg = self.cfg
        if "SIZE" in cfg.TEST:
            return {"TEST.SIZE": [width, height]}
        if "SIZE" in cfg:
            if width != height:
                raise ConfigError(
                    f"--size {width}x{height}: {cfg.symbol} takes a square; give {width}x{width}"
                )
            return {"SIZE": width}
        if self.preprocessing()["size"] in ([width, height], (width, height)):
            return {}
        raise ConfigError(
            f"--size {width}x{height}: {cfg.symbol} has no setting for its size; "
            f"give {'x'.join(map(str, self.preprocessing()['size']))}"
        )

    def decoder(self) -> Any:
        """Return the `exports.decoder.Decoder` that puts a box detector's steps into its export."""
        raise ConfigError(
            f"--decoded: is for detectors of upright boxes, and {self.cfg.symbol} is not one; "
            "leave it out"
        )

    def plain_inputs(self, inputs: Arrays) -> Arrays:
        """Return what an export reads, given `test_inputs`. With none, it has nothing to do."""
        return {"data": inputs["data"]}

    def examples(self) -> list[Any]:
        """Return generated samples of different sizes, on which an export is checked."""
        return [self.read(example_image(500, 375)), self.read(example_image(330, 470))]

    def example_inputs(self, sample: Any) -> Arrays:
        """Return the part of `test_inputs` that the check of an export needs."""
        return self.test_inputs(sample)

    def drift(self, native: Arrays, exported: Arrays) -> float:
        """Return the largest difference of two graphs' outputs, as a share of their size."""
        shares = []
        for name, expected in native.items():
            difference = np.abs(exported[name] - expected).max()
            shares.append(difference / max(np.abs(expected).max(), 1))
        return float(np.max(shares))
