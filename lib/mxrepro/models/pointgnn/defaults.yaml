# Point-GNN's settings, at the authors' values for cars. Lengths are in metres.
include: [gluon]
dataset.dataset: {default: kitti, choices: [kitti]}
dataset.dataset_path: {default: ./data/kitti}
dataset.test_image_set: {default: val}
dataset.classes: {doc: The types to detect. Any other labelled type is learnt as one more class.}

network.pretrained: {default: random, type: text, doc: "Starting weights: `random`, or a trained Point-GNN, the authors' included."}
network.POINT_MLP: {default: [32, 64, 128, 300], type: int, min: 1, max: 2048, items: 0, baked: true, doc: "Widths of the two or more layers that read a vertex's points."}
network.STATE: {default: 300, type: int, min: 1, max: 2048, baked: true, doc: Width of a vertex's state.}
network.ROUNDS: {default: 3, type: int, min: 0, max: 16, baked: true, doc: "Rounds of message passing: the paper's T."}
network.AUTO_REGISTRATION: {default: true, type: bool, baked: true, doc: Each vertex shifts itself by its state before it looks at its neighbours.}
network.POINT_RADIUS: {default: 1, type: float, above: 0, max: 100, doc: A vertex reads the points this near.}
network.RADIUS: {default: 4, type: float, above: 0, max: 100, doc: Vertices this near are joined.}
network.BOX_SIZES: {default: auto, type: float, above: 0, max: 1000, items: 0, words: [auto], baked: true, doc: "Each class's typical length, height and width. `auto` is the paper's for its three classes, and else the training median."}

TRAIN.momentum: {default: 0}
TRAIN.wd: {default: 0}
TRAIN.VOXEL: {default: 0.8, type: float, min: 0.02, max: 100, doc: One random point of each voxel becomes a vertex.}
TRAIN.NEIGHBOURS: {default: 256, type: int, min: 0, doc: Most edges into a vertex; 0 keeps all.}
TRAIN.KEEP_EMPTY: {default: false, type: bool, doc: Also train on frames that hold none of the classes.}
TRAIN.ROTATION: {default: 22.5, type: float, min: 0, max: 360, doc: Standard deviation of the scene's turn in degrees.}
TRAIN.FLIP: {default: true, type: bool, doc: Mirror half of the scenes.}
TRAIN.SHIFT: {default: 3, type: float, min: 0, max: 100, doc: Standard deviation of each object's move along the ground.}
TRAIN.CLS_WEIGHT: {default: 0.1, type: float, min: 0, doc: Weight of the cross-entropy.}
TRAIN.LOC_WEIGHT: {default: 10, type: float, min: 0, doc: Weight of the Huber loss.}
TRAIN.L1: {default: 5.0e-7, type: float, min: 0, doc: Weight of the kernels' absolute values.}

TEST.VOXEL: {default: 0.4, type: float, min: 0.02, max: 100, doc: The point nearest each voxel's centroid becomes a vertex. Larger is faster.}
TEST.NMS: {default: 0.01, type: float, min: 0, max: 1, doc: Boxes of one class form a cluster above this 3D IoU.}
TEST.MERGE: {default: true, type: bool, doc: "A cluster gives its median box, and not its best."}
TEST.RESCORE: {default: true, type: bool, doc: "A box scores its cluster's support and the share that its vertices fill, and not its probability alone."}
