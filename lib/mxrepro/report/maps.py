"""Images and heat maps for the report."""

import cv2
import numpy as np
from PIL import Image


def photo(image: np.ndarray) -> Image.Image:
    """Return B, G, R pixels as a Pillow image."""
    return Image.fromarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB))


def heat(values: np.ndarray) -> np.ndarray:
    """Return the (..., 3) B, G, R colours of values from 0, dark, to 1, bright."""
    scale = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_INFERNO).reshape(256, 3)
    return scale[(255 * values.clip(0, 1)).astype(np.uint8)]


def heat_map(values: np.ndarray, over: np.ndarray | None = None) -> Image.Image:
    """Return (H, W) values in `heat`'s colours, stretched `over` a faint image if one is given."""
    if over is None:
        return photo(heat(values))
    height, width = over.shape[:2]
    size = [max(round(side * 480 / max(over.shape)), 1) for side in (width, height)]
    colours = cv2.resize(heat(values), size, interpolation=cv2.INTER_NEAREST)
    faint = cv2.resize(over, size, interpolation=cv2.INTER_AREA)
    return photo(cv2.addWeighted(colours, 0.8, faint, 0.2, 0))
