# For a machine with no GPU: R-FCN's quick recipe, with a narrow Faster R-CNN head and AdamW.
base: rfcn/resnet18_voc07_quick
symbol: resnet_v1_18_rcnn
output_path: ./output/rcnn/voc
CLASS_AGNOSTIC: false
network:
  ROI_CHANNELS: 128
TRAIN:
  model_prefix: rcnn_voc
  optimizer: adamw
  lr: 0.0002
  warmup_lr: 0.00001
  wd: 0.05
  TRUNK_LR_MULT: 0.1
  HEAD_LR_MULT: 1
