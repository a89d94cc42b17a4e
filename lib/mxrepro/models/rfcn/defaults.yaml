# The settings of R-FCN, Faster R-CNN and FPN. `Setting` in config/schema.py explains the fields.
include: [box_data]
CLASS_AGNOSTIC: {default: true, type: bool, baked: true, doc: One box regressor for all classes.}
SCALES: {default: [600, 1000], type: scales, doc: "The image's short side, and the maximum of its long side. With a list of such pairs, training picks one at random."}
TEST_SCALES: {default: auto, type: scales, words: [auto], doc: "Pairs as in `SCALES`, for multi-scale testing. NMS is applied to the detections of all scales together. `auto` is the first of `SCALES`."}

network.pretrained: {default: '', type: text, doc: "Starting weights: a run's folder, a `.params` file or prefix, a `.safetensors` file, a Hugging Face name, or `random`."}
network.pretrained_epoch: {default: 0, type: int, min: 0, doc: The epoch number in the file name if `pretrained` is a `.params` prefix.}
network.TRUNK: {default: auto, type: text, choices: [auto, caffe, torchvision], baked: true, doc: "The ResNet variant: which convolution of a bottleneck has the stride, and how the first max pooling is padded. `auto` follows the starting weights."}
network.WIDTH: {default: 64, type: int, min: 1, max: 256, baked: true, doc: "Channels of the first layer; all stages scale with it. ImageNet weights need 64."}
network.RPN_CHANNELS: {default: 512, type: int, min: 1, max: 8192, baked: true, doc: Channels of the RPN's 3×3 layer.}
network.HEAD_CHANNELS: {default: 1024, type: int, min: 1, max: 8192, baked: true, doc: "Channels of R-FCN's `conv_new_1`, or of the other heads' two fully connected layers."}
network.ROI_CHANNELS: {default: 256, type: int, min: 1, max: 2048, baked: true, doc: "Channels of the feature maps that Faster R-CNN and FPN pool from."}
network.HEAD_INIT: {default: original, type: text, choices: [original, fast], doc: "Initialisation of new layers. `original`: normal weights with a standard deviation of 0.01, and zero biases. `fast`, for short runs: He-normal hidden layers, and a classifier bias that favours the background."}
network.PIXEL_MEANS: {default: [0, 0, 0], type: float, min: 0, max: 255, items: 3, baked: true, doc: "Subtracted from the pixels, in B, G, R order."}
network.IMAGE_STRIDE: {default: 0, type: int, min: 0, max: 1024, doc: Pad images to a multiple of this; 0 is off. FPN needs a multiple of 32.}
network.FIXED_PARAMS: {default: [gamma, beta], type: names, doc: A parameter is frozen if its name contains one of these.}
network.ANCHOR_SCALES: {default: [8, 16, 32], type: float, min: 0.125, max: 512, items: 0, baked: true, doc: "Anchor sides, in units of the feature map's stride."}
network.ANCHOR_RATIOS: {default: [0.5, 1, 2], type: float, min: 0.02, max: 50, items: 0, baked: true, doc: Anchor aspect ratios (height / width).}
network.NUM_ANCHORS: {default: 9, type: int, count_of: [network.ANCHOR_SCALES, network.ANCHOR_RATIOS], doc: Number of scales times number of ratios. It is computed for you.}
network.RPN_FEAT_STRIDE: {default: 16, type: int, min: 1, items: 0, bare_if_single: true, doc: "The strides of the feature maps that the RPN reads: 16, or `[4, 8, 16, 32, 64]` for FPN."}

TRAIN.END2END: {default: true, type: bool, choices: [true], doc: RPN and head train together.}
TRAIN.optimizer: {default: sgd, type: text, choices: [sgd, adam, adamw], doc: "The optimiser. `adamw` uses decoupled weight decay of `wd` times the learning rate. The others add `wd` times the weights to the gradient."}
TRAIN.momentum: {doc: "SGD's momentum, or Adam's β₁."}
TRAIN.BATCH_IMAGES: {default: 1, type: int, min: 1, max: 1024, doc: Batch size for each entry of `gpus`.}
TRAIN.TRUNK_LR_MULT: {default: 1, type: float, min: 0, doc: Learning rate multiplier of the backbone.}
TRAIN.HEAD_LR_MULT: {default: 1, type: float, min: 0, doc: Learning rate multiplier of the head's class and box layers.}
TRAIN.FLIP: {default: true, type: bool, doc: "Add a horizontally flipped copy of each image, which doubles the epoch."}
TRAIN.ZOOM: {default: [1, 1], type: float, min: 0.1, max: 10, items: 2, doc: Range of a random zoom factor. The result is cropped or padded to the original size.}
TRAIN.COLOR_JITTER: {default: 0, type: float, min: 0, max: 1, doc: "Largest relative change of brightness, contrast and saturation."}
TRAIN.KEEP_EMPTY: {default: auto, type: bool, words: [auto], doc: "Train on images with no object, as background. `auto` does so unless the classes are VOC's twenty."}
TRAIN.ASPECT_GROUPING: {default: true, type: bool, doc: Keep landscape and portrait images in separate batches.}
TRAIN.ENABLE_OHEM: {default: false, type: bool, doc: Online hard example mining (OHEM). Only the RoIs with the highest loss are trained on.}
TRAIN.BATCH_ROIS: {default: 128, type: int, min: -1, max: 100000, doc: RoIs sampled from an image; -1 keeps all.}
TRAIN.BATCH_ROIS_OHEM: {default: 128, type: int, min: 1, doc: RoIs that OHEM keeps.}
TRAIN.FG_FRACTION: {default: 0.25, type: float, above: 0, max: 1, doc: Maximum fraction of foreground among the sampled RoIs.}
TRAIN.FG_THRESH: {default: 0.5, type: float, above: 0, max: 1, doc: A RoI is foreground if its IoU is at least this.}
TRAIN.BG_THRESH_LO: {default: 0, type: float, min: 0, max: 1, doc: A background RoI has an IoU of at least this.}
TRAIN.BG_THRESH_HI: {default: 0.5, type: float, above: 0, max: 1, doc: "A background RoI has an IoU below this."}
TRAIN.BBOX_WEIGHTS: {default: [1, 1, 1, 1], type: float, min: 0, items: 4, doc: "The head's loss weights for dx, dy, dw, dh."}
TRAIN.BBOX_NORMALIZATION_PRECOMPUTED: {default: false, type: bool, doc: Normalise the head's box targets with `BBOX_MEANS` and `BBOX_STDS`.}
TRAIN.BBOX_MEANS: {default: [0, 0, 0, 0], type: float, items: 4, doc: "Means of dx, dy, dw, dh."}
TRAIN.BBOX_STDS: {default: [0.1, 0.1, 0.2, 0.2], type: float, above: 0, items: 4, doc: "Standard deviations of dx, dy, dw, dh."}
TRAIN.RPN_BATCH_SIZE: {default: 256, type: int, min: 1, max: 16384, doc: Anchors sampled from an image.}
TRAIN.RPN_FG_FRACTION: {default: 0.5, type: float, above: 0, max: 1, doc: Maximum fraction of positives among the sampled anchors.}
TRAIN.RPN_POSITIVE_OVERLAP: {default: 0.7, type: float, above: 0, max: 1, doc: An anchor is positive if its IoU is at least this.}
TRAIN.RPN_NEGATIVE_OVERLAP: {default: 0.3, type: float, above: 0, max: 1, doc: An anchor is negative below this IoU.}
TRAIN.RPN_CLOBBER_POSITIVES: {default: false, type: bool, doc: "An anchor below `RPN_NEGATIVE_OVERLAP` is negative even if it is an object's best anchor."}
TRAIN.RPN_ALLOWED_BORDER: {default: 0, type: int, min: 0, doc: Anchors that extend beyond the image by more than this many pixels are ignored in training.}
TRAIN.RPN_BBOX_WEIGHTS: {default: [1, 1, 1, 1], type: float, min: 0, items: 4, doc: "The RPN's loss weights for dx, dy, dw, dh."}
TRAIN.CXX_PROPOSAL: &builtin {default: true, type: bool, doc: "Use MXNet's proposal operator, which is slower on a CPU. FPN always uses ours."}
TRAIN.RPN_NMS_THRESH: &nms {default: 0.7, type: float, min: 0, max: 1, doc: IoU threshold of the proposals' NMS.}
TRAIN.RPN_PRE_NMS_TOP_N: &before {default: 12000, type: int, min: -1, doc: Number of proposals kept before NMS; -1 keeps all.}
TRAIN.RPN_POST_NMS_TOP_N: &after {default: 2000, type: int, min: 1, max: 100000, doc: Number of proposals kept after NMS.}
TRAIN.RPN_MIN_SIZE: &smallest {default: 16, type: int, min: 0, doc: "Minimum width and height of a proposal, in the input's pixels."}

TEST.HAS_RPN: {default: true, type: bool, choices: [true], doc: The network makes its own proposals.}
TEST.maps: {default: false, type: bool, in_graph: true, doc: "`predict` also draws a deformable network's sampling points."}
TEST.CXX_PROPOSAL: {<<: *builtin, in_graph: true}
TEST.RPN_NMS_THRESH: {<<: *nms, in_graph: true}
TEST.RPN_PRE_NMS_TOP_N: {<<: *before, default: 6000, in_graph: true}
TEST.RPN_POST_NMS_TOP_N: {<<: *after, default: 300, in_graph: true}
TEST.RPN_MIN_SIZE: {<<: *smallest, in_graph: true}
TEST.NMS: {default: 0.3, type: float, min: 0, max: 1, doc: IoU threshold of the per-class NMS.}
TEST.USE_SOFTNMS: {default: false, type: bool, doc: "Lower the scores of overlapping detections by Soft-NMS, in place of `TEST.NMS`."}
TEST.SOFTNMS_THRESH: {default: 0.6, type: float, above: 0, doc: "Soft-NMS's σ. A score is multiplied by exp(−IoU²/σ)."}
TEST.max_per_image: {default: 300, type: int, doc: Maximum number of detections in an image; 0 or less means no limit.}

# Keys of the original that end-to-end training and testing never read. They have no `doc`.
MXNET_VERSION: &text {default: '', type: text, doc: ''}
TEST.BATCH_IMAGES: {default: 1, type: int, min: 1, doc: ''}
network.RCNN_FEAT_STRIDE: {default: 16, type: int, doc: ''}
network.FIXED_PARAMS_SHARED: {default: [gamma, beta], type: names, doc: ''}
dataset.root_path: {<<: *text, default: ./data}
dataset.proposal: {<<: *text, default: rpn}
TRAIN.BBOX_REGRESSION_THRESH: &number {default: 0.5, type: float, doc: ''}
TRAIN.RPN_POSITIVE_WEIGHT: {<<: *number, default: -1}
TEST.PROPOSAL_NMS_THRESH: {<<: *number, default: 0.7}
TEST.PROPOSAL_PRE_NMS_TOP_N: {default: 20000, type: int, doc: ''}
TEST.PROPOSAL_POST_NMS_TOP_N: {default: 2000, type: int, doc: ''}
TEST.PROPOSAL_MIN_SIZE: {default: 16, type: int, doc: ''}
