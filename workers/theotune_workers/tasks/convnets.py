"""The networks for 32×32 images."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def cnn(classes: int) -> nn.Module:
    """A network small enough for a whole search on a CPU.

    There the passes over activations cost as much as the convolutions, so the first layer strides and
    every layer pools before its batch norm.
    """
    convolutions = [nn.Conv2d(3, 32, 4, stride=2, padding=1, bias=False), _conv3(32, 32), _conv3(32, 64)]
    layers: list[nn.Module] = []
    for convolution in convolutions:
        layers += [convolution, nn.MaxPool2d(2), *_activation(convolution.out_channels)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 2 * 2, classes))


def vgg11(classes: int) -> nn.Module:
    """Simonyan and Zisserman's configuration A (2015), with batch norm and a head of width 512."""
    layers: list[nn.Module] = []
    channels = 3
    for stage in ([64], [128], [256, 256], [512, 512], [512, 512]):
        for width in stage:
            convolution = nn.Conv2d(channels, width, 3, padding=1)
            nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
            assert convolution.bias is not None
            nn.init.zeros_(convolution.bias)
            layers += [convolution, *_activation(width)]
            channels = width
        layers.append(nn.MaxPool2d(2))
    layers.append(nn.Flatten())
    for _ in range(2):
        layers += [nn.Dropout(0.5), nn.Linear(channels, channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(channels, classes))


def resnet34(classes: int) -> nn.Module:
    """He et al. (2016), with a 3×3 stem that does not shrink the image."""
    channels = 64
    layers = [_conv3(3, channels), *_activation(channels)]
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for _ in range(blocks):
            layers.append(_Residual(channels, width))
            channels = width
    return nn.Sequential(*layers, *_pooled_head(channels, classes))


def densenet121(classes: int) -> nn.Module:
    """Huang et al. (2017), with a 3×3 stem that does not shrink the image."""
    channels = 64
    layers: list[nn.Module] = [_conv3(3, channels)]
    for block, depth in enumerate((6, 12, 24, 16)):
        if block:
            layers += [*_activation(channels), _conv1(channels, channels // 2), nn.AvgPool2d(2)]
            channels //= 2
        for _ in range(depth):
            layers.append(_Dense(channels))
            channels += _Dense.GROWTH
    return nn.Sequential(*layers, *_activation(channels), *_pooled_head(channels, classes))


CONVNETS: dict[str, Callable[[int], nn.Module]] = {
    build.__name__: build for build in (cnn, vgg11, resnet34, densenet121)
}


class _Residual(nn.Module):
    """A basic block. One that widens also halves the image."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        widens = width != channels
        self.branch = nn.Sequential(
            _conv3(channels, width, stride=2 if widens else 1),
            *_activation(width),
            _conv3(width, width),
            nn.BatchNorm2d(width),
        )
        projection = [_conv1(channels, width, stride=2), nn.BatchNorm2d(width)] if widens else []
        self.shortcut = nn.Sequential(*projection)

    def forward(self, images: Tensor) -> Tensor:
        return (self.branch(images) + self.shortcut(images)).relu_()


class _Dense(nn.Module):
    GROWTH = 32
    BOTTLENECK = 128

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *_activation(channels),
            _conv1(channels, self.BOTTLENECK),
            *_activation(self.BOTTLENECK),
            _conv3(self.BOTTLENECK, self.GROWTH),
        )

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([images, self.branch(images)], 1)


def _conv3(channels: int, width: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)


def _conv1(channels: int, width: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels, width, 1, stride, bias=False)


def _activation(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


def _pooled_head(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]
