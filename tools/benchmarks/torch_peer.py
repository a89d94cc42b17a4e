"""The PyTorch peers: R-FCN's convolutions alone, and torchvision's FPN. `--peer` runs this file.

It reads lines of `train HEIGHT WIDTH` or `test HEIGHT WIDTH`, and answers each when it is done.
"""

import copy
import sys
from collections.abc import Callable

import torch
import torchvision
from torch import nn

_CLASS_MAPS = 21 * 49
_BOX_MAPS = 8 * 49


def _fold(block: nn.Module) -> None:
    """Fold each batch norm below `block` into the convolution before it."""
    children = list(block.named_children())
    for position, (name, child) in enumerate(children):
        if isinstance(child, nn.BatchNorm2d):
            conv_name, conv = children[position - 1]
            setattr(block, conv_name, nn.utils.fuse_conv_bn_eval(conv, child))
            setattr(block, name, nn.Identity())
        else:
            _fold(child)


class Convolutions(nn.Module):
    """The Caffe ResNet-101 at stride 16, frozen through stage 2, with the RPN and the head."""

    def __init__(self) -> None:
        super().__init__()
        resnet = torchvision.models.resnet101(replace_stride_with_dilation=[False, False, True])
        for unit in (resnet.layer2[0], resnet.layer3[0]):
            unit.conv1.stride = (2, 2)
            unit.conv2.stride = (1, 1)
        _fold(resnet.eval())
        frozen = nn.Sequential(resnet.conv1, resnet.relu, resnet.maxpool, resnet.layer1)
        self.conv4 = nn.Sequential(frozen.requires_grad_(False), resnet.layer2, resnet.layer3)
        self.rpn = nn.Sequential(
            nn.Conv2d(1024, 512, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(512, 54, 1)
        )
        self.head = nn.Sequential(
            resnet.layer4,
            nn.Conv2d(2048, 1024, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(1024, _CLASS_MAPS + _BOX_MAPS, 1),
        )
        for name, parameter in self.named_parameters():
            if name.endswith("conv3.weight"):
                parameter.data *= 0.1  # Or the residual sums of random weights would overflow.

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        conv4 = self.conv4(image)
        return [self.rpn(conv4), self.head(conv4)]


Job = Callable[[torch.Tensor], object]


def _rfcn_jobs(precision: str) -> dict[str, Job]:
    dtype = getattr(torch, precision)
    network = Convolutions().to(memory_format=torch.channels_last)
    # Weights that are stored in the type are faster to test with than autocast.
    test_network = copy.deepcopy(network).to(dtype)

    def loss(image: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            outputs = network(image)
        return torch.stack([output.float().mean() for output in outputs]).sum()

    return {"test": lambda image: test_network(image.to(dtype)), "train": _updating(network, loss)}


def _fpn_jobs() -> dict[str, Job]:
    """The network as it is fine-tuned: with frozen batch norm, and frozen through stage 2."""
    backbone = torchvision.models.detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet50", weights=None, trainable_layers=3
    )
    for name, buffer in backbone.named_buffers():
        if name.endswith("bn3.weight"):
            buffer *= 0.1  # Or the residual sums of random weights would overflow.
    # This is what `fasterrcnn_resnet50_fpn` builds, given ImageNet weights.
    network = torchvision.models.detection.FasterRCNN(backbone, 21, min_size=800, max_size=1280)
    network = network.to(memory_format=torch.channels_last)
    boxes = torch.tensor([[80.0, 80, 400, 480], [320, 240, 720, 720], [480, 80, 640, 320]])
    targets = [{"boxes": boxes, "labels": torch.tensor([3, 8, 15])}]

    def loss(image: torch.Tensor) -> torch.Tensor:
        return torch.stack(list(network.train()(list(image), targets).values())).sum()

    return {"test": lambda image: network.eval()(list(image)), "train": _updating(network, loss)}


def _updating(network: nn.Module, loss: Callable[[torch.Tensor], torch.Tensor]) -> Job:
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    sgd = torch.optim.SGD(trained, lr=1e-9, momentum=0.9, weight_decay=0.0005, fused=True)

    def update(image: torch.Tensor) -> None:
        loss(image).backward()
        sgd.step()
        sgd.zero_grad()

    return update


def main(network: str, precision: str) -> None:
    jobs = _fpn_jobs() if network == "fpn" else _rfcn_jobs(precision)
    for line in sys.stdin:
        job, height, width = line.split()
        image = torch.rand(1, 3, int(height), int(width))
        with torch.inference_mode(job == "test"):
            jobs[job](image.contiguous(memory_format=torch.channels_last))
        print("done", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
