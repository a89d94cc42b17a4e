# The quick recipe at length, on ICDAR 2015 and on rendered pages.
base: pixellink/resnet18_ic15_quick
network:
  FUSION_CHANNELS: 64
TRAIN:
  optimizer: adamw
  BATCH_IMAGES: 8
  epoch_updates: 500
  end_epoch: 24
  wd: 0.02
  TRUNK_LR_MULT: 0.2
  AVERAGE: 0.998
  keep_epochs: 2
TEST:
  IMAGE_SIZE: [1280, 720]
