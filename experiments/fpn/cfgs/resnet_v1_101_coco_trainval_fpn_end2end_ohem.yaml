# Deformable-ConvNets' recipe: the mean gradient of eight images, and six scales at test.
base: rfcn/resnet_v1_101_voc0712_rfcn_end2end_ohem
symbol: resnet_v1_101_fpn_rcnn
output_path: ./output/fpn/coco
gpus: '0,1,2,3,4,5,6,7'
CLASS_AGNOSTIC: false
SCALES: [800, 1280]
TEST_SCALES: [[480, 800], [576, 900], [688, 1100], [800, 1200], [1200, 1600], [1400, 2000]]
network:
  IMAGE_STRIDE: 32
  RPN_FEAT_STRIDE: [4, 8, 16, 32, 64]
  ANCHOR_SCALES: [8]
dataset:
  dataset: coco
  dataset_path: ./data/coco
  image_set: train2014+valminusminival2014
  test_image_set: minival2014
TRAIN:
  model_prefix: fpn_coco
  lr: 0.01
  lr_step: '4,6'
  wd: 0.0001
  warmup_lr: 0.001
  warmup_step: 250
  BATCH_ROIS_OHEM: 512
  RPN_PRE_NMS_TOP_N: 12000
  RPN_POST_NMS_TOP_N: 2000
TEST:
  RPN_PRE_NMS_TOP_N: 12000
  RPN_POST_NMS_TOP_N: 2000
  USE_SOFTNMS: true
  max_per_image: 100
