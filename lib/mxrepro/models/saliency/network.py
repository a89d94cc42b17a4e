"""MLMSNet's layers. Every output is a logit."""

from collections.abc import Sequence
from typing import Any

from easydict import EasyDict
from mxnet import symbol
from mxnet.gluon import HybridBlock, nn
from mxnet.symbol import Symbol

from mxrepro.backbones.vgg import DEPTHS, VGG16, halve
from mxrepro.backbones.zoo import Backbone

BLOCKS = 6
EDGE_BLOCKS = 3
_EDGE_CHANNELS = 21
_FED_CHANNELS = 8


def _conv(inputs: int, outputs: int, size: int = 1, relu: bool = True) -> nn.Conv2D:
    activation = "relu" if relu else None
    return nn.Conv2D(outputs, size, padding=size // 2, activation=activation, in_channels=inputs)


def _listed(blocks: Sequence[HybridBlock]) -> nn.HybridSequential:
    """Return `blocks` in a container that registers their parameters."""
    listed = nn.HybridSequential()
    listed.add(*blocks)
    return listed


class Student(HybridBlock):
    """Turns a block's last map into features. One that is `fed` also reads an edge logit."""

    def __init__(self, inputs: int, width: int, size: int, fed: bool, dropout: float) -> None:
        super().__init__()
        self.first = _conv(inputs, width, size)
        self.dropout = dropout
        self.second = _conv(width, width - _FED_CHANNELS * fed, size)
        self.fed = _conv(width + 1, _FED_CHANNELS) if fed else None
        self.head = _conv(width, 1, relu=False)

    def hybrid_forward(self, F: Any, x: Symbol, *edge: Symbol) -> Symbol:
        hidden = self.first(x)
        features = self.second(hidden)
        features = F.Dropout(features, self.dropout) if self.dropout else features
        return F.concat(features, self.fed(F.concat(hidden, *edge))) if self.fed else features


class EdgeModule(HybridBlock):
    """Reads all the convolutions of a block. `enlarge` takes its logit to block 0's size."""

    def __init__(self, inputs: int, depth: int, stride: int) -> None:
        super().__init__()
        self.readers = _listed([_conv(inputs, _EDGE_CHANNELS) for _ in range(depth)])
        self.head = _conv(depth * _EDGE_CHANNELS, 1, relu=False)
        self.enlarge = nn.Conv2DTranspose(1, stride, stride, in_channels=1)

    def hybrid_forward(self, F: Any, *maps: Symbol) -> Symbol:
        return self.head(F.concat(*(read(x) for read, x in zip(self.readers, maps, strict=True))))


class Decoder(HybridBlock):
    """Maps the six blocks' features to D0 to D4. D0 has the size of block 4, and D4 of block 0."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        joined = [2 * width for width in widths]
        inputs = widths[5], joined[4], joined[3], joined[2], joined[1]
        self.ups = _listed([self._up(*sides) for sides in zip(inputs, widths[4::-1], strict=True)])
        read = joined[4], widths[3], widths[2], widths[1], joined[0]
        self.heads = _listed([_conv(width, 1, relu=False) for width in read])

    @staticmethod
    def _up(inputs: int, outputs: int) -> HybridBlock:
        enlarge = nn.Conv2DTranspose(outputs, 4, 2, 1, in_channels=inputs)
        return _listed([nn.Activation("relu"), enlarge, nn.BatchNorm(in_channels=outputs)])

    def hybrid_forward(self, F: Any, *features: Symbol) -> list[Symbol]:
        joined = F.concat(self.ups[0](features[5]), features[4])
        logits = [self.heads[0](joined)]
        for level in range(1, 5):
            enlarged = self.ups[level](joined)
            joined = F.concat(features[4 - level], enlarged)
            logits.append(self.heads[level](joined if level == 4 else enlarged))
        return logits


class MutualNetwork(HybridBlock):
    """All the layers. Each method is one graph through some of them."""

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__()
        network = cfg.network
        if network.BACKBONE.lower() == "vgg16":
            self.backbone = VGG16(network.WIDTH)
            depths = DEPTHS
        else:
            self.backbone = Backbone(network.BACKBONE.lower(), (2, 4, 8, 16, 32), cfg.name)
            depths = (1, 1, 1, 1, 1)
        # Block 5 is block 4, pooled.
        channels = [*self.backbone.channels, self.backbone.channels[-1]]
        edge_blocks = EDGE_BLOCKS if network.EDGES else 0

        self.students = nn.HybridSequential()
        for block, sizes in enumerate(
            zip(channels, network.CHANNELS, network.KERNELS, strict=True)
        ):
            fed = block < edge_blocks
            students = [Student(*sizes, fed, cfg.TRAIN.DROPOUT) for _ in range(network.STUDENTS)]
            self.students.add(_listed(students))
        self.edges = _listed([EdgeModule(channels[n], depths[n], 2**n) for n in range(edge_blocks)])
        self.edge_fusion = _conv(edge_blocks, 1, relu=False) if edge_blocks else None
        self.decoder = Decoder(network.CHANNELS)

    def _blocks(self, x: Symbol) -> list[list[Symbol]]:
        """Return the feature maps of each of the backbone's five blocks."""
        if isinstance(self.backbone, VGG16):
            return self.backbone.blocks(x)
        return [[feature_map] for feature_map in self.backbone(x)]

    def _student_features(self, x: Symbol) -> list[list[Symbol]]:
        """Return the features of each student of each block."""
        blocks = self._blocks(x)
        pooled = symbol.Pooling(halve(blocks[-1][-1]), kernel=(3, 3), pad=(1, 1), pool_type="avg")
        inputs = [*([maps[-1]] for maps in blocks), [pooled]]
        for own, module, maps in zip(inputs, self.edges, blocks, strict=False):
            own.append(module(*maps))
        return [
            [student(*own) for student in students]
            for students, own in zip(self.students, inputs, strict=True)
        ]

    def all_maps(self, x: Symbol) -> list[Symbol]:
        """Return the six `student_maps` and then the five `decoder_maps`."""
        features = self._student_features(x)
        maps = []
        for students, own in zip(self.students, features, strict=True):
            logits = [student.head(one) for student, one in zip(students, own, strict=True)]
            maps.append(symbol.concat(*logits))
        return maps + self.decoder(*(own[0] for own in features))

    def student_maps(self, x: Symbol) -> list[Symbol]:
        """Return (B, students, H, W) for each block."""
        return self.all_maps(x)[:BLOCKS]

    def decoder_maps(self, x: Symbol) -> list[Symbol]:
        """Return D0 to D4. Only each block's first student feeds the decoder."""
        return self.all_maps(x)[BLOCKS:]

    def edge_maps(self, x: Symbol) -> list[Symbol]:
        """Return each edge module's map, and then their fusion at the size of block 0."""
        assert self.edge_fusion
        logits = [module(*maps) for module, maps in zip(self.edges, self._blocks(x), strict=False)]
        enlarged = (module.enlarge(own) for module, own in zip(self.edges, logits, strict=True))
        return [*logits, self.edge_fusion(symbol.concat(*enlarged))]
