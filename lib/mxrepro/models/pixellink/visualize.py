"""The pixel and link maps, as `predict --maps` saves them and as the report shows them."""

import cv2
import numpy as np

from mxrepro.core.review import Explanation, Figure, Outline
from mxrepro.models.pixellink.decoding import LINK_NAMES
from mxrepro.report.maps import heat_map, photo

MAP_NAMES = ("pixel", *(f"link_{name}" for name in LINK_NAMES))


def grey_maps(scores: np.ndarray, size: tuple[int, int]) -> dict[str, np.ndarray]:
    """Return (9, H, W) probabilities as uint8 images of this width and height, by name."""
    maps = {}
    for name, probabilities in zip(MAP_NAMES, scores, strict=True):
        grey = (255 * probabilities).round().astype(np.uint8)
        maps[name] = cv2.resize(grey, size, interpolation=cv2.INTER_NEAREST)
    return maps


def explain_links(
    scores: np.ndarray, quads: np.ndarray, image: np.ndarray, pixel_thresh: float
) -> Explanation:
    """Show (9, H, W) scores around the largest of the (N, 4, 2) words found in `image`."""
    if len(quads):  # A link is too small to see in a whole image.
        map_size = np.array([scores.shape[2], scores.shape[1]])
        largest = max(quads, key=lambda quad: np.ptp(quad, axis=0).prod())
        cells = largest * map_size / image.shape[1::-1]
        reach = np.maximum(np.ptp(cells, axis=0).max() * np.array([0.9, 0.6]), [24, 16])
        window = cells.mean(axis=0) + np.array([-reach, reach])
        (left, top), (right, bottom) = window.clip(0, map_size).astype(int)
        scores = scores[:, top:bottom, left:right]
    is_text = scores[0] >= pixel_thresh
    maps = []
    for name, link in zip(LINK_NAMES, scores[1:], strict=True):
        maps.append(Figure(heat_map(link * is_text), f"Link {name.replace('_', ' ')}"))
    maps.insert(4, Figure(heat_map(scores[0]), "Text pixels"))  # The middle of a 3×3 grid.
    return Explanation(
        "Around the largest word: the chance of text, from 0 (dark) to 1, and on the text "
        "pixels that of a link to each of the eight neighbours.",
        Figure(photo(image), "", [Outline(quad, "found") for quad in quads]),
        maps,
        3,
    )
