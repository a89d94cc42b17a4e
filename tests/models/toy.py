"""A whole model in a user's own file: a toy that marks salient objects."""

import cv2
import mxnet as mx
import numpy as np
from mxnet.gluon import loss, nn
from PIL import Image

import mxrepro
from mxrepro.core.first_weights import random_arrays
from mxrepro.core.gluon_backend import GluonLearner, GluonModel, Phase
from mxrepro.core.gluon_blocks import image_graph, shapes_of
from mxrepro.report.saliency_review import SaliencyReview
from mxrepro.structures.saliency import SaliencyMap
from mxrepro.utils.image import IMAGENET, to_tensor

SIZE = (32, 32)


@mxrepro.register
class Toy(GluonModel):
    data_formats = ("saliency",)
    custom = {"WIDTH": 8}  # noqa: RUF012

    def network(self):
        width = self.cfg.custom.WIDTH
        network = nn.HybridSequential()
        network.add(nn.Conv2D(width, 3, padding=1, activation="relu", in_channels=3))
        network.add(nn.Conv2D(1, 7, padding=3, in_channels=width))
        return network

    # Training.

    @classmethod
    def suggest(cls, train, chosen):
        return {"TRAIN.optimizer": "adam", "TRAIN.lr": 0.01, "TRAIN.end_epoch": 12}

    @classmethod
    def start(cls, cfg, train=()):
        model = cls(cfg)
        return model, random_arrays(shapes_of(model.network()), cfg.seed)

    def train_inputs(self, entries, step, rng):
        samples = [entry.imdb[entry.sample] for entry in entries]
        return {
            "data": np.vstack([self.test_inputs(sample)["data"] for sample in samples]),
            "mask": np.stack([cv2.resize(sample.truth, SIZE) / 255 for sample in samples]),
        }

    def learner(self, devices, weights, state):
        network = self.network()
        entropy = loss.SigmoidBCELoss()

        def losses(shard, device):
            data = mx.nd.array(shard["data"], device)
            mask = mx.nd.array(shard["mask"], device)
            return {"MaskLoss": entropy(network(data), mask).mean()}

        return GluonLearner(self.cfg, network, [Phase(losses)], devices, weights, state)

    # Testing, predicting and exporting.

    def graph(self, weights):
        network = self.network()
        return image_graph(network, lambda data: {"map": network(data).sigmoid()}, SIZE, weights)

    def test_inputs(self, sample):
        return {"data": to_tensor(cv2.resize(sample.image, SIZE), IMAGENET)[None]}

    def decode(self, outputs, inputs, sample):
        probabilities = cv2.resize(outputs["map"][0, 0], sample.image.shape[1::-1])
        return SaliencyMap(cv2.convertScaleAbs(probabilities, alpha=255))

    def draw(self, sample, prediction):
        return Image.fromarray(prediction.saliency)

    def review(self):
        return SaliencyReview()

    def preprocessing(self):
        return {"resize": "stretch", "size": SIZE, **IMAGENET.to_dict()}
