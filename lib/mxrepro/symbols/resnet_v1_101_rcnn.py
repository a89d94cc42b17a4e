"""Faster R-CNN (Ren, He, Girshick and Sun, 2015), as Deformable-ConvNets has it.

The backbone, the RPN and the losses are R-FCN's. Only the head differs.
"""
# ruff: noqa: N801  A recipe's `symbol` is the class name.

from mxrepro.symbols.heads import FasterRCNNHead
from mxrepro.symbols.resnet_v1_101_rfcn import resnet_v1_101_rfcn


class resnet_v1_101_rcnn(resnet_v1_101_rfcn):
    head = FasterRCNNHead


class resnet_v1_50_rcnn(resnet_v1_101_rcnn):
    depth = 50


class resnet_v1_18_rcnn(resnet_v1_101_rcnn):
    depth = 18


class resnet_v1_101_rcnn_dcn(resnet_v1_101_rcnn):
    deformable = True


class resnet_v1_50_rcnn_dcn(resnet_v1_50_rcnn):
    deformable = True


class resnet_v1_18_rcnn_dcn(resnet_v1_18_rcnn):
    deformable = True
