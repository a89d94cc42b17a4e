# For a machine with no GPU: an ImageNet ResNet-18 under a shallow pyramid, on small images.
symbol: yolov3
precision: auto
output_path: ./output/yolov3/voc
network:
  pretrained: timm/resnet18.tv_in1k
  BACKBONE: resnet18_v1b
  PYRAMID: [256, 128, 48]
  PYRAMID_DEPTH: 1
  ANCHORS: kmeans
  FIXED_PARAMS: [backbone.conv1, backbone.bn1, layer1, layer2, layer3, .bn1, .bn2, downsample.1]
TRAIN:
  model_prefix: yolov3
  optimizer: adam
  end_epoch: 14
  lr: 0.001
  lr_mode: cosine
  warmup: true
  warmup_step: 100
  wd: 0.0001
  TRUNK_LR_MULT: 0.05
  SIZES: [224, 256, 288]
  EXPAND: 1.5
  IGNORE_THRESH: 0.5
  # Each anchor has its own class weights. With one slot an object, a small set starves them.
  POSITIVE_THRESH: 0.5
  FIT_THRESHOLD: true
TEST:
  SIZE: 288
  # The fitted threshold may lie below the usual 0.3.
  OBJECTNESS: 0.05
