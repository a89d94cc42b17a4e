# What `mxrepro demo faster_rcnn` trains: R-FCN's demo with the other head.
base: rfcn/demo
symbol: resnet_v1_18_rcnn
name: faster_rcnn_demo
CLASS_AGNOSTIC: false
network:
  ROI_CHANNELS: 16
TRAIN:
  model_prefix: rcnn_demo
  optimizer: adamw
  lr: 0.001
  HEAD_LR_MULT: 1
