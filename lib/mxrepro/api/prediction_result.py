"""What `Predictor.predict` returns."""

import io
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL.Image import Image

from mxrepro.core.pipeline import Pipeline
from mxrepro.errors import DataError
from mxrepro.structures import Prediction
from mxrepro.utils.files import StrPath
from mxrepro.utils.image_file import write_image

_SUFFIXES = (".jpg", ".jpeg", ".png")


class Result:
    """A prediction with its input. It has all attributes of the prediction, such as `scores`.

    Its items are the detections of `to_dict()`. A saliency map is a single item.
    """

    def __init__(self, prediction: Prediction, sample: Any, pipeline: Pipeline) -> None:
        self.prediction = prediction
        self._sample = sample
        self._pipeline = pipeline

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "prediction":
            raise AttributeError(name)
        return getattr(self.prediction, name)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the input and the model behind, as when a pool of processes returns a result."""
        return {"prediction": self.prediction, "_sample": None, "_pipeline": None}

    @cached_property
    def _items(self) -> list[dict[str, Any]]:
        content = self.prediction.to_dict()
        return content.get("detections", [content])

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int | slice) -> Any:
        return self._items[index]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._items)

    def __repr__(self) -> str:
        return repr(self.prediction)

    def above(self, threshold: float) -> "Result":
        return Result(self.prediction.above(threshold), self._sample, self._pipeline)

    def plot(self, threshold: float | None = None) -> Image:
        """Draw what scores more than `threshold`. The default is that of `mxrepro predict`."""
        if self._sample is None:
            raise DataError("a copied or pickled result has no image; plot the original")
        if threshold is None:
            threshold = self._pipeline.default_threshold
        return self._pipeline.draw(self._sample, self.prediction.above(threshold))

    def save(self, path: StrPath, threshold: float | None = None) -> None:
        """Write the drawing of `plot` to a JPEG or PNG file."""
        path = Path(path).expanduser()
        if path.suffix.lower() not in _SUFFIXES:
            raise DataError(f"{path}: cannot write this format; end the name in .jpg or .png")
        drawing = self.plot(threshold)
        source = Path(self._sample.id)
        if path.exists() and source.exists() and path.samefile(source):
            raise DataError(f"{path}: is the input itself; give another name")
        write_image(path, drawing)

    def _repr_jpeg_(self) -> bytes:
        """A notebook shows this."""
        content = io.BytesIO()
        self.plot().save(content, "JPEG", quality=92)
        return content.getvalue()
