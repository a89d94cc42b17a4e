# Settings of every detector of upright boxes.
dataset.dataset: {default: PascalVOC, choices: [PascalVOC, coco, darknet, labelme]}
dataset.dataset_path: {default: ./data/VOCdevkit}
dataset.image_set: {default: 2007_trainval, doc: "Training sets, joined by `+`: VOC's `<year>_<list>`, the name of a list, folder or COCO file, or the path of a `.txt` list."}
dataset.test_image_set: {default: 2007_test}
dataset.exif: {default: auto, type: text, choices: [auto, upright, stored], doc: "For images with an EXIF rotation: whether the boxes were drawn on the `upright` image or on the image as `stored`. `auto` decides from each annotation's image size and boxes."}
dataset.ap_method: {default: auto, type: text, choices: [auto, 11point, area], doc: "`auto` is `area` for VOC years from 2010, else `11point`."}
TEST.score_thresh: {default: 0.001, type: float, min: 0, max: 1, doc: Only detections with a score above this are kept.}
TRAIN.REPEAT_THRESH: {default: 0, type: float, min: 0, max: 1, doc: "Threshold t of repeat factor sampling. If a class is in a fraction f < t of the images, its images are repeated √(t / f) times in an epoch. 0 is off."}
TRAIN.FIT_THRESHOLD: {default: false, type: bool, doc: "After training, choose [the default threshold](commands.md#predictions) of `predict`. Otherwise the threshold is 0.5."}
