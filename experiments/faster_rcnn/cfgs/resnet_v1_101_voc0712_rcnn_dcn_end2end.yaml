# The same recipe with the deformable network.
base: faster_rcnn/resnet_v1_101_voc0712_rcnn_end2end
symbol: resnet_v1_101_rcnn_dcn
