"""The toy's network, and how it learns."""

import cv2
import mxnet as mx
import numpy as np
from mxnet.gluon import loss, nn
from mxrepro.models.toy.pipeline import SIZE, ToyPipeline

from mxrepro.core.first_weights import random_arrays
from mxrepro.core.gluon_backend import GluonLearner, GluonModel, Phase
from mxrepro.core.gluon_blocks import image_graph, shapes_of
from mxrepro.dataset.synthetic.blobs import write_blobs


class Toy(ToyPipeline, GluonModel):
    def network(self):
        network, width = nn.HybridSequential(), self.cfg.network.WIDTH
        network.add(nn.Conv2D(width, 3, padding=1, activation="relu", in_channels=3))
        network.add(nn.Conv2D(1, 7, padding=3, in_channels=width))
        return network

    @classmethod
    def start(cls, cfg, train=()):
        model = cls(cfg)
        return model, random_arrays(shapes_of(model.network()), cfg.seed)

    @classmethod
    def suggest(cls, train, chosen):
        return {"base": "toy/demo"}

    @classmethod
    def demo_data(cls, out_dir):
        write_blobs(out_dir / "blobs", {"train": 8, "test": 3})
        return {"dataset.dataset_path": str(out_dir / "blobs")}

    def train_inputs(self, entries, step, rng):
        samples = [entry.imdb[entry.sample] for entry in entries]
        return {
            "data": np.vstack([self.test_inputs(sample)["data"] for sample in samples]),
            "mask": np.stack([cv2.resize(sample.truth, SIZE) / 255 for sample in samples]),
        }

    def learner(self, devices, weights, state):
        network, entropy = self.network(), loss.SigmoidBCELoss()

        def losses(shard, device):
            data, mask = (mx.nd.array(shard[name], device) for name in ("data", "mask"))
            return {"MaskLoss": entropy(network(data), mask).mean()}

        return GluonLearner(self.cfg, network, [Phase(losses)], devices, weights, state)

    def graph(self, weights):
        network = self.network()
        return image_graph(network, lambda data: {"map": network(data).sigmoid()}, SIZE, weights)
