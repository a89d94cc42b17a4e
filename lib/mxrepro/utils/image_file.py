"""Image files, decoded to 8-bit B, G, R whatever their own format.

Pillow reads them because it gives the size before decoding and reports a file
that is cut short, which OpenCV fills with grey.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from mxrepro.errors import DataError
from mxrepro.utils.files import StrPath, atomic_write, open_regular

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
# Pillow's own exif_transpose rewrites all the tags, and fails on some that cameras write.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Header(NamedTuple):
    """An image's size as stored, and its EXIF orientation (1 is upright)."""

    width: int
    height: int
    orientation: int

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation > 4 else (self.width, self.height)


@contextmanager
def _opened(path: StrPath, content: bytes | None = None) -> Iterator[Image.Image]:
    """Open a file, or else its `content`, which `path` then only names."""
    # Our limit is above the size at which Pillow warns, and below that at which it refuses.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    too_large = f"{path}: more than the limit of {MAX_PIXELS:,} pixels; scale it down or tile it"
    file = open_regular(path) if content is None else io.BytesIO(content)
    try:
        with file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise DataError(too_large)
            if image.mode in ("I", "F"):
                raise DataError(
                    f"{path}: 32-bit pixels have no fixed range; save it as 8 or 16-bit"
                )
            yield image
    except Image.DecompressionBombError as cause:
        raise DataError(too_large) from cause
    except Image.UnidentifiedImageError as cause:
        raise DataError(
            f"{path}: corrupt, or not a {', '.join(_FORMATS)} image; replace or remove it"
        ) from cause
    except (OSError, SyntaxError, ValueError, EOFError) as cause:
        raise DataError(f"{path}: corrupt image ({cause}); replace or remove it") from cause


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF upright by itself, and would decode a PNG to look for a late tag.
    if image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info):
        return 1
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return int(orientation) if orientation and orientation in _TURNS else 1


def read_header(path: StrPath) -> Header:
    with _opened(path) as image:
        return Header(*image.size, _orientation(image))


def verify_image(path: StrPath) -> None:
    """Raise unless the whole file decodes. A JPEG is decoded at an eighth of its size."""
    with _opened(path) as image:
        image.draft(None, (1, 1))
        image.load()


def read_image(path: StrPath, upright: bool = True) -> np.ndarray:
    """Return (H, W, 3) uint8 B, G, R pixels, turned as EXIF says if `upright`."""
    with _opened(path) as image:
        return pixels_of(image, upright)


def decode_image(content: bytes) -> np.ndarray:
    """`read_image` for a file's content."""
    with _opened(f"{len(content):,} bytes", content) as image:
        return pixels_of(image)


def pixels_of(image: Image.Image, upright: bool = True) -> np.ndarray:
    """`read_image` for an image of Pillow's, which is left as it is."""
    if image.mode in ("I", "F"):
        raise DataError(f"mode {image.mode}: 32-bit pixels have no fixed range; convert it to RGB")
    if upright and (orientation := _orientation(image)) != 1:
        image = image.transpose(_TURNS[orientation])
    if image.mode.startswith("I;16"):
        return as_bgr(np.asarray(image).astype(np.uint16))
    if "transparency" in image.info:
        image = image.copy()
        del image.info["transparency"]
    pixels = bytearray(image.convert("RGB").tobytes("raw", "BGR"))
    return np.frombuffer(pixels, np.uint8).reshape(image.height, image.width, 3)


def load_image(path: StrPath) -> Image.Image:
    """Return a decoded, upright image in its own mode, with its palette, alpha and `format`."""
    with _opened(path) as image:
        orientation = _orientation(image)
        image.load()
        upright = image if orientation == 1 else image.transpose(_TURNS[orientation])
        upright.format = image.format
        return upright


def write_image(path: Path, image: Image.Image) -> None:
    """Write a `.jpg` or `.png` file, making its folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() != ".png":
        image.thumbnail((65_500, 65_500))  # The most that JPEG can hold.
    with atomic_write(path) as file:
        image.save(file, "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=92)


def as_bgr(pixels: np.ndarray) -> np.ndarray:
    """Return grey, B, G, R or B, G, R, A pixels of 8 or 16 bits as (H, W, 3) uint8."""
    image = pixels[..., None] if pixels.ndim == 2 else pixels
    if (
        image.ndim != 3
        or image.shape[2] not in (1, 3, 4)
        or image.dtype not in (np.uint8, np.uint16)
        or not 0 < image.shape[0] * image.shape[1] <= MAX_PIXELS
    ):
        raise DataError(
            f"cannot use an array of shape {pixels.shape} and type {pixels.dtype}; give (H, W, 3) "
            f"uint8 pixels in B, G, R order, as cv2.imread does, up to {MAX_PIXELS:,} of them"
        )
    if image.dtype == np.uint16:
        image = (image >> 8).astype(np.uint8)
    return image.repeat(3, axis=2) if image.shape[2] == 1 else np.ascontiguousarray(image[..., :3])
