# Darknet's COCO recipe: 500,200 updates of 64 images, with drops at 400,000 and 450,000.
base: yolov3/darknet53_voc_416
output_path: ./output/yolov3/coco
dataset:
  dataset: coco
  dataset_path: ./data/coco
  image_set: train2017
  test_image_set: val2017
TRAIN:
  epoch_updates: 8200
  end_epoch: 61
  lr_step: 48.7805,54.8781
  IGNORE_THRESH: 0.7
