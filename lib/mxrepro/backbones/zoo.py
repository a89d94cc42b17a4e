"""GluonCV's ImageNet networks, cut down to their feature maps."""

import mxnet as mx
from mxnet.gluon import Block, HybridBlock

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.core.gluon_blocks import settle_shapes
from mxrepro.errors import ConfigError, WeightsError
from mxrepro.structures import Arrays
from mxrepro.utils import runtime

_RESNET = ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4")
_PROBE = 256


class Backbone(HybridBlock):
    """Gives the last feature map at each of `strides`, whose widths are `channels`.

    Its parameters have the paths that they have in the zoo's files.
    """

    def __init__(self, name: str, strides: tuple[int, ...], source: object) -> None:
        super().__init__()
        zoo = runtime.gluoncv().model_zoo
        unfit = ConfigError(
            f"{source}: network.BACKBONE is {name!r:.60}; give one of GluonCV's plain ImageNet "
            "classifiers, such as resnet18_v1b, resnet50_v1d or mobilenet1.0"
        )
        # Other names are whole detectors, some of which download as they are built.
        if name not in zoo.get_model_list() or not name.startswith(
            ("resnet", "mobilenet", "darknet", "densenet", "resnext", "se_resnext")
        ):
            raise unfit
        try:
            self._adopt(zoo.get_model(name, pretrained=False), strides)
        except (AttributeError, KeyError, TypeError, mx.MXNetError) as cause:
            raise unfit from cause

    def _adopt(self, network: Block, strides: tuple[int, ...]) -> None:
        sequential = hasattr(network, "features")
        steps = list(network.features) if sequential else [getattr(network, n) for n in _RESNET]
        x = mx.sym.var("data")
        last = {}
        for index, step in enumerate(steps):
            x = step(x)
            _, channels, *sides = x.infer_shape(data=(1, 3, _PROBE, _PROBE))[1][0]
            if not sides or sides[0] < _PROBE // max(strides):
                break
            last[_PROBE // sides[0]] = index, channels
        self._taps, self.channels = zip(*(last[stride] for stride in strides), strict=True)
        count = max(self._taps) + 1
        if sequential:
            self.features = network.features[:count]
        else:
            for name, step in zip(_RESNET[:count], steps, strict=False):
                self.register_child(step, name)
        settle_shapes(self)

    def hybrid_forward(self, F: object, x: mx.sym.Symbol) -> list[mx.sym.Symbol]:
        steps = getattr(self, "features", None) or self._children.values()
        maps = []
        for step in steps:
            x = step(x)
            maps.append(x)
        return [maps[index] for index in self._taps]

    def imagenet_arrays(self, weights: Checkpoint) -> Arrays:
        """Return our arrays, by path, from a zoo file or from timm's file of the same ResNet."""
        found = {}
        for path, parameter in self._collect_params_with_prefix().items():
            timm_path = path.replace(".gamma", ".weight").replace(".beta", ".bias")
            array = weights.arrays.get(path, weights.arrays.get(timm_path))
            if array is None or array.shape != parameter.shape:
                raise WeightsError(
                    f"{weights.path}: has no {path} of shape {parameter.shape}; give ImageNet "
                    "weights of the network that network.BACKBONE names"
                )
            found[path] = array
        return found
