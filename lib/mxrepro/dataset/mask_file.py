"""Masks and saliency maps, decoded to (H, W) uint8 in which 255 is the object."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from mxrepro.dataset.imdb import Suspicion
from mxrepro.errors import DataError
from mxrepro.utils.picture_file import load_picture

# Parity (PySODMetrics): the object is what lies above 128, not at it.
THRESHOLD = 128
# Levels up to here look black. They are class numbers, or else a JPEG's noise.
_DARK = 20
_DARKEST_COLOUR = 64  # In PASCAL VOC's palette, which most labelling tools use.
_VOC_OUTLINE = (224, 224, 192)
_PATCH = np.ones((3, 3), np.uint8)
_ADVICE = "save the object in white on black"


class Mask(NamedTuple):
    """`doubt` says what had to be guessed, if anything."""

    pixels: np.ndarray
    doubt: str = ""


def read_mask(path: Path) -> Mask:
    """Read a mask by what its pixels mean, whichever way it was saved."""
    picture = load_picture(path)
    mask, doubt = _palette(picture, path) if picture.mode == "P" else _layers(picture, path)
    peak = mask.max()
    if (_frame(mask) > THRESHOLD).mean() > 0.9 and mask.min() <= THRESHOLD:
        inverted = f"the object covers the picture's border; if the mask is inverted, {_ADVICE}"
        return Mask(mask, Suspicion(f"{path}: {inverted}"))
    if not doubt and peak <= THRESHOLD:
        dark = f"{path}: its brightest level is {peak}, so it is scored as having no object"
        # An all-black mask is how a set says that an image has no object.
        return Mask(mask, Suspicion(dark) if peak else dark)
    return Mask(mask, doubt and f"{path}: {doubt}")


def read_map(path: Path) -> np.ndarray:
    """Read a predicted map: its brightness, or its alpha if that varies."""
    picture = load_picture(path)
    if picture.mode.startswith("I;16"):
        return _eight_bit(picture)
    alpha = _alpha(picture)
    return np.asarray(picture.convert("L")) if alpha is None or not np.ptp(alpha) else alpha


def _hard(inside: np.ndarray) -> np.ndarray:
    return inside.view(np.uint8) * np.uint8(255)


def _frame(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _eight_bit(picture: Image.Image) -> np.ndarray:
    pixels = np.asarray(picture)
    # Class numbers and 8-bit levels are often stored in 16 bits as they are.
    return (pixels >> 8 if pixels.max() > 255 else pixels).astype(np.uint8)


def _alpha(picture: Image.Image) -> np.ndarray | None:
    """Return the alpha, if any. Transparent black adds nothing to what the levels say."""
    key = picture.info.get("transparency")
    if picture.mode == "P" and isinstance(key, int):
        black = not any((picture.getpalette() or [])[3 * key : 3 * key + 3])
    else:
        black = key in (0, (0, 0, 0))
    if black or not picture.has_transparency_data:
        return None
    alpha = np.asarray(picture.convert("RGBA").getchannel("A"))
    picture.info.pop("transparency", None)  # Pillow would warn of it at each later conversion.
    return alpha


def _layers(picture: Image.Image, path: Path) -> Mask:
    if picture.mode.startswith("I;16"):
        return _grey(_eight_bit(picture), path)
    alpha, grey = _alpha(picture), np.asarray(picture.convert("L"))
    if alpha is not None and (np.ptp(alpha) or not alpha.any()):
        return _transparent(grey, alpha, path)
    lossy = picture.format in ("JPEG", "MPO") or (picture.format == "WEBP" and _is_lossy(path))
    if picture.mode not in ("1", "L", "LA"):
        red, green, blue = map(np.asarray, picture.convert("RGB").split())
        strength = np.maximum(np.maximum(red, green), blue)
        tint = (strength - np.minimum(np.minimum(red, green), blue)).max()
        if tint > strength.max() // 8:
            return _colour(strength, lossy, path)
    return _lossy_grey(grey) if lossy else _grey(grey, path)


def _is_lossy(webp: Path) -> bool:
    with webp.open("rb") as file:
        return b"VP8L" not in file.read(4096)


def _transparent(grey: np.ndarray, alpha: np.ndarray, path: Path) -> Mask:
    """Alpha is the mask, unless it only trims a mask that is drawn in white on black."""
    visible = grey[alpha > 0]
    black, white = np.count_nonzero(visible == 0), np.count_nonzero(visible == 255)
    on_black = ((_frame(grey) == 0) & (_frame(alpha) == 255)).any()
    if on_black and white and black + white > 0.9 * visible.size:
        return Mask(np.minimum(grey, alpha))
    return _grey(alpha, path)


def _palette(picture: Image.Image, path: Path) -> Mask:
    indices = np.asarray(picture)
    used = np.bincount(indices.ravel(), minlength=256) > 0
    colours = np.array([*(picture.getpalette() or []), *[0] * 768][:768], np.uint8).reshape(-1, 3)
    if (alpha := _alpha(picture)) is not None and (np.ptp(alpha) or not alpha.any()):
        return _transparent(colours[indices, 0], alpha, path)
    if used.sum() > 1 and not np.ptp(colours[used], axis=0).any():  # No colours were given.
        return _grey(indices, path)
    if not np.ptp(colours[used], axis=1).any():
        return _grey(colours[indices, 0], path)
    # Programs that shrink a PNG reorder its palette, so black outranks index 0.
    inside = colours.any(axis=1)
    if inside[used].all():
        inside = np.arange(256) > 0
    inside[255] &= tuple(colours[255]) != _VOC_OUTLINE
    return Mask(_hard(inside)[indices])


def _grey(grey: np.ndarray, path: Path) -> Mask:
    counts = cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel()
    levels = np.flatnonzero(counts).tolist()
    if 0 < levels[-1] <= _DARK:
        if levels[0] and len(levels) > 1:
            raise DataError(f"{path}: has the classes {levels} but no background, 0; {_ADVICE}")
        return Mask(_hard(grey > 0))
    if len(levels) == 2 and not levels[0] and levels[1] <= THRESHOLD:
        return Mask(_hard(grey > 0), f"its only grey, {levels[1]}, is taken for the object")
    classes = counts[1 : _DARK + 1].sum()
    if levels[-1] == 255 and not counts[_DARK + 1 : 255].any() and classes > counts[255]:
        # Faint noise on a black ground looks the same, but is not solid.
        inside = _hard((grey > 0) & (grey < 255))
        if counts[0] and len(levels) <= 6 and 2 * _solid(inside).sum() > classes:
            return Mask(inside, f"class {levels[1]} is taken for the object, and 255 left out")
    return Mask(grey)


def _solid(pixels: np.ndarray) -> np.ndarray:
    """Return where all of a 3×3 patch is set."""
    return cv2.erode(pixels, _PATCH) > 0


def _lossy_grey(grey: np.ndarray) -> Mask:
    peak = int(grey.max())
    if 0 < peak <= _DARK:
        return Mask(np.zeros_like(grey), f"levels up to {peak} are taken for noise; save it as PNG")
    # Ringing is thin, so patches give the object's own level, and show if the mask is soft.
    level = int(cv2.erode(grey, _PATCH).max())
    peak = level if level > max(_DARK, peak // 3) and peak <= 192 else peak
    if _solid(_hard((grey > max(peak // 5, _DARK)) & (grey < peak - peak // 4))).any():
        return Mask(np.where(grey > 255 - _DARK, np.uint8(255), grey * (grey > _DARK)))
    return Mask(_hard(grey > (THRESHOLD if peak > 192 else peak // 2)))


def _colour(strength: np.ndarray, lossy: bool, path: Path) -> Mask:
    """Every colour on a black ground is object. `strength` is each pixel's largest channel."""
    peak = int(strength.max())
    if lossy and peak <= _DARK:
        return _lossy_grey(strength)
    inside = strength >= (min(_DARKEST_COLOUR, (peak + 1) // 2) if peak > _DARK else 1)
    dark = strength <= _DARK
    # A photo is black in places too, but shades into it.
    black, shade = (_solid(_hard(~inside & side)).sum() for side in (dark, ~dark))
    if shade > black / 10 or (inside.mean() > 0.99 and not black and np.ptp(strength)):
        raise DataError(f"{path}: is in colour, but not on a black background; {_ADVICE}")
    if lossy:  # Colour bleeds beyond an outline, at less than half its strength.
        inside &= strength > cv2.dilate(strength, np.ones((5, 5), np.uint8)) // 2
    return Mask(_hard(inside))
