# Darknet's VOC recipe: 50,200 updates of 64 images, with drops at 40,000 and 45,000.
symbol: yolov3
output_path: ./output/yolov3/voc
gpus: '0'
network:
  pretrained: gluoncv/darknet53
dataset:
  image_set: 2007_trainval+2012_trainval
TRAIN:
  model_prefix: yolov3
  BATCH_IMAGES: 4
  BATCH_PARTS: 16
  epoch_updates: 200
  end_epoch: 251
  lr: 0.001
  lr_step: 200,225
  warmup: true
  warmup_step: 1000
  warmup_power: 4
  AUGMENT: darknet
  IGNORE_THRESH: 0.5
TEST:
  SIZE: 416
