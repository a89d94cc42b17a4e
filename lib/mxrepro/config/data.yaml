# Settings of every data format, beside those in defaults.yaml.
dataset.label_path: {default: '', type: text, doc: "The folder, COCO file or zip of the ground truth. If it is empty, all of `dataset_path` is searched. Setting another `dataset_path` resets it to empty."}
