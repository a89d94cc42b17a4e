# The same on VOC2007 trainval alone, from torchvision's ResNet-50.
base: faster_rcnn/resnet_v1_101_voc0712_rcnn_end2end
symbol: resnet_v1_50_rcnn
network:
  pretrained: timm/resnet50.tv_in1k
  PIXEL_MEANS: [103.53, 116.28, 123.675]
dataset:
  image_set: 2007_trainval
