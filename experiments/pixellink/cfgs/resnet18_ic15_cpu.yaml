# The quick recipe at length, on ICDAR 2015 and on rendered pages.
base: pixellink/resnet18_ic15_quick
network:
  FUSION_CHANNELS: 64
TRAIN:
  optimizer: adamw
  BATCH_IMAGES: 6
  epoch_updates: 500
  end_epoch: 54
  wd: 0.02
  TRUNK_LR_MULT: 0.15
  AVERAGE: 0.998
  keep_epochs: 2
  SIZE: 256
  ROTATE: 0.1
  TILT: 10
  CROP_AREA: [0.02, 0.12]
  CROP_ASPECT: [0.75, 1.33]
  CROP_ON_WORD: 0.8
TEST:
  IMAGE_SIZE: [1280, 720]
  # A quarter of ICDAR's words are under 16 pixels high, so the images are enlarged.
  SIZE: [1600, 896]
  PIXEL_THRESH: 0.7
  LINK_THRESH: 0.7
  score_thresh: 0.85
  MIN_SIDE: 8
  MIN_AREA: 250
