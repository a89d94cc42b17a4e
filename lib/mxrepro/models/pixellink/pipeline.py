"""PixelLink, from an image to its words."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from mxrepro.core.pipeline import DRAWING, Pipeline, Runner, example_image, require_finite
from mxrepro.core.review import Explanation, Review
from mxrepro.dataset.icdar2015 import format_rows
from mxrepro.models.pixellink.decoding import fit_rectangles, group_pixels
from mxrepro.models.pixellink.inputs import SCALINGS
from mxrepro.models.pixellink.pyramid import (
    PyramidRunner,
    level_pixels,
    merge_levels,
    pyramid_levels,
    training_scale,
)
from mxrepro.models.pixellink.visualize import MAP_NAMES, explain_links, grey_maps
from mxrepro.report.overlay import draw_quads
from mxrepro.report.text_review import TextReview
from mxrepro.structures import Arrays, Sample
from mxrepro.structures.text import Quads
from mxrepro.utils.image import to_tensor

_RESULTS = "res_{}.txt"
_MAP_FILES = {name: "{}_" + name + ".png" for name in MAP_NAMES}


class PixelLinkPipeline(Pipeline):
    default_threshold = 0

    def test_inputs(self, sample: Sample) -> Arrays:
        """Return `data`, the coarsest level of the pyramid, and the `image` for the finer ones."""
        coarsest = pyramid_levels(sample.image.shape[1::-1], self.cfg.TEST)[0]
        data = to_tensor(level_pixels(sample.image, coarsest), SCALINGS[self.cfg.network.PIXELS])
        return {"data": data[None], "image": sample.image}

    def sample_runner(self, network: Runner) -> Runner:
        return PyramidRunner(network, self.cfg)

    def _find_words(self, outputs: Arrays, sample: Sample) -> tuple[Quads, np.ndarray]:
        """Return the words of all levels, and the (9, H, W) scores of the level with the most."""
        require_finite(outputs, sample)
        test = self.cfg.TEST
        stride = self.cfg.network.STRIDE
        height, width = sample.image.shape[:2]
        levels = pyramid_levels((width, height), test)
        maps = []
        found = []
        for level, padded in zip(levels, outputs.values(), strict=True):
            rows = math.ceil(level.height / stride)
            columns = math.ceil(level.width / stride)
            scores = np.ascontiguousarray(padded[0, :, :rows, :columns])
            labels = group_pixels(scores, test.PIXEL_THRESH, test.LINK_THRESH)
            # The limits are for the training scale, so they stay the same size in input pixels.
            min_side = test.MIN_SIDE / level.zoom
            min_area = test.MIN_AREA / level.zoom**2
            words = fit_rectangles(labels, scores[0], (width, height), min_side, min_area)
            found.append(words.above(test.score_thresh))
            maps.append(scores)
        best = np.argmax([len(words) for words in found])
        return merge_levels(found, levels, test), maps[best]

    def decode(self, outputs: Arrays, inputs: Arrays, sample: Sample) -> Quads:
        words, scores = self._find_words(outputs, sample)
        if not self.cfg.TEST.maps:
            return words
        height, width = sample.image.shape[:2]
        return replace(words, maps=grey_maps(scores, (width, height)))

    def draw(self, sample: Sample, prediction: Quads) -> Image.Image:
        return draw_quads(sample.image, prediction.quads)

    def file_patterns(self) -> list[str]:
        return [DRAWING, _RESULTS, *_MAP_FILES.values()]

    def files(self, sample: Sample, prediction: Quads) -> dict[str, Image.Image | str]:
        files = super().files(sample, prediction)
        files[_RESULTS] = format_rows(prediction.quads)
        for name, grey in prediction.maps.items():
            files[_MAP_FILES[name]] = Image.fromarray(grey)
        return files

    def review(self) -> Review:
        return TextReview()

    def explain(self, outputs: Arrays, inputs: Arrays, sample: Sample) -> Explanation:
        words, scores = self._find_words(outputs, sample)
        return explain_links(scores, words.quads, sample.image, self.cfg.TEST.PIXEL_THRESH)

    def examples(self) -> list[Sample]:
        """The first has a single level, so its outputs are those of the exported graph.

        The second is small at the training scale. Otherwise its finest level could need many
        tiles, each as slow as the whole first example.
        """
        test = self.cfg.TEST
        usual_size = test.SIZE if test.IMAGE_SIZE == "auto" else test.IMAGE_SIZE
        enlargement = max(training_scale(test), 1)
        small_size = [math.ceil(side / enlargement) for side in (110, 157)]
        return [self.read(example_image(*size)) for size in (usual_size, small_size)]

    def preprocessing(self) -> dict[str, Any]:
        scaling = SCALINGS[self.cfg.network.PIXELS].to_dict()
        return {"resize": "stretch", "size": self.cfg.TEST.SIZE, **scaling, "maps": MAP_NAMES}
