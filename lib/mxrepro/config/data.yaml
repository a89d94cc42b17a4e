# Settings of every data format, beside those in defaults.yaml.
dataset.label_path: {default: '', type: text, doc: "The folder, COCO file or zip of the ground truth, if it is not just anywhere in `dataset_path`. Setting another `dataset_path` empties it."}
