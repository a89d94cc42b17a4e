# For a CPU: every module, but narrow, on a ResNet-34, with all layers trained at once.
base: saliency/vgg16_duts
gpus: ''
precision: auto
SIZE: 256
network:
  pretrained: timm/resnet34.a1_in1k
  BACKBONE: resnet34_v1b
  CHANNELS: [12, 16, 32, 48, 64, 64]
  KERNELS: [1, 3, 3, 3, 3, 3]
  FIXED_PARAMS: [backbone.conv1, layer1, layer2, .bn1, .bn2, downsample.1]
dataset:
  test_image_set: ECSSD
TRAIN:
  JOINT: true
  IOU_WEIGHT: 1
  optimizer: adamw
  BATCH_IMAGES: 4
  BATCH_PARTS: 1
  end_epoch: 2
  lr: 0.001
  lr_mode: cosine
  warmup: true
  warmup_lr: 0
  warmup_step: 100
  wd: 0.01
  # These ImageNet kernels are large, and Adam's steps must match.
  TRUNK_LR_MULT: 0.5
  DECODER_LR_MULT: 3
  DROPOUT: 0
  CROP: 0.8
  COLOR_JITTER: 0.1
