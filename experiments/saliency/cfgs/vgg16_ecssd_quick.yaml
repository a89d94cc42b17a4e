# For a machine with no GPU: every module, but narrow, on small images, in two short cycles.
base: saliency/vgg16_duts
gpus: ''
precision: auto
SIZE: 160
network:
  CHANNELS: [16, 16, 32, 32, 64, 64]
  KERNELS: [3, 3, 3, 3, 3, 3]
  FIXED_PARAMS: [conv1_, conv2_, conv3_]
dataset:
  dataset_path: ./data/ECSSD
  image_set: train
  test_image_set: test
  edge_set: train
TRAIN:
  BATCH_IMAGES: 4
  BATCH_PARTS: 1
  STAGE_EPOCHS: [2, 4, 3]
  end_epoch: 18
  lr: 0.0005
  lr_mode: cosine
  warmup: true
  warmup_step: 20
  wd: 0.00001
  TRUNK_LR_MULT: 0.06
  DECODER_LR_MULT: 12
  DROPOUT: 0.1
  CROP: 0.7
  COLOR_JITTER: 0.2
