# The published recipe on VOC2007 trainval alone, with ResNet-50.
base: rfcn/resnet_v1_101_voc07_rfcn_end2end_ohem
symbol: resnet_v1_50_rfcn
network:
  pretrained: timm/resnet50.tv_in1k
