"""MLMSNet, from an image to its saliency map."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from easydict import EasyDict
from PIL import Image

from mxrepro.core.pipeline import DRAWING, Pipeline, require_finite
from mxrepro.core.review import Explanation, Figure, Review
from mxrepro.dataset.imdb import IMDB
from mxrepro.errors import ConfigError
from mxrepro.models.saliency.inputs import squared
from mxrepro.report.maps import heat_map, photo
from mxrepro.report.saliency_review import SaliencyReview
from mxrepro.structures import Arrays, Sample
from mxrepro.structures.saliency import SaliencyMap
from mxrepro.utils.image import IMAGENET, to_tensor

STAGES = ("inner0", "inner1", "inner2", "inner3")
_MAP = "{}.png"
_CUTOUT = "{}_cutout.png"


class MLMSNetPipeline(Pipeline):
    default_threshold = 0

    def __init__(self, cfg: EasyDict, train: Sequence[IMDB] = ()) -> None:
        super().__init__(cfg)
        stride = 32 if cfg.network.BACKBONE.lower() == "vgg16" else 64
        if cfg.SIZE % stride:
            raise ConfigError(f"{cfg.name}: SIZE is {cfg.SIZE}; give a multiple of {stride}")
        if cfg.network.EDGES == "auto":
            self.cfg.network.EDGES = bool(cfg.dataset.edge_path)

    def test_inputs(self, sample: Sample) -> Arrays:
        return {"data": to_tensor(squared(sample.image, self.cfg.SIZE), IMAGENET)[None]}

    def decode(self, outputs: Arrays, inputs: Arrays, sample: Sample) -> SaliencyMap:
        require_finite(outputs, sample)
        size = sample.image.shape[1::-1]
        maps = {name: cv2.resize(output[0, 0], size) for name, output in outputs.items()}
        if self.cfg.TEST.BINARISE:
            maps["saliency"] = maps["saliency"].round()
        grey = {name: cv2.convertScaleAbs(one, alpha=255) for name, one in maps.items()}
        return SaliencyMap(grey.pop("saliency"), grey)

    def draw(self, sample: Sample, prediction: SaliencyMap) -> Image.Image:
        """The background is dimmed."""
        image = Image.fromarray(sample.image[..., ::-1])
        dim = image.point(lambda value: value // 4)
        return Image.composite(image, dim, Image.fromarray(prediction.saliency))

    def file_patterns(self) -> list[str]:
        return [DRAWING, _MAP, _CUTOUT, "{}_contour.png", "{}_edges.png"]

    def files(self, sample: Sample, prediction: SaliencyMap) -> dict[str, Image.Image | str]:
        pixels = {f"{{}}_{name}.png": one for name, one in prediction.maps.items()}
        pixels[_MAP] = prediction.saliency
        if self.cfg.TEST.cutout:
            pixels[_CUTOUT] = np.dstack([sample.image[..., ::-1], prediction.saliency])
        images = {pattern: Image.fromarray(one) for pattern, one in pixels.items()}
        return {**super().files(sample, prediction), **images}

    def review(self) -> Review:
        return SaliencyReview()

    def explain(self, outputs: Arrays, inputs: Arrays, sample: Sample) -> Explanation | None:
        if STAGES[0] not in outputs:
            return None
        aims = "mask", "contour" if self.cfg.network.CONTOURS else "mask"
        return Explanation(
            "The decoder's five stages, from 0 (dark) to 1, with what each was trained towards.",
            Figure(photo(sample.image)),
            [
                Figure(heat_map(outputs[name][0, 0], sample.image), f"D{n}: {aims[n % 2]}")
                for n, name in enumerate([*STAGES, "saliency"])
            ],
            3,
        )

    def preprocessing(self) -> dict[str, Any]:
        return {"resize": "stretch", "size": [self.cfg.SIZE] * 2, **IMAGENET.to_dict()}
