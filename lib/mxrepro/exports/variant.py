"""The choices of `--size`, `--batch` and `--decoded`, which change what an ONNX file takes."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from mxrepro.core.pipeline import Pipeline
from mxrepro.errors import ConfigError

FREE = "free"
_MAX_BATCH = 65_536


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


@dataclass(frozen=True)
class Variant:
    """By default, a file takes one preprocessed image of any size, and gives raw outputs.

    `size` is the width and height of the network's input. `batch` is a count, or `free`.
    A `decoded` file takes uint8 pixels and gives final detections.
    """

    size: tuple[int, int] | None = None
    batch: int | str = 1
    decoded: bool = False

    @classmethod
    def checked(cls, size: Any, batch: Any, decoded: Any) -> "Variant":
        """Return the variant of a user's values. None stands for the default."""
        if size is not None:
            is_pair = isinstance(size, tuple | list) and len(size) == 2
            if not is_pair or not all(map(_is_integer, size)):
                raise ConfigError(f"size={size!r}: give a width and a height, such as (416, 416)")
            size = (int(size[0]), int(size[1]))
        if batch is None:
            batch = 1
        if _is_integer(batch) and 1 <= batch <= _MAX_BATCH:
            batch = int(batch)
        elif not isinstance(batch, str) or batch != FREE:
            raise ConfigError(f"--batch {batch!r}: give a count from 1 to {_MAX_BATCH}, or {FREE}")
        if decoded and batch != 1:
            raise ConfigError(
                f"--batch {batch}: a --decoded file takes one image of any size; "
                "leave out one of the two"
            )
        return cls(size, batch, bool(decoded))

    def flags(self) -> list[str]:
        """Return the flags that ask for this variant. The default has none."""
        flags = []
        if self.size:
            flags.append(f"--size {self.size[0]}x{self.size[1]}")
        if self.batch != 1:
            flags.append(f"--batch {self.batch}")
        if self.decoded:
            flags.append("--decoded")
        return flags

    def require_suitable(self, pipeline: Pipeline) -> None:
        """Refuse a variant that the model, with its settings, cannot have."""
        if self.decoded:
            pipeline.decoder().require_possible()
        if (self.size or self.batch != 1) and "size" not in pipeline.preprocessing():
            raise ConfigError(
                f"{self.flags()[0]}: is for models that resize every image to one size, and "
                f"{pipeline.cfg.symbol} does not; leave it out"
            )

    def fixed_settings(self, pipeline: Pipeline) -> dict[str, Any]:
        """Return, by dotted key, the pipeline's settings that this variant puts into the file."""
        settings: dict[str, Any] = {}
        if self.size:
            settings |= pipeline.size_settings(*pipeline.preprocessing()["size"])
        if self.decoded:
            settings |= pipeline.decoder().fixed_settings()
        return settings


PLAIN = Variant()
