# The published recipe: ResNet-101 on VOC07+12 trainval, four images an update.
# It starts from the authors' resnet_v1_101-0000.params. Without that file,
# add --set network.pretrained=timm/resnet101.tv_in1k.
symbol: resnet_v1_101_rfcn
output_path: ./output/rfcn/voc
gpus: '0,1,2,3'
SCALES: [600, 1000]
default:
  frequent: 100
network:
  pretrained: ./model/pretrained_model/resnet_v1_101
  PIXEL_MEANS: [103.06, 115.90, 123.15]
  FIXED_PARAMS: [conv1, bn_conv1, res2, bn2, gamma, beta]
dataset:
  dataset_path: ./data/VOCdevkit
  image_set: 2007_trainval+2012_trainval
  test_image_set: 2007_test
TRAIN:
  model_prefix: rfcn_voc
  end_epoch: 7
  lr: 0.0005
  lr_step: '4.83'
  warmup: true
  warmup_lr: 0.00005
  warmup_step: 1000
  ENABLE_OHEM: true
  BATCH_ROIS: -1
  BBOX_NORMALIZATION_PRECOMPUTED: true
  CXX_PROPOSAL: false
  RPN_PRE_NMS_TOP_N: 6000
  RPN_POST_NMS_TOP_N: 300
  RPN_MIN_SIZE: 0
TEST:
  CXX_PROPOSAL: false
  RPN_MIN_SIZE: 0
