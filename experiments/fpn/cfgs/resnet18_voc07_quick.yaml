# For a machine with no GPU: Faster R-CNN's quick recipe on a narrow pyramid.
base: faster_rcnn/resnet18_voc07_quick
symbol: resnet_v1_18_fpn_rcnn
output_path: ./output/fpn/voc
network:
  IMAGE_STRIDE: 32
  RPN_FEAT_STRIDE: [4, 8, 16, 32, 64]
  ANCHOR_SCALES: [5]
  ROI_CHANNELS: 96
  RPN_CHANNELS: 96
TRAIN:
  model_prefix: fpn_voc
