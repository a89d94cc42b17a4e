"""PixelLink's network: a backbone whose maps are added from coarse to fine."""

from typing import Any

from easydict import EasyDict
from mxnet.gluon import HybridBlock, nn
from mxnet.symbol import Symbol

from mxrepro.backbones.vgg import VGG16
from mxrepro.backbones.zoo import Backbone

VGG_TAPS = ("conv2_2", "conv3_3", "conv4_3", "conv5_3", "fc7")


def _mixing(F: Any, x: Symbol, like: Symbol, axis: int) -> Symbol:
    """Return the (old, new) weights that resize one axis."""
    old, new = (F.contrib.arange_like(F.BlockGrad(y), axis=axis) for y in (x, like))
    last = old.max()
    places = F.broadcast_div(F.broadcast_mul(new, last + 1), new.max() + 1)
    places = F.broadcast_minimum(places, last).expand_dims(0)
    return F.BlockGrad(F.relu(1 - F.broadcast_sub(old.expand_dims(1), places).abs()))


def resize_like(F: Any, x: Symbol, like: Symbol) -> Symbol:
    """Resize as TensorFlow 1 does: from the place new × old size / new size, with no shift.

    MXNet's own operator can only align the corners or the centres.
    """
    swapped = (0, 1, 3, 2)  # On a CPU, `transpose` is several times as fast as `swapaxes`.
    taller = F.dot(x.transpose(swapped), _mixing(F, x, like, 2)).transpose(swapped)
    resized = F.dot(taller, _mixing(F, x, like, 3))
    if isinstance(resized, Symbol):
        # An ONNX export gets one `Resize` for all of these nodes, which OpenCV can load.
        resized._set_attr(__operator__="resize_like", __operands__=str([x.name, like.name]))
    return resized


class PixelLinkNetwork(HybridBlock):
    """Maps (B, 3, H, W) to (B, 18, H / stride, W / stride): two pixel logits, two for each link."""

    def __init__(self, cfg: EasyDict) -> None:
        super().__init__()
        network = cfg.network
        skipped = cfg.network.STRIDE // 4
        self.fusion = network.FUSION
        if network.BACKBONE.lower() == "vgg16":
            self.backbone = VGG16(network.WIDTH)
            wide = 16 * network.WIDTH
            self.fc6 = nn.Conv2D(wide, 3, 1, 6, 6, activation="relu", in_channels=wide // 2)
            self.fc7 = nn.Conv2D(wide, 1, activation="relu", in_channels=wide)
            self.taps = VGG_TAPS[skipped:]
            widths = [*self.backbone.channels[1 + skipped :], wide]
        else:
            strides = (2, 4, 8, 16, 32)[skipped:]
            self.backbone = Backbone(network.BACKBONE.lower(), strides, cfg.name)
            self.taps = tuple(f"stride{s}" for s in strides)
            widths = self.backbone.channels
        fused = network.FUSION_CHANNELS
        heads = {"pixel_cls": 2, "pixel_link": 16}
        self.laterals = tuple(heads) if self.fusion == "scores" else ("feature_fuse",)
        for tap, width in zip(self.taps, widths, strict=True):
            for name in self.laterals:
                setattr(
                    self, f"{name}_{tap}", nn.Conv2D(heads.get(name, fused), 1, in_channels=width)
                )
            if self.fusion == "refined":
                refine = nn.HybridSequential()
                refine.add(nn.Conv2D(fused, 3, padding=1, use_bias=False, in_channels=fused))
                refine.add(nn.BatchNorm(in_channels=fused), nn.Activation("relu"))
                setattr(self, f"refine_{tap}", refine)
        if self.fusion != "scores":
            self.pixel_cls, self.pixel_link = (nn.Conv2D(n, 1, in_channels=fused) for n in (2, 16))

    def _maps(self, F: Any, x: Symbol) -> list[Symbol]:
        if not isinstance(self.backbone, VGG16):
            return self.backbone(x)
        maps = [block[-1] for block in self.backbone.blocks(x)]
        pool5 = F.Pooling(maps[-1], kernel=(3, 3), pad=(1, 1), pool_type="max")
        return [*maps, self.fc7(self.fc6(pool5))][-len(self.taps) :]

    def hybrid_forward(self, F: Any, x: Symbol) -> Symbol:
        total = None
        for tap, features in zip(self.taps[::-1], self._maps(F, x)[::-1], strict=True):
            parts = [getattr(self, f"{name}_{tap}")(features) for name in self.laterals]
            own = F.concat(*parts, dim=1) if len(parts) > 1 else parts[0]
            total = own if total is None else own + resize_like(F, total, own)
            if self.fusion == "refined":
                total = getattr(self, f"refine_{tap}")(total)
        if self.fusion == "scores":
            return total
        return F.concat(self.pixel_cls(total), self.pixel_link(total), dim=1)


def margins(logits: Any) -> Any:
    """Return (B, 9, H, W), whose sigmoid is the softmax of each pair: the pixel, then the links."""
    pairs = logits.reshape((0, -4, -1, 2, 0, 0)).split(num_outputs=2, axis=2)
    # OpenCV would fix the batch's size at a squeeze, so a reshape drops the axis.
    return (pairs[1] - pairs[0]).reshape((0, -3, 0, 0))
