# YOLOv3's settings. `Setting` in config/schema.py explains the fields.
include: [box_data, gluon]

network.pretrained: {default: '', type: text, doc: "Starting weights: `gluoncv/<name>`, a Hugging Face name, a file of either kind, Darknet weights, a trained YOLOv3, or `random`."}
network.BACKBONE: {default: darknet53, type: text, baked: true, doc: "`darknet53`, or another ImageNet network of GluonCV's, such as `resnet18_v1b`."}
network.WIDTH: {default: 32, type: int, min: 1, max: 128, baked: true, doc: "Channels of Darknet-53's first layer; all stages scale with it. ImageNet weights need 32."}
network.PYRAMID: {default: [512, 256, 128], type: int, min: 2, max: 2048, items: 3, baked: true, doc: "Channels of the feature pyramid at strides 32, 16 and 8."}
network.PYRAMID_DEPTH: {default: 3, type: int, min: 1, max: 8, baked: true, doc: Number of pairs of a 1×1 and a 3×3 convolution at each pyramid level.}
network.CFG: {default: '', type: text, doc: "A Darknet `.cfg` file, which replaces the four settings above. `dataset.classes` overrides its number of classes."}
network.LAYERS: {default: auto, type: text, baked: true, doc: "The layers of `CFG`, as a checkpoint stores them. It is filled in for you."}
network.ANCHORS: {default: auto, type: float, above: 0, max: 8192, items: 0, words: [auto, kmeans], baked: true, doc: "Anchor widths and heights in input pixels, finest scale first. `auto` takes the anchors of a trained starting model, or of `CFG`, or else of the paper; `kmeans` clusters the training boxes."}
network.STYLE: {default: auto, type: text, choices: [auto, darknet, gluoncv], baked: true, doc: "The input normalisation that the weights need. `auto` follows the starting weights."}

TRAIN.SIZES: {default: [320, 352, 384, 416, 448, 480, 512, 544, 576, 608], type: int, min: 32, max: 4096, items: 0, doc: "Input sizes for multi-scale training. One is picked at random every ten updates. The largest is used for the last 200 updates, or for the last tenth of the run if that is shorter."}
TRAIN.AUGMENT: {default: auto, type: text, choices: [auto, darknet, gluoncv], doc: "Which program's augmentation to use. `auto` follows `network.STYLE`."}
TRAIN.EXPAND: {default: 4, type: float, min: 1, max: 8, doc: Maximum ratio of the random expansion (zoom out) in GluonCV's augmentation.}
TRAIN.FLIP: {default: true, type: bool, doc: Random horizontal flip with probability 0.5.}
TRAIN.LOSS: {default: darknet, type: text, choices: [darknet, gluoncv], doc: "The loss on width and height is L2 for `darknet` and L1 for `gluoncv`. If two objects have the same anchor position, `darknet` trains on both classes, and `gluoncv` only on the last object's."}
TRAIN.IGNORE_THRESH: {default: 0.7, type: float, min: 0, max: 1, doc: An unassigned prediction is ignored by the loss if its IoU with an object is above this.}
TRAIN.POSITIVE_THRESH: {default: 1, type: float, above: 0, max: 1, doc: "Two-threshold assignment: a prediction whose IoU with an object is above this is also a positive for it. The loss weights of an object's extra positives add up to 1. A value of 1 turns this off."}
TRAIN.FOCAL_GAMMA: {default: 0, type: float, min: 0, max: 8, doc: γ of the focal loss on objectness and classes; 0 is off.}
TRAIN.LABEL_SMOOTHING: {default: false, type: bool, doc: "Use class targets of ε and 1 − ε instead of 0 and 1, where ε = min(1/classes, 1/40)."}
TRAIN.MIXUP_EPOCHS: {default: 0, type: int, min: 0, doc: "Mixup is used for this many epochs at the start. Each image is blended with another of its micro-batch."}
TRAIN.TRUNK_LR_MULT: {default: 1, type: float, min: 0, doc: Learning-rate multiplier of the backbone.}

TEST.SIZE: {default: [416], type: int, min: 32, max: 8192, items: 0, doc: "The input size: one number for a square, or the width and height."}
TEST.RESIZE: {default: auto, type: text, choices: [auto, letterbox, stretch], learnt: true, doc: "`auto` is `letterbox` after Darknet's augmentation and `stretch` after GluonCV's. Darknet weights follow [the fork that trained them](yolov3.md#which-darknet)."}
TEST.OBJECTNESS: {default: 0.3, type: float, min: 0, max: 1, doc: "`predict` drops boxes whose objectness does not exceed this. Scoring uses `score_thresh` alone, as the published figures do."}
TEST.score_thresh: {default: 0.005}
TEST.NMS: {default: 0.45, type: float, min: 0, max: 1, doc: IoU threshold of the per-class NMS.}
TEST.DIOU_BETA: {default: auto, type: float, min: 0, words: [auto], learnt: true, doc: "The exponent β of DIoU-NMS, which compares IoU − (d²/c²)^β with `TEST.NMS`. d is the distance between the box centres, and c is the diagonal of the smallest box around both. 0 is plain NMS. `auto` follows a cfg's `nms_kind`."}
TEST.PRE_NMS_TOP_N: {default: 20000, type: int, min: 1, doc: Number of detections kept before NMS.}
TEST.max_per_image: {default: 0, type: int, min: 0, doc: Number of detections kept after NMS; 0 keeps all.}
