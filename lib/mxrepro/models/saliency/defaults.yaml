# MLMSNet's settings. `Setting` in config/schema.py explains the fields.
include: [gluon]
dataset.dataset: {default: saliency, choices: [saliency]}
dataset.dataset_path: {default: ./data/DUTS}
dataset.edge_path: {default: '', type: text, doc: "A folder like BSDS500's, on which the edge modules train."}
dataset.edge_set: {default: train, type: text, joined: +, doc: "The sets of `edge_path` to train on, joined by `+`."}

network.pretrained: {default: '', type: text, doc: "Starting weights: the backbone's ImageNet weights (a Hugging Face name, `gluoncv/<name>` or a file), a trained MLMSNet, or `random`."}
network.BACKBONE: {default: vgg16, type: text, baked: true, doc: "`vgg16`, or an ImageNet network of GluonCV's, such as `resnet34_v1b`. With those, every feature map has half the resolution that it has with VGG."}
network.WIDTH: {default: 64, type: int, min: 1, max: 128, baked: true, doc: "Channels of VGG's first layer; all its layers scale with it. ImageNet weights need 64."}
network.CHANNELS: {default: [128, 128, 256, 256, 512, 512], type: int, min: 9, max: 1024, items: 6, baked: true, doc: "Channels of each block's students, and of the decoder at the same level."}
network.KERNELS: {default: [3, 3, 5, 5, 5, 7], type: int, choices: [1, 3, 5, 7, 9], items: 6, baked: true, doc: Kernel sizes of the layers that `CHANNELS` lists.}
network.STUDENTS: {default: 3, type: int, min: 1, max: 8, baked: true, doc: Number of student branches on each block. 1 switches mutual learning off.}
network.EDGES: {default: auto, type: bool, words: [auto], baked: true, doc: "Edge modules on blocks 0 to 2. `auto` adds them if `dataset.edge_path` is set."}
network.CONTOURS: {default: true, type: bool, baked: true, doc: "Blocks 0 to 2, D1 and D3 learn the foreground's contour. If false, they learn the mask."}
SIZE: {default: 256, type: int, min: 32, max: 2048, doc: "Side of the square that an image is stretched to, a multiple of 32 for VGG and of 64 for other backbones."}

TRAIN.optimizer: {default: adam}
TRAIN.STAGE_EPOCHS: {default: [10, 10, 10], type: int, min: 1, items: 3, doc: "Epochs of each stage in a cycle. Stage 1 trains the encoder on its own loss, stage 2 the decoder, and stage 3 the encoder on the decoder's loss."}
TRAIN.JOINT: {default: false, type: bool, doc: "Train all layers at once on the sum of all losses, instead of in stages. Each batch then includes one image from the edge data set."}
TRAIN.IOU_WEIGHT: {default: 0, type: float, min: 0, doc: "Weight of a soft IoU loss on the decoder's masks, which is added to their cross-entropy."}
TRAIN.LOSS_WEIGHTS: {default: [0.7, 0.2, 0.1], type: float, min: 0, items: 3, doc: "Weights of the students', the edge and the mimicry losses."}
TRAIN.DECODER_LR_MULT: {default: 0.25, type: float, above: 0, doc: Learning rate multiplier of the decoder.}
TRAIN.TRUNK_LR_MULT: {default: 1, type: float, min: 0, doc: Learning rate multiplier of the backbone.}
TRAIN.DROPOUT: {default: 0.5, type: float, min: 0, max: 0.9, doc: Dropout on the students' features.}
TRAIN.FLIP: {default: true, type: bool, doc: Random horizontal flip with probability 0.5.}
TRAIN.CROP: {default: 1, type: float, min: 0.1, max: 1, doc: Minimum fraction of each side that a random crop keeps.}
TRAIN.COLOR_JITTER: {default: 0, type: float, min: 0, max: 1, doc: "Largest relative change of brightness, contrast and saturation."}

TEST.BINARISE: {default: false, type: bool, doc: "Binarise the map to 0 or 255, as the authors' later scripts do."}
TEST.maps: {default: false, type: bool, in_graph: true, doc: "`predict` also saves the contour and edge maps."}
TEST.cutout: {default: false, type: bool, doc: "`predict` also saves the image with the map as its alpha."}
