# A dilated ResNet-50 for a CPU: eight passes over 4,011 images.
base: rfcn/resnet18_voc07_quick
symbol: resnet_v1_50_rfcn
SCALES: [384, 640]
network:
  pretrained: timm/resnet50.a1_in1k
  ANCHOR_SCALES: [3, 6, 11, 18]
dataset:
  image_set: 2007_trainvalminusminival
  test_image_set: 2007_minival
TRAIN:
  optimizer: adamw
  end_epoch: 4
  lr: 0.0003
  warmup_lr: 0.00001
  warmup_step: 300
  wd: 0.02
  # These ImageNet kernels are 14 times as large as torchvision's, and Adam's steps must match.
  TRUNK_LR_MULT: 0.7
  HEAD_LR_MULT: 2
  ZOOM: [0.7, 1.4]
  BATCH_ROIS: 128
  RPN_BATCH_SIZE: 128
  keep_epochs: 2
