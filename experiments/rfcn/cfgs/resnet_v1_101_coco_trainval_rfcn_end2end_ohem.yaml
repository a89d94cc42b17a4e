# The published COCO recipe: eight images an update, and one more size of anchor.
base: rfcn/resnet_v1_101_voc0712_rfcn_end2end_ohem
output_path: ./output/rfcn/coco
gpus: '0,1,2,3,4,5,6,7'
network:
  ANCHOR_SCALES: [4, 8, 16, 32]
dataset:
  dataset: coco
  dataset_path: ./data/coco
  image_set: train2014+val2014
  test_image_set: test-dev2015
TRAIN:
  model_prefix: rfcn_coco
  end_epoch: 8
  lr_step: '5.333'
TEST:
  max_per_image: 100
