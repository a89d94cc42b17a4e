# For a machine with no GPU: Faster R-CNN's quick recipe on a narrow pyramid.
base: faster_rcnn/resnet18_voc07_quick
symbol: resnet_v1_18_fpn_rcnn
output_path: ./output/fpn/voc
CLASS_AGNOSTIC: true
network:
  IMAGE_STRIDE: 32
  RPN_FEAT_STRIDE: [4, 8, 16, 32, 64]
  ANCHOR_SCALES: [4, 5.7]
  ROI_CHANNELS: 64
  RPN_CHANNELS: 64
TRAIN:
  model_prefix: fpn_voc
  lr: 0.0006
  BATCH_ROIS: 128
  FG_FRACTION: 0.4
  RPN_BATCH_SIZE: 128
  RPN_POSITIVE_OVERLAP: 0.6
