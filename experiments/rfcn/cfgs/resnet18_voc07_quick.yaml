# For a machine with no GPU: ResNet-18 on small images, one image an update.
# A short run needs its new layers to learn fast while the ImageNet backbone moves little.
base: rfcn/resnet_v1_101_voc07_rfcn_end2end_ohem
symbol: resnet_v1_18_rfcn
gpus: ''
precision: auto
SCALES: [320, 533]
network:
  pretrained: timm/resnet18.tv_in1k
  FIXED_PARAMS: [conv1, res2, res3, gamma, beta]
  ANCHOR_SCALES: [4, 8, 16]
  RPN_CHANNELS: 256
  HEAD_CHANNELS: 512
  HEAD_INIT: fast
TRAIN:
  end_epoch: 5
  lr: 0.01
  lr_mode: cosine
  lr_step: ''
  warmup_step: 200
  wd: 0.00005
  TRUNK_LR_MULT: 0.05
  # A score is the mean of 49 bins, so each bin's weights get 1/49 of its gradient.
  HEAD_LR_MULT: 49
  ZOOM: [0.7, 1.5]
  COLOR_JITTER: 0.2
  FIT_THRESHOLD: true
  # Small samples raise the share of objects in both losses.
  ENABLE_OHEM: false
  BATCH_ROIS: 64
  RPN_BATCH_SIZE: 64
  # Few of the largest anchors fit inside an image this small.
  RPN_ALLOWED_BORDER: 1000
