# Point-GNN's settings, at the authors' values for cars. Lengths are in metres.
include: [gluon]
dataset.dataset: {default: kitti, choices: [kitti]}
dataset.dataset_path: {default: ./data/kitti}
dataset.test_image_set: {default: val}
dataset.classes: {doc: The object types to detect. All other labelled types are trained as one extra class.}

network.pretrained: {default: random, type: text, doc: "Starting weights: `random`, or a trained Point-GNN, the authors' included."}
network.POINT_MLP: {default: [32, 64, 128, 300], type: int, min: 1, max: 2048, items: 0, baked: true, doc: "Layer widths of the MLP that encodes the points around a vertex. It needs at least two layers."}
network.STATE: {default: 300, type: int, min: 1, max: 2048, baked: true, doc: Length of a vertex's feature vector (its state).}
network.ROUNDS: {default: 3, type: int, min: 0, max: 16, baked: true, doc: "Number of graph network iterations: the paper's T."}
network.AUTO_REGISTRATION: {default: true, type: bool, baked: true, doc: Each vertex predicts an offset from its state. The offset is applied to the relative coordinates of its neighbours.}
network.POINT_RADIUS: {default: 1, type: float, above: 0, max: 100, doc: A vertex's first features come from the points within this radius (in metres).}
network.RADIUS: {default: 4, type: float, above: 0, max: 100, doc: Vertices within this distance (in metres) are connected by an edge.}
network.BOX_SIZES: {default: auto, type: float, above: 0, max: 1000, items: 0, words: [auto], baked: true, doc: "Each class's typical length, height and width. `auto` uses the paper's sizes for its three classes, and the median of the training boxes for any other class."}

TRAIN.momentum: {default: 0}
TRAIN.wd: {default: 0}
TRAIN.VOXEL: {default: 0.8, type: float, min: 0.02, max: 100, doc: Voxel size in metres. One random point of each voxel becomes a vertex.}
TRAIN.NEIGHBOURS: {default: 256, type: int, min: 0, doc: Maximum number of edges into a vertex; 0 keeps all.}
TRAIN.KEEP_EMPTY: {default: false, type: bool, doc: Also train on frames that hold none of the classes.}
TRAIN.ROTATION: {default: 22.5, type: float, min: 0, max: 360, doc: Standard deviation of the scene's random rotation in degrees.}
TRAIN.FLIP: {default: true, type: bool, doc: Random left-right flip of the scene with probability 0.5.}
TRAIN.SHIFT: {default: 3, type: float, min: 0, max: 100, doc: Standard deviation of each object's random translation along the ground (in metres).}
TRAIN.CLS_WEIGHT: {default: 0.1, type: float, min: 0, doc: Weight of the cross-entropy.}
TRAIN.LOC_WEIGHT: {default: 10, type: float, min: 0, doc: Weight of the Huber loss.}
TRAIN.L1: {default: 5.0e-7, type: float, min: 0, doc: Strength of the L1 regularisation of the weights.}

TEST.VOXEL: {default: 0.4, type: float, min: 0.02, max: 100, doc: Voxel size in metres. The point nearest each voxel's centroid becomes a vertex. Larger is faster.}
TEST.NMS: {default: 0.01, type: float, min: 0, max: 1, doc: 3D IoU threshold of NMS. Boxes of one class that overlap by more than this form a cluster.}
TEST.MERGE: {default: true, type: bool, doc: "Output the median box of each cluster instead of its highest-scoring box."}
TEST.RESCORE: {default: true, type: bool, doc: "Add the IoU-weighted scores of a cluster's other boxes to a box's score. Then multiply it by 1 + the fraction of its volume that the vertices span."}
