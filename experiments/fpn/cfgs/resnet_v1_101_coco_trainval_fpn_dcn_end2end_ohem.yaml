# The same recipe with the deformable network.
base: fpn/resnet_v1_101_coco_trainval_fpn_end2end_ohem
symbol: resnet_v1_101_fpn_dcn_rcnn
