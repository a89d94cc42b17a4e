# What `mxrepro demo` trains: a narrow ResNet-18 from random weights, on generated shapes.
base: rfcn/resnet_v1_101_voc0712_rfcn_end2end_ohem
symbol: resnet_v1_18_rfcn
output_path: ./output/demo
gpus: ''
SCALES: [144, 192]
default:
  frequent: 200
network:
  pretrained: random
  WIDTH: 16
  RPN_CHANNELS: 64
  HEAD_CHANNELS: 64
  HEAD_INIT: fast
  FIXED_PARAMS: [gamma, beta]
  ANCHOR_SCALES: [2.5, 3.5, 4.5]
  ANCHOR_RATIOS: [1]
dataset:
  dataset_path: ./output/demo/shapes
  classes: [disc, square, triangle]
  image_set: 2007_train
TRAIN:
  model_prefix: rfcn_demo
  end_epoch: 3
  lr: 0.002
  lr_mode: cosine
  lr_step: ''
  warmup_step: 100
  HEAD_LR_MULT: 20
  RPN_ALLOWED_BORDER: 1000
  RPN_BATCH_SIZE: 64
  RPN_POST_NMS_TOP_N: 48
  BATCH_ROIS_OHEM: 32
TEST:
  RPN_POST_NMS_TOP_N: 48
