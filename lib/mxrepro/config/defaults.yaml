# Settings that every model has. `Setting` in schema.py explains the fields.
name: {default: run, type: name, doc: "The run's folder under `output_path`. A recipe's file name, less its ending, sets it."}
output_path: {default: ./output, type: text, doc: Where runs are kept.}
gpus: {default: '', type: int, min: 0, max: 1023, items: 0, joined: ',', doc: "GPU numbers. Their count is the number of pictures summed in an update, even on fewer GPUs or on the CPU. Empty means the CPU and one picture."}
seed: {default: 0, type: int, min: 0, max: 4294967295, doc: "Fixes starting weights, data order and augmentation."}
default.frequent: {default: 20, type: int, min: 1, doc: Updates between log lines.}

dataset.dataset: {default: PascalVOC, type: text, choices: [PascalVOC, coco], doc: "The data format. `coco` gives COCO's class names to `predict`; it has no reader."}
dataset.dataset_path: {default: ./data/VOCdevkit, type: text, doc: The data folder.}
dataset.image_set: {default: 2007_trainval, type: text, joined: +, doc: "Training sets, joined by `+`: `<year>_<list>`, a list's name, or the path of a `.txt` list."}
dataset.val_image_set: {default: '', type: text, doc: "A set to score after each epoch, keeping the best checkpoint. Empty means none."}
dataset.test_image_set: {default: 2007_test, type: text, doc: The set that `test` scores.}
dataset.classes: {default: [], type: names, baked: true, doc: "Class names, without the background. Empty means the format's public set."}
dataset.NUM_CLASSES: {default: 21, type: int, doc: "The classes and the background. It is counted for you; a value that disagrees is refused."}
dataset.exif: {default: auto, type: text, choices: [auto, upright, stored], doc: "Whether boxes were drawn on EXIF-rotated photos turned `upright` or as `stored`. `auto` tells from each annotation's size."}
dataset.ap_method: {default: auto, type: text, choices: [auto, 11point, area], doc: "`auto` is `area` for VOC years from 2010, else `11point`."}

TRAIN.lr: {default: 0, type: float, min: 0, doc: "Base rate, applied to the sum of an update's gradients."}
TRAIN.lr_mode: {default: step, type: text, choices: [step, cosine], doc: "`step` has a constant warm-up. `cosine` has a linear one, and falls to 0 at `end_epoch`. Both drop at `lr_step`."}
TRAIN.lr_step: {default: '', type: float, above: 0, items: 0, joined: ',', doc: "Epochs, possibly fractional, at which the rate drops."}
TRAIN.lr_factor: {default: 0.1, type: float, above: 0, max: 1, doc: Multiplier at each drop.}
TRAIN.warmup: {default: false, type: bool, doc: Start at `warmup_lr`.}
TRAIN.warmup_lr: {default: 0, type: float, min: 0, doc: Rate at the start of the warm-up.}
TRAIN.warmup_step: {default: 0, type: int, min: 0, doc: First update after the warm-up.}
TRAIN.momentum: {default: 0.9, type: float, min: 0, max: 1, doc: SGD momentum.}
TRAIN.wd: {default: 0.0005, type: float, min: 0, doc: Weight decay. Biases get none.}
TRAIN.begin_epoch: {default: 0, type: int, min: 0, doc: "With `RESUME`, the checkpoint to go on from; 0 means the newest."}
TRAIN.end_epoch: {default: 0, type: int, min: 0, doc: Epochs in the whole run.}
TRAIN.RESUME: {default: false, type: bool, doc: Go on from a checkpoint in the run's folder.}
TRAIN.model_prefix: {default: model, type: name, doc: Stem of the checkpoints' names.}
TRAIN.save_minutes: {default: 10, type: float, min: 0, doc: Minutes between saves within an epoch.}
TRAIN.SHUFFLE: {default: true, type: bool, doc: Reshuffle each epoch.}

TEST.test_epoch: {default: auto, type: int, min: 0, words: [auto, best, last], doc: "The checkpoint to test: an epoch, `best`, `last`, or `auto`, which is `best` if validation kept one."}
TEST.score_thresh: {default: 0.001, type: float, min: 0, max: 1, doc: Detections must score more than this.}
