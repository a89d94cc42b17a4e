"""The feature pyramid (Lin et al., 2017), and the level that each RoI is pooled from."""

from collections.abc import Sequence

import mxnet as mx
from mxnet.symbol import Symbol

from mxrepro.symbols.resnet import FeatureMap

# A RoI whose side, the root of its area, is this many cells or more goes to the next level.
_LARGEST_SIDE_IN_CELLS = 28
_FAR_OUTSIDE = -10_000


def feature_pyramid(stages: Sequence[FeatureMap], width: int) -> list[FeatureMap]:
    """Map C2 to C5, the ends of the ResNet's stages, to P2 to P6, each of `width` channels."""

    def conv(data: Symbol, name: str, kernel: int, stride: int = 1) -> Symbol:
        window = {"kernel": (kernel,) * 2, "pad": (kernel // 2,) * 2, "stride": (stride,) * 2}
        return mx.sym.Convolution(data, name=name, num_filter=width, **window)

    # Parity (DCN resnet_v1_101_fpn_rcnn.py): P6 comes from C5, where the paper takes P5.
    levels = [FeatureMap(conv(stages[-1].data, "fpn_p6", 3, stride=2), 2 * stages[-1].stride)]
    merged = None
    for number, stage in zip((5, 4, 3, 2), reversed(stages), strict=True):
        lateral = conv(stage.data, f"fpn_p{number}_1x1", 1)
        if merged is None:
            merged = lateral
        else:
            merged = mx.sym.UpSampling(merged, scale=2, sample_type="nearest") + lateral
        levels.insert(0, FeatureMap(conv(merged, f"fpn_p{number}", 3), stage.stride))
    return levels


def rois_by_level(rois: Symbol, levels: Sequence[FeatureMap]) -> list[Symbol]:
    """Return the (R, 5) `rois` once for each level, with those of other levels moved off its map.

    Pooling gives 0 for those, so the sum over the levels has each RoI from its own.
    P3 starts at a side of 112 pixels, P4 at 224 and P5 at 448.
    """
    if len(levels) == 1:
        return [rois]
    rois = mx.sym.BlockGrad(rois)
    image, x1, y1, x2, y2 = rois.split(num_outputs=5, axis=1)
    corners = rois.slice_axis(axis=1, begin=1, end=5)
    areas = (x2 - x1 + 1) * (y2 - y1 + 1)
    # Each of these is 1 for the RoIs of this level or a coarser one.
    reaches = [areas * 0 + 1]
    reaches += [areas >= (_LARGEST_SIDE_IN_CELLS * level.stride) ** 2 for level in levels[:-1]]
    reaches += [areas * 0]
    moved = []
    for number in range(len(levels)):
        is_here = reaches[number] - reaches[number + 1]
        kept = mx.sym.broadcast_mul(corners, is_here)
        moved.append(mx.sym.concat(image, mx.sym.broadcast_add(kept, (1 - is_here) * _FAR_OUTSIDE)))
    return [mx.sym.BlockGrad(one) for one in moved]
