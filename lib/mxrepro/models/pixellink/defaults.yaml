# PixelLink's settings. `Setting` in config/schema.py explains the fields.
include: [gluon]
dataset.dataset: {default: icdar2015, choices: [icdar2015]}
dataset.dataset_path: {default: ./data/icdar2015}

network.pretrained: {default: random, type: text, doc: "Starting weights: `random`, ImageNet weights (a Hugging Face name, `gluoncv/<name>` or a file), or a trained PixelLink, the authors' included."}
network.BACKBONE: {default: vgg16, type: text, baked: true, doc: "`vgg16`, or an ImageNet network of GluonCV's, such as `resnet18_v1b`."}
network.WIDTH: {default: 64, type: int, min: 1, max: 128, baked: true, doc: "Channels of VGG's first layer; all layers scale with it. ImageNet weights need 64."}
network.STRIDE: {default: 4, type: int, choices: [2, 4], baked: true, doc: "Stride of the output maps, as in the paper's 2s and 4s models."}
network.FUSION: {default: scores, type: text, choices: [scores, features, refined], baked: true, doc: "What the decoder upsamples and adds: score maps as in the paper (`scores`), or feature maps (`features`). `refined` also passes each sum through a 3×3 layer."}
network.FUSION_CHANNELS: {default: 128, type: int, min: 1, max: 1024, baked: true, doc: Channels of the decoder's feature maps.}
network.PIXELS: {default: auto, type: text, choices: [auto, original, imagenet], baked: true, doc: "The input normalisation that the weights need. `auto` follows the starting weights."}

TRAIN.SIZE: {default: 512, type: int, min: 32, max: 4096, doc: Side of a training crop.}
TRAIN.ROTATE: {default: 0.5, type: float, min: 0, max: 1, doc: "Probability of a random rotation by 0°, 90°, 180° or 270°."}
TRAIN.TILT: {default: 0, type: float, min: 0, max: 45, doc: "Largest angle, in degrees, of a further random rotation."}
TRAIN.CROP_AREA: {default: [0.1, 1], type: float, above: 0, max: 1, items: 2, doc: Range of a crop's area as a fraction of the image's area.}
TRAIN.CROP_ASPECT: {default: [0.5, 2], type: float, min: 0.05, max: 20, items: 2, doc: Range of a crop's aspect ratio (width / height).}
TRAIN.CROP_ON_WORD: {default: 0, type: float, min: 0, max: 1, doc: "Probability that a crop is placed on a word that is not ignored. Other crops only need to touch any word. It helps with small crops, many of which would have no word to learn from."}
TRAIN.MIN_SIDE: {default: 10, type: float, min: 0, doc: A word narrower than this in the resized crop is ignored.}
TRAIN.BALANCE: {default: true, type: bool, doc: "Instance-balanced loss: each word has the same weight, whatever its area."}
TRAIN.NEGATIVE_RATIO: {default: 3, type: int, min: 1, max: 1000, doc: Number of hard negative pixels mined for each text pixel.}
TRAIN.PIXEL_WEIGHT: {default: 2, type: float, min: 0, doc: Weight of the pixel loss relative to the link loss.}
TRAIN.TRUNK_LR_MULT: {default: 1, type: float, min: 0, doc: Learning-rate multiplier of the backbone.}

TEST.SIZE: {default: [1280, 768], type: int, min: 32, max: 4096, items: 2, doc: "The input width and height. An image with about the size and shape of the training images is stretched to it. [Other images](pixellink.md#images-of-any-size) keep their aspect ratio."}
TEST.IMAGE_SIZE: {default: auto, type: int, min: 1, items: 2, words: [auto], learnt: true, doc: "Width and height of a typical training image. With `TEST.SIZE` it gives the training scale. `auto` is measured when training starts."}
TEST.PIXEL_THRESH: {default: 0.8, type: float, min: 0, max: 1, doc: A pixel is text if its probability is at least this.}
TEST.LINK_THRESH: {default: 0.8, type: float, min: 0, max: 1, doc: "A link is positive if its probability is at least this. 0 switches the links off, so all neighbouring text pixels are joined."}
TEST.MIN_SIDE: {default: auto, type: float, min: 0, words: [auto], learnt: true, doc: "Minimum length of a word's shorter side, in pixels of a training image. It is rescaled for images at other scales. `auto` is set so that 99% of the training words pass both this and `MIN_AREA`."}
TEST.MIN_AREA: {default: auto, type: float, min: 0, words: [auto], learnt: true, doc: Minimum area of a word. `auto` is chosen together with `MIN_SIDE`.}
TEST.score_thresh: {default: 0, type: float, min: 0, max: 1, doc: A word is kept only if the mean text probability of its pixels is above this.}
TEST.maps: {default: false, type: bool, doc: "`predict` also saves the pixel map and the eight link maps."}
