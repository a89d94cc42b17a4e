"""Testing on an image of any size: an image pyramid, run in tiles, whose words are merged.

An image like the training images is stretched to `TEST.SIZE`, as in the paper. The size of any
other image does not tell how large its words are, so it is searched at several scales.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from easydict import EasyDict

from mxrepro.core.pipeline import Runner
from mxrepro.models.pixellink.decoding import rectangle_sides
from mxrepro.models.pixellink.inputs import SCALINGS, stretch
from mxrepro.structures import Arrays
from mxrepro.structures.text import Quads
from mxrepro.utils.image import to_tensor

# The finest level has at most this many pixels, and this many along one side.
MAX_PIXELS = 40_000_000
MAX_SIDE = 65_536
TILE_SIDE = 1280
# Only scores that are this far from a tile's inner edges are used.
TILE_MARGIN = 128
# The network's largest stride. Tiles that start at its multiples share one grid of cells.
_ALIGNMENT = 32
# Scales that differ by less than this factor count as the same.
_SAME_SCALE = 1.25
_MAX_SCALE_STEP = 2.5
# The shorter side, in input pixels, at which a word is found best.
_BEST_WORD_SIDE = 28
# Two words overlap if they share more than this part of the smaller one.
_MIN_OVERLAP = 0.3


class Level(NamedTuple):
    """The image resized to `width` × `height`. `zoom` is its scale over the training scale."""

    width: int
    height: int
    zoom: float
    stretched: bool = False


def training_scale(test: EasyDict) -> float:
    """Return the number of input pixels to one pixel of a training image."""
    if test.IMAGE_SIZE == "auto":
        return 1
    return math.sqrt(math.prod(test.SIZE) / math.prod(test.IMAGE_SIZE))


def pyramid_levels(size: Sequence[int], test: EasyDict) -> list[Level]:
    """Return the levels, coarsest first, for an image of this width and height."""
    trained = training_scale(test)
    same_area = math.sqrt(math.prod(test.SIZE) / math.prod(size))
    # `init` rounds the sides of TEST.SIZE by up to 16 pixels.
    same_shape = np.allclose(np.multiply(size, same_area), test.SIZE, rtol=0.05, atol=16)
    # An older checkpoint has no IMAGE_SIZE, so the shape alone must tell.
    same_scale = test.IMAGE_SIZE == "auto" or 1 / _SAME_SCALE < same_area / trained < _SAME_SCALE
    if (same_shape and same_scale) or list(size) == test.IMAGE_SIZE:
        return [Level(test.SIZE[0], test.SIZE[1], zoom=1, stretched=True)]

    # Words are as many pixels high as in training, or as large a share of the image, or between.
    coarsest = min(trained, same_area, max(test.SIZE) / max(size))
    finest = max(trained, min(same_area, 2 * max(trained, 1)))
    finest = min(finest, math.sqrt(MAX_PIXELS / math.prod(size)), MAX_SIDE / max(size))
    scales = [finest]
    if finest > _SAME_SCALE * coarsest:
        steps = math.ceil(math.log(finest / coarsest, _MAX_SCALE_STEP))
        scales = np.geomspace(coarsest, finest, steps + 1).tolist()
    levels = []
    for scale in scales:
        # With sides that are multiples of 4, the score maps end where the image does.
        width, height = (4 * max(round(side * scale / 4), 1) for side in size)
        levels.append(Level(width, height, scale / trained))
    return levels


def level_pixels(image: np.ndarray, level: Level) -> np.ndarray:
    """Return the resized (H, W, 3) image. Unless it is stretched, it is padded right and below."""
    size = (level.width, level.height)
    if level.stretched:
        return stretch(image, size)
    interpolation = cv2.INTER_AREA if level.width < image.shape[1] else cv2.INTER_LINEAR
    resized = cv2.resize(image, size, interpolation=interpolation)
    right = -level.width % _ALIGNMENT
    below = -level.height % _ALIGNMENT
    color = cv2.mean(resized)
    return cv2.copyMakeBorder(resized, 0, below, 0, right, cv2.BORDER_CONSTANT, value=color)


def _tiles(length: int) -> list[slice]:
    """Cover one side with tiles of equal length, which overlap by two margins or more."""
    overlap = 2 * TILE_MARGIN
    count = max(math.ceil((length - overlap) / (TILE_SIDE - overlap)), 1)
    side = _ALIGNMENT * math.ceil((length + (count - 1) * overlap) / count / _ALIGNMENT)
    starts = [min(number * (side - overlap), length - side) for number in range(count)]
    return [slice(start, start + side) for start in starts]


class PyramidRunner(Runner):
    """Runs the coarsest level, which is `data`, and then the finer levels of `image` in tiles.

    Its outputs are (1, 9, H, W) score maps, one for each level, coarsest first.
    """

    def __init__(self, network: Runner, cfg: EasyDict) -> None:
        self._network = network
        self._cfg = cfg

    def start(self, inputs: Arrays) -> Callable[[], Arrays]:
        wait_for_coarsest = self._network.start({"data": inputs["data"]})

        def finish() -> Arrays:
            outputs = wait_for_coarsest()
            image = inputs["image"]
            levels = pyramid_levels(image.shape[1::-1], self._cfg.TEST)
            for number in range(1, len(levels)):
                outputs[f"scores_{number}"] = self._run_tiles(level_pixels(image, levels[number]))
            return outputs

        return finish

    def _run_tiles(self, pixels: np.ndarray) -> np.ndarray:
        """Join the tiles' scores into one map, so that no word is cut at the edge of a tile."""
        stride = self._cfg.network.STRIDE
        height, width = pixels.shape[:2]
        scores = np.empty((1, 9, height // stride, width // stride), np.float32)
        for rows in _tiles(height):
            for columns in _tiles(width):
                data = to_tensor(pixels[rows, columns], SCALINGS[self._cfg.network.PIXELS])
                tile = self._network.forward({"data": data[None]})["scores"]
                # The margins at the top and left are skipped. Later tiles overwrite the others.
                top = TILE_MARGIN // stride if rows.start else 0
                left = TILE_MARGIN // stride if columns.start else 0
                map_rows = slice(rows.start // stride + top, rows.stop // stride)
                map_columns = slice(columns.start // stride + left, columns.stop // stride)
                scores[..., map_rows, map_columns] = tile[..., top:, left:]
        return scores


def _merge_two(fine: Quads, coarse: Quads, min_side: float) -> Quads:
    """Return the words of two levels. Where they overlap, those of one level only are kept.

    A coarse word replaces the fine words under it if it scores higher than they do, and if its
    shorter side is above `min_side` image pixels. Size alone cannot decide: a coarse level sees
    a block of small print as one large word, and a fine level sees a large word as small pieces.
    """
    fine_shapes = shapely.convex_hull(shapely.multipoints(fine.quads))
    coarse_shapes = shapely.convex_hull(shapely.multipoints(coarse.quads))
    is_large = rectangle_sides(coarse.quads)[:, 0] > min_side
    tree = shapely.STRtree(fine_shapes)
    keep_fine = np.ones(len(fine), bool)
    keep_coarse = np.ones(len(coarse), bool)
    for number, shape in enumerate(coarse_shapes):
        nearby = tree.query(shape)
        shared = shapely.area(shapely.intersection(shape, fine_shapes[nearby]))
        overlaps = shared > _MIN_OVERLAP * np.minimum(shapely.area(fine_shapes[nearby]), shape.area)
        if not overlaps.any():
            continue
        rivals = nearby[overlaps]
        rival_score = np.average(fine.scores[rivals], weights=shared[overlaps])
        if is_large[number] and coarse.scores[number] > rival_score:
            keep_fine[rivals] = False
        else:
            keep_coarse[number] = False
    return Quads(
        np.concatenate([fine.quads[keep_fine], coarse.quads[keep_coarse]]),
        np.concatenate([fine.scores[keep_fine], coarse.scores[keep_coarse]]),
    )


def merge_levels(found: Sequence[Quads], levels: Sequence[Level], test: EasyDict) -> Quads:
    """Return each word once. `found` has the words of each level, in image pixels."""
    if len(found) == 1:
        return found[0]
    merged = found[-1]
    for number in reversed(range(len(found) - 1)):
        # Above this side, a word is nearer to the best size at the coarser of the two levels.
        zoom_between = math.sqrt(levels[number].zoom * levels[number + 1].zoom)
        min_side = _BEST_WORD_SIDE / (zoom_between * training_scale(test))
        merged = _merge_two(merged, found[number], min_side)
    order = np.argsort(merged.quads[..., 1].min(axis=1), kind="stable")  # Topmost first.
    return Quads(merged.quads[order], merged.scores[order])
