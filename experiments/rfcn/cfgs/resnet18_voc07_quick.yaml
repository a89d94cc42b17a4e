# For a machine with no GPU: ResNet-18 on small pictures, one picture an update.
base: rfcn/resnet_v1_101_voc07_rfcn_end2end_ohem
symbol: resnet_v1_18_rfcn
gpus: '0'
SCALES: [320, 533]
network:
  pretrained: timm/resnet18.tv_in1k
  ANCHOR_SCALES: [4, 8, 16]
  RPN_CHANNELS: 256
  HEAD_CHANNELS: 512
TRAIN:
  end_epoch: 5
  lr: 0.0005
  lr_mode: cosine
  lr_step: ''
  warmup_step: 200
  # A class score is the mean of 49 bins, so each bin's weights get 1/49 of its gradient.
  HEAD_LR_MULT: 20
  ZOOM: [0.7, 1.5]
  COLOR_JITTER: 0.2
  # Few of the largest anchors fit inside a picture this small.
  RPN_ALLOWED_BORDER: 1000
