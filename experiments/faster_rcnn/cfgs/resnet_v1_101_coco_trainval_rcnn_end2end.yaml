# Deformable-ConvNets' COCO recipe, with one more size of anchor.
base: faster_rcnn/resnet_v1_101_voc0712_rcnn_end2end
output_path: ./output/rcnn/coco
network:
  ANCHOR_SCALES: [4, 8, 16, 32]
dataset:
  dataset: coco
  dataset_path: ./data/coco
  image_set: train2014+val2014
  test_image_set: test-dev2015
TRAIN:
  model_prefix: rcnn_coco
  end_epoch: 8
  lr_step: '5.333'
TEST:
  max_per_image: 100
