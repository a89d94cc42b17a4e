# Settings that every model has. `Setting` in schema.py explains the fields.
symbol: {type: text, baked: true, doc: "The network architecture. It also selects the model."}
name: {default: run, type: name, doc: "The run's folder under `output_path`. By default it is the recipe's file name without the extension."}
output_path: {default: ./output, type: text, doc: Where runs are kept.}
gpus: {default: '', type: int, min: 0, max: 1023, items: 0, joined: ',', doc: "GPU ids. The total batch size is their count times `TRAIN.BATCH_IMAGES`, even if the machine has fewer GPUs or none. Empty means the CPU, which counts as one device."}
seed: {default: 0, type: int, min: 0, max: 4294967295, doc: "Fixes starting weights, data order and augmentation."}
precision: {default: float32, type: text, choices: [float32, bfloat16, float16, auto], doc: "The [number format](precision.md) of the convolutions: `bfloat16` is for a CPU, and `float16` for a GPU. `auto` takes `bfloat16` where the processor has instructions for it, and never `float16`."}
default.kvstore: {default: device, type: text, choices: [device, local, nccl, dist_sync], doc: "`dist_sync` sums gradients over [several workers](many-devices.md), and `--workers` sets it. All other values mean training in a single process."}
default.frequent: {default: 20, type: int, min: 1, doc: Number of updates (training iterations) between log lines.}
default.loader_threads: {default: auto, type: int, min: 1, max: 256, words: [auto], doc: "Threads that read and augment training samples, in each worker. `auto` is 2 on a CPU, and with GPUs [the cores to spare](gpu.md#keeping-the-gpus-busy)."}

dataset.dataset: {default: '', type: text, doc: The data format.}
dataset.dataset_path: {default: ./data, type: text, doc: The data folder.}
dataset.image_set: {default: train, type: text, joined: +, doc: "Training sets, joined by `+`: a set's name, or the path of a `.txt` list."}
dataset.val_image_set: {default: '', type: text, doc: "A set to score after each epoch, keeping the best checkpoint. Empty means none."}
dataset.test_image_set: {default: test, type: text, doc: The set that `test` scores.}
dataset.classes: {default: [], type: names, baked: true, doc: "Class names, without the background. Empty means the classes of the format's public data set, such as VOC's 20."}
dataset.NUM_CLASSES: {default: 21, type: int, doc: "Number of classes, including the background. It is computed for you, and a different value is refused."}

TRAIN.lr: {default: 0, type: float, min: 0, doc: "Base learning rate. It is applied to the sum of the gradients of a batch's images, or for FPN to their mean."}
TRAIN.lr_mode: {default: step, type: text, choices: [step, cosine], doc: "The learning rate schedule. `step` is constant, and `cosine` decays to 0 at `end_epoch`. Both are also multiplied by `lr_factor` at each `lr_step`."}
TRAIN.lr_step: {default: '', type: float, above: 0, items: 0, joined: ',', doc: "Epochs, possibly fractional, at which the learning rate drops."}
TRAIN.lr_factor: {default: 0.1, type: float, above: 0, max: 1, doc: The learning rate is multiplied by this at each `lr_step`.}
TRAIN.warmup: {default: false, type: bool, doc: Use a learning rate warm-up that starts at `warmup_lr`.}
TRAIN.warmup_lr: {default: 0, type: float, min: 0, doc: Learning rate at the start of the warm-up.}
TRAIN.warmup_step: {default: 0, type: int, min: 0, doc: Length of the warm-up in updates.}
TRAIN.warmup_power: {default: auto, type: float, min: 0, max: 16, words: [auto], doc: "Exponent of the warm-up curve: 1 is a linear warm-up, and 0 is a constant `warmup_lr`. `auto` is 0 for `step` and 1 for `cosine`."}
TRAIN.momentum: {default: 0.9, type: float, min: 0, max: 1, doc: SGD momentum.}
TRAIN.wd: {default: 0.0005, type: float, min: 0, doc: Weight decay. Biases get none.}
TRAIN.begin_epoch: {default: 0, type: int, min: 0, doc: "With `RESUME`, the epoch to resume from; 0 means the newest checkpoint."}
TRAIN.end_epoch: {default: 0, type: int, min: 0, doc: Epochs in the whole run.}
TRAIN.epoch_updates: {default: 0, type: int, min: 0, max: 1000000, doc: "Number of updates in an epoch, for an iteration-based schedule. With 0, an epoch is one pass over the data."}
TRAIN.keep_epochs: {default: 0, type: int, min: 0, doc: "How many of the last epochs' checkpoints are kept, besides the best and `TEST.test_epoch`; 0 keeps all."}
TRAIN.RESUME: {default: false, type: bool, doc: Resume from a checkpoint in the run's folder.}
TRAIN.allow_other_data: {default: false, type: bool, doc: "Resume although [the training images have changed](runs.md#stopping-and-resuming)."}
TRAIN.model_prefix: {default: model, type: name, doc: Prefix of the checkpoints' file names.}
TRAIN.save_minutes: {default: 10, type: float, min: 0, doc: Minutes between saves within an epoch.}
TRAIN.SHUFFLE: {default: true, type: bool, doc: Reshuffle each epoch.}

TEST.test_epoch: {default: auto, type: int, min: 0, words: [auto, best, last], doc: "The checkpoint to test: an epoch, `best`, `last`, or `auto`, which is `best` if validation kept one."}
TEST.allow_left_out: {default: false, type: bool, doc: "Score a test or validation set although [some of its files are left out](runs.md#which-images-are-scored)."}
TEST.allow_suspect_labels: {default: false, type: bool, doc: "Score a set although its ground truth looks wrong, for example inverted masks."}
TEST.allow_trained_images: {default: false, type: bool, doc: "Score a set although the model was trained on some of its images."}
