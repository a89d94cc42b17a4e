# The COCO recipe on VOC2007 trainval, from torchvision's ResNet-50, at one scale.
base: fpn/resnet_v1_101_coco_trainval_fpn_end2end_ohem
symbol: resnet_v1_50_fpn_rcnn
output_path: ./output/fpn/voc
SCALES: [600, 1000]
TEST_SCALES: auto
network:
  pretrained: timm/resnet50.tv_in1k
  PIXEL_MEANS: [103.53, 116.28, 123.675]
dataset:
  dataset: PascalVOC
  dataset_path: ./data/VOCdevkit
  image_set: 2007_trainval
  test_image_set: 2007_test
TRAIN:
  model_prefix: fpn_voc
