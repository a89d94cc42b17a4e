# Settings of every model that is trained by core/gluon_backend.py.
gpus: {doc: "GPU numbers, which share an update's `TRAIN.BATCH_PARTS`. Empty means the CPU."}
network.FIXED_PARAMS: {default: [], type: names, doc: A parameter is frozen if its name contains one of these.}
TRAIN.lr: {doc: "Base learning rate, applied to the mean of an update's gradients."}
TRAIN.optimizer: {default: sgd, type: text, choices: [sgd, adam, adamw], doc: "The update rule. `adamw` shrinks the weights by `wd` times the learning rate, where the others add `wd` times the weights to the gradient."}
TRAIN.momentum: {max: 0.9999, doc: "SGD's momentum, or Adam's β₁."}
TRAIN.wd: {doc: Weight decay. Only kernels get it.}
TRAIN.keep_epochs: {default: 3}
TRAIN.BATCH_IMAGES: {default: 4, type: int, min: 1, max: 1024, doc: Samples that pass through the network together.}
TRAIN.BATCH_PARTS: {default: 1, type: int, min: 1, max: 1024, doc: "Such passes in an update. With fewer devices, they take turns."}
TRAIN.AVERAGE: {default: 0, type: float, min: 0, max: 1, doc: "Decay of a moving average of the weights, which testing then uses; 0 is off. After n updates it is at most (1 + n)/(10 + n)."}
