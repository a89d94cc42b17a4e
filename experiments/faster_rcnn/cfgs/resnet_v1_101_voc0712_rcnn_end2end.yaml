# Deformable-ConvNets' recipe: ResNet-101 on VOC07+12 trainval, four images an update.
base: rfcn/resnet_v1_101_voc0712_rfcn_end2end_ohem
symbol: resnet_v1_101_rcnn
output_path: ./output/rcnn/voc
CLASS_AGNOSTIC: false
TRAIN:
  model_prefix: rcnn_voc
  ENABLE_OHEM: false
  BATCH_ROIS: 128
  BG_THRESH_LO: 0.1
