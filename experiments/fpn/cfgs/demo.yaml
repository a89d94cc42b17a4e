# What `mxrepro demo fpn` trains: Faster R-CNN's demo on a pyramid.
base: faster_rcnn/demo
symbol: resnet_v1_18_fpn_rcnn
name: fpn_demo
network:
  IMAGE_STRIDE: 32
  RPN_FEAT_STRIDE: [4, 8, 16, 32, 64]
  ANCHOR_SCALES: [3, 4.5]
  RPN_CHANNELS: 16
TRAIN:
  model_prefix: fpn_demo
