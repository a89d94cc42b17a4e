"""Faster R-CNN on a feature pyramid (Lin et al., 2017), as Deformable-ConvNets has it.

The graph is put together as R-FCN's is, from another backbone and another head.
"""
# ruff: noqa: N801  A recipe's `symbol` is the class name.

from easydict import EasyDict
from mxnet.symbol import Symbol

from mxrepro.symbols.fpn import feature_pyramid
from mxrepro.symbols.heads import PyramidHead
from mxrepro.symbols.resnet import FeatureMap, unit_names
from mxrepro.symbols.resnet_v1_101_rfcn import resnet_v1_101_rfcn
from mxrepro.symbols.two_stage import Features


class resnet_v1_101_fpn_rcnn(resnet_v1_101_rfcn):
    head = PyramidHead
    rpn_layer = "rpn_conv"
    rpn_strides = (4, 8, 16, 32, 64)

    def backbone(self, cfg: EasyDict, data: Symbol) -> list[FeatureMap]:
        """Map (1, 3, H, W) pixels to C2 to C5, at strides 4 to 32. No stage is dilated."""
        resnet = self.resnet(cfg)
        deformable = []
        if self.deformable:
            stage3, stage4, stage5 = (unit_names(self.depth, stage) for stage in (3, 4, 5))
            deformable = [stage3[-1], stage4[-1], *stage5]
        conv2 = resnet.stage(resnet.stem(data), 2, stride=1)
        conv3 = resnet.stage(conv2, 3, stride=2, deformable=deformable)
        conv4 = resnet.stage(conv3, 4, stride=2, deformable=deformable)
        conv5 = resnet.stage(conv4, 5, stride=2, deformable=deformable)
        return [conv2, conv3, conv4, conv5]

    def neck(self, cfg: EasyDict, stages: list[FeatureMap]) -> Features:
        """The RPN reads P2 to P6, and the head P2 to P5."""
        levels = feature_pyramid(stages, cfg.network.ROI_CHANNELS)
        return Features(for_rpn=levels, for_head=levels[:-1])


class resnet_v1_50_fpn_rcnn(resnet_v1_101_fpn_rcnn):
    depth = 50


class resnet_v1_18_fpn_rcnn(resnet_v1_101_fpn_rcnn):
    depth = 18


class resnet_v1_101_fpn_dcn_rcnn(resnet_v1_101_fpn_rcnn):
    deformable = True


class resnet_v1_50_fpn_dcn_rcnn(resnet_v1_50_fpn_rcnn):
    deformable = True


class resnet_v1_18_fpn_dcn_rcnn(resnet_v1_18_fpn_rcnn):
    deformable = True
