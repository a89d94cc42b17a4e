"""Masks and saliency maps, decoded to (H, W) uint8 in which 255 is the object."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from mxrepro.dataset.imdb import Suspicion
from mxrepro.errors import DataError
from mxrepro.evaluation.saliency import THRESHOLD
from mxrepro.utils.image_file import load_image

# Levels up to here look black. They are class numbers, or else a JPEG's noise.
_DARK = 20
_DARKEST_COLOUR = 64  # In PASCAL VOC's palette, which most labelling tools use.
_VOC_OUTLINE = (224, 224, 192)
_PATCH = np.ones((3, 3), np.uint8)
_ADVICE = "save the object in white on black"


class Mask(NamedTuple):
    """`warning` says what had to be guessed, if anything."""

    pixels: np.ndarray
    warning: str = ""


def read_mask(path: Path) -> Mask:
    """Read a mask by what its pixels mean, whichever way it was saved."""
    image = load_image(path)
    mask, warning = _palette(image, path) if image.mode == "P" else _layers(image, path)
    peak = mask.max()
    if (_frame(mask) > THRESHOLD).mean() > 0.9 and mask.min() <= THRESHOLD:
        inverted = f"the object covers the image's border; if the mask is inverted, {_ADVICE}"
        return Mask(mask, Suspicion(f"{path}: {inverted}"))
    if not warning and peak <= THRESHOLD:
        dark = f"{path}: its brightest level is {peak}, so it is scored as having no object"
        # An all-black mask is how a set says that an image has no object.
        return Mask(mask, Suspicion(dark) if peak else dark)
    return Mask(mask, warning and f"{path}: {warning}")


def looks_like_mask(path: Path) -> bool:
    """Tell a mask from a photograph: nearly all of it is flat, at a few levels."""
    try:
        pixels = np.asarray(load_image(path).convert("RGBA").convert("L"))
    except DataError:
        return False
    counts = np.bincount(pixels.ravel() // 8)
    return bool(np.sort(counts)[-3:].sum() > 0.9 * pixels.size and counts[0] > 0.02 * pixels.size)


def read_map(path: Path) -> np.ndarray:
    """Read a predicted map: its brightness, or its alpha if that varies."""
    image = load_image(path)
    if image.mode.startswith("I;16"):
        return _eight_bit(image)
    alpha = _alpha(image)
    return np.asarray(image.convert("L")) if alpha is None or not np.ptp(alpha) else alpha


def _hard(inside: np.ndarray) -> np.ndarray:
    return inside.view(np.uint8) * np.uint8(255)


def _frame(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _eight_bit(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image)
    # Class numbers and 8-bit levels are often stored in 16 bits as they are.
    return (pixels >> 8 if pixels.max() > 255 else pixels).astype(np.uint8)


def _alpha(image: Image.Image) -> np.ndarray | None:
    """Return the alpha, if any. Transparent black adds nothing to what the levels say."""
    key = image.info.get("transparency")
    if image.mode == "P" and isinstance(key, int):
        black = not any((image.getpalette() or [])[3 * key : 3 * key + 3])
    else:
        black = key in (0, (0, 0, 0))
    if black or not image.has_transparency_data:
        return None
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    image.info.pop("transparency", None)  # Pillow would warn of it at each later conversion.
    return alpha


def _layers(image: Image.Image, path: Path) -> Mask:
    if image.mode.startswith("I;16"):
        return _grey(_eight_bit(image), path)
    alpha = _alpha(image)
    grey = np.asarray(image.convert("L"))
    if alpha is not None and (np.ptp(alpha) or not alpha.any()):
        return _transparent(grey, alpha, path)
    lossy = image.format in ("JPEG", "MPO") or (image.format == "WEBP" and _is_lossy(path))
    if image.mode not in ("1", "L", "LA"):
        red, green, blue = map(np.asarray, image.convert("RGB").split())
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
    black = np.count_nonzero(visible == 0)
    white = np.count_nonzero(visible == 255)
    on_black = ((_frame(grey) == 0) & (_frame(alpha) == 255)).any()
    if on_black and white and black + white > 0.9 * visible.size:
        return Mask(np.minimum(grey, alpha))
    return _grey(alpha, path)


def _palette(image: Image.Image, path: Path) -> Mask:
    indices = np.asarray(image)
    used = np.bincount(indices.ravel(), minlength=256) > 0
    colours = np.array([*(image.getpalette() or []), *[0] * 768][:768], np.uint8).reshape(-1, 3)
    alpha = _alpha(image)
    if alpha is not None and (np.ptp(alpha) or not alpha.any()):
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
    # An image is black in places too, but shades into it.
    black, shade = (_solid(_hard(~inside & side)).sum() for side in (dark, ~dark))
    if shade > black / 10 or (inside.mean() > 0.99 and not black and np.ptp(strength)):
        raise DataError(f"{path}: is in colour, but not on a black background; {_ADVICE}")
    if lossy:  # Colour bleeds beyond an outline, at less than half its strength.
        inside &= strength > cv2.dilate(strength, np.ones((5, 5), np.uint8)) // 2
    return Mask(_hard(inside))
