include: [gluon]
dataset.dataset: {default: saliency, choices: [saliency]}
network.WIDTH: {default: 8, type: int, min: 1, baked: true, doc: Hidden channels.}
