# The published recipe on VOC2007 trainval alone, from torchvision's ImageNet weights.
base: rfcn/resnet_v1_101_voc0712_rfcn_end2end_ohem
network:
  pretrained: timm/resnet101.tv_in1k
  PIXEL_MEANS: [103.53, 116.28, 123.675]
dataset:
  image_set: 2007_trainval
