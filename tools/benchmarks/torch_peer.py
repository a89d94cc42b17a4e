"""R-FCN's convolutions alone in PyTorch, as fast as it runs them. `--peer` runs this file.

It reads lines of `train HEIGHT WIDTH` or `test HEIGHT WIDTH`, and answers each when it is done.
"""

import copy
import sys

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


def main(precision: str) -> None:
    dtype = getattr(torch, precision)
    network = Convolutions().to(memory_format=torch.channels_last)
    # Weights that are stored in the type are faster to test with than autocast.
    test_network = copy.deepcopy(network).to(dtype)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    sgd = torch.optim.SGD(trained, lr=1e-9, momentum=0.9, weight_decay=0.0005, fused=True)
    for line in sys.stdin:
        job, height, width = line.split()
        image = torch.randn(1, 3, int(height), int(width))
        image = image.contiguous(memory_format=torch.channels_last)
        if job == "test":
            with torch.inference_mode():
                test_network(image.to(dtype))
        else:
            with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
                outputs = network(image)
            torch.stack([output.float().mean() for output in outputs]).sum().backward()
            sgd.step()
            sgd.zero_grad()
        print("done", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
