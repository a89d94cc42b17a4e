# Settings of every model that is trained by core/gluon_backend.py.
gpus: {doc: "GPU ids. The `TRAIN.BATCH_PARTS` micro-batches are divided among these GPUs. Empty means the CPU."}
network.FIXED_PARAMS: {default: [], type: names, doc: A parameter is frozen if its name contains one of these.}
TRAIN.lr: {doc: "Base learning rate, applied to the mean gradient of a batch."}
TRAIN.optimizer: {default: sgd, type: text, choices: [sgd, adam, adamw], doc: "The optimiser. `adamw` uses decoupled weight decay of `wd` times the learning rate. The others add `wd` times the weights to the gradient."}
TRAIN.momentum: {max: 0.9999, doc: "SGD's momentum, or Adam's β₁."}
TRAIN.wd: {doc: Weight decay. It is not applied to biases or batch norm parameters.}
TRAIN.keep_epochs: {default: 3}
TRAIN.BATCH_IMAGES: {default: 4, type: int, min: 1, max: 1024, doc: Number of samples in one micro-batch (one forward pass).}
TRAIN.BATCH_PARTS: {default: 1, type: int, min: 1, max: 1024, doc: "Number of micro-batches in one update. With fewer devices than this, gradient accumulation is used."}
TRAIN.AVERAGE: {default: 0, type: float, min: 0, max: 1, doc: "Decay of an exponential moving average (EMA) of the weights, which testing then uses; 0 is off. After n updates, the decay is at most (1 + n)/(10 + n)."}
