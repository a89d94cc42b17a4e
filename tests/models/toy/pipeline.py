"""A toy saliency model, from an image to its map."""

import cv2
from PIL import Image

from mxrepro.core.pipeline import Pipeline
from mxrepro.report.saliency_review import SaliencyReview
from mxrepro.structures.saliency import SaliencyMap
from mxrepro.utils.image import IMAGENET, to_tensor

SIZE = (32, 32)


class ToyPipeline(Pipeline):
    def test_inputs(self, sample):
        return {"data": to_tensor(cv2.resize(sample.image, SIZE), IMAGENET)[None]}

    def decode(self, outputs, inputs, sample):
        chances = cv2.resize(outputs["map"][0, 0], sample.image.shape[1::-1])
        return SaliencyMap(cv2.convertScaleAbs(chances, alpha=255))

    def draw(self, sample, prediction):
        return Image.fromarray(prediction.saliency)

    def review(self):
        return SaliencyReview()

    def preprocessing(self):
        return {"resize": "stretch", "size": SIZE, **IMAGENET.to_dict()}
