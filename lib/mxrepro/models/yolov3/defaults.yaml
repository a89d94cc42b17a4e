# YOLOv3's settings. `Setting` in config/schema.py explains the fields.
include: [box_data, gluon]

network.pretrained: {default: '', type: text, doc: "Starting weights: `gluoncv/<name>`, a Hugging Face name, a file of either kind, Darknet weights, a trained YOLOv3, or `random`."}
network.BACKBONE: {default: darknet53, type: text, baked: true, doc: "`darknet53`, or another ImageNet network of GluonCV's, such as `resnet18_v1b`."}
network.WIDTH: {default: 32, type: int, min: 1, max: 128, baked: true, doc: "Channels of Darknet-53's first layer; all stages scale with it. ImageNet weights need 32."}
network.PYRAMID: {default: [512, 256, 128], type: int, min: 2, max: 2048, items: 3, baked: true, doc: "Channels at strides 32, 16 and 8."}
network.PYRAMID_DEPTH: {default: 3, type: int, min: 1, max: 8, baked: true, doc: Pairs of a 1×1 and a 3×3 layer at each stride.}
network.CFG: {default: '', type: text, doc: "A Darknet `.cfg` file, which replaces the four settings above. Its class count gives way to `dataset.classes`."}
network.LAYERS: {default: auto, type: text, baked: true, doc: "The layers of `CFG`, as a checkpoint stores them. It is filled in for you."}
network.ANCHORS: {default: auto, type: float, above: 0, max: 8192, items: 0, words: [auto, kmeans], baked: true, doc: "Widths and heights in input pixels, finest scale first. `auto` is those of a trained starting model, or of `CFG`, or else the paper's; `kmeans` clusters the training boxes."}
network.STYLE: {default: auto, type: text, choices: [auto, darknet, gluoncv], baked: true, doc: "Whose pixel scaling the weights need. `auto` follows the starting weights."}

TRAIN.SIZES: {default: [320, 352, 384, 416, 448, 480, 512, 544, 576, 608], type: int, min: 32, max: 4096, items: 0, doc: "Input sides, of which one is drawn every ten updates. The last 200 updates, or tenth of the run, take the largest."}
TRAIN.AUGMENT: {default: auto, type: text, choices: [auto, darknet, gluoncv], doc: "Whose augmentation. `auto` follows `network.STYLE`."}
TRAIN.EXPAND: {default: 4, type: float, min: 1, max: 8, doc: The most that GluonCV's augmentation shrinks an image by.}
TRAIN.FLIP: {default: true, type: bool, doc: Mirror half of the images.}
TRAIN.LOSS: {default: darknet, type: text, choices: [darknet, gluoncv], doc: "`darknet` has a squared size loss, and two objects at one anchor position keep both classes. `gluoncv` has an absolute one, and the last object wins."}
TRAIN.IGNORE_THRESH: {default: 0.7, type: float, min: 0, max: 1, doc: An unassigned prediction above this IoU with an object gets no loss.}
TRAIN.POSITIVE_THRESH: {default: 1, type: float, above: 0, max: 1, doc: "Two-threshold assignment: predictions above this IoU are trained on that object too, and together weigh as one. 1 is off."}
TRAIN.FOCAL_GAMMA: {default: 0, type: float, min: 0, max: 8, doc: Focal loss on objectness and classes; 0 is off.}
TRAIN.LABEL_SMOOTHING: {default: false, type: bool, doc: "Move class targets by min(1/classes, 1/40)."}
TRAIN.MIXUP_EPOCHS: {default: 0, type: int, min: 0, doc: "In this many first epochs, each image is blended with another of its micro-batch."}
TRAIN.TRUNK_LR_MULT: {default: 1, type: float, min: 0, doc: Learning-rate multiplier of the backbone.}

TEST.SIZE: {default: [416], type: int, min: 32, max: 8192, items: 0, doc: "The input's side, or its width and height."}
TEST.RESIZE: {default: auto, type: text, choices: [auto, letterbox, stretch], learnt: true, doc: "`auto` is `letterbox` after Darknet's augmentation and `stretch` after GluonCV's. Darknet weights follow [the fork that trained them](yolov3.md#which-darknet)."}
TEST.OBJECTNESS: {default: 0.3, type: float, min: 0, max: 1, doc: "`predict` drops boxes whose objectness does not exceed this. Scoring uses `score_thresh` alone, as the published figures do."}
TEST.score_thresh: {default: 0.005}
TEST.NMS: {default: 0.45, type: float, min: 0, max: 1, doc: Detections of one class are suppressed above this IoU.}
TEST.DIOU_BETA: {default: auto, type: float, min: 0, words: [auto], learnt: true, doc: "DIoU-NMS: that IoU is lowered by (d²/c²) to this power, for the distance d of the centres and the diagonal c around both boxes. 0 is plain NMS. `auto` follows a cfg's `nms_kind`."}
TEST.PRE_NMS_TOP_N: {default: 20000, type: int, min: 1, doc: Detections kept before suppression.}
TEST.max_per_image: {default: 0, type: int, min: 0, doc: Detections kept after it; 0 keeps all.}
