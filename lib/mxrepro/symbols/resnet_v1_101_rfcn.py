"""R-FCN (Dai, Li, He and Sun, 2016) on ResNet-101, -50 and -18, plain and deformable.

The file has the name that it has in Deformable-ConvNets.
"""
# ruff: noqa: N801  A recipe's `symbol` is the class name.

import mxnet as mx
from easydict import EasyDict
from mxnet.symbol import Symbol

from mxrepro.symbols.heads import Head, PositionSensitiveHead
from mxrepro.symbols.losses import head_losses, sample_rois
from mxrepro.symbols.resnet import FeatureMap, unit_names
from mxrepro.symbols.rpn import RPN
from mxrepro.symbols.two_stage import Features, TwoStageDetector


class resnet_v1_101_rfcn(TwoStageDetector):
    depth = 101
    head: type[Head] = PositionSensitiveHead
    rpn_layer = "rpn_conv_3x3"
    rpn_strides: tuple[int, ...] = (16,)

    def backbone(self, cfg: EasyDict, data: Symbol) -> list[FeatureMap]:
        """Map (1, 3, H, W) pixels to the ends of stages 4 and 5, both at stride 16."""
        resnet = self.resnet(cfg)
        conv1 = resnet.stem(data)
        conv2 = resnet.stage(conv1, 2, stride=1)
        conv3 = resnet.stage(conv2, 3, stride=2)
        conv4 = resnet.stage(conv3, 4, stride=2)
        # Stage 5 gives up its stride. Dilation restores the receptive field that this loses.
        deformable = unit_names(self.depth, 5) if self.deformable else []
        conv5 = resnet.stage(conv4, 5, stride=1, dilation=2, deformable=deformable)
        return [conv4, conv5]

    def neck(self, cfg: EasyDict, stages: list[FeatureMap]) -> Features:
        """The RPN reads stage 4, and the head stage 5."""
        conv4, conv5 = stages
        return Features(for_rpn=[conv4], for_head=[conv5])

    def get_symbol(self, cfg: EasyDict, is_train: bool = True, sparse_rpn: bool = False) -> Symbol:
        """Return the training graph or the test graph.

        The test graph maps `data` and `im_info` to RoIs (R, 5), probabilities (1, R, C) and deltas
        (1, R, 4K). The training graph also reads `gt_boxes` and the targets of `assign_anchor`,
        and gives the five outputs that the metrics read. `RPN` explains `sparse_rpn`.
        """
        with mx.AttrScope(__lr_mult__=str(cfg.TRAIN.TRUNK_LR_MULT)):
            stages = self.backbone(cfg, mx.sym.var("data"))
        features = self.neck(cfg, stages)
        rpn = RPN(cfg, features.for_rpn, self.rpn_layer, sparse_rpn)
        head = self.head(cfg, self.deformable)
        if is_train:
            sample = sample_rois(cfg, rpn.proposals(cfg.TRAIN))
            scores, deltas = head(features.for_head, sample.rois)
            outputs = [*rpn.losses(), *head_losses(cfg, scores, deltas, sample)]
        else:
            rois = rpn.proposals(cfg.TEST)
            scores, deltas = head(features.for_head, rois)
            prob = mx.sym.softmax(scores, name="cls_prob").expand_dims(0, name="cls_prob_reshape")
            outputs = [rois, prob, deltas.expand_dims(0, name="bbox_pred_reshape")]
        self.sym = mx.sym.Group(outputs)
        return self.sym


class resnet_v1_50_rfcn(resnet_v1_101_rfcn):
    depth = 50


class resnet_v1_18_rfcn(resnet_v1_101_rfcn):
    depth = 18


class resnet_v1_101_rfcn_dcn(resnet_v1_101_rfcn):
    deformable = True


class resnet_v1_50_rfcn_dcn(resnet_v1_50_rfcn):
    deformable = True


class resnet_v1_18_rfcn_dcn(resnet_v1_18_rfcn):
    deformable = True
