# For a machine with no GPU: an ImageNet ResNet-18 on small crops, at about the test's scale.
base: pixellink/vgg16_4s_ic15
gpus: ''
precision: auto
network:
  pretrained: timm/resnet18.tv_in1k
  BACKBONE: resnet18_v1b
  FUSION: refined
  FUSION_CHANNELS: 48
  FIXED_PARAMS: [backbone.conv1, backbone.bn1, layer1]
TRAIN:
  optimizer: adam
  BATCH_IMAGES: 6
  BATCH_PARTS: 1
  epoch_updates: 250
  end_epoch: 10
  lr: 0.002
  lr_mode: cosine
  warmup_lr: 0
  TRUNK_LR_MULT: 0.1
  AVERAGE: 0.995
  SIZE: 224
  ROTATE: 0
  CROP_AREA: [0.025, 0.14]
  CROP_ASPECT: [0.7, 1.4]
