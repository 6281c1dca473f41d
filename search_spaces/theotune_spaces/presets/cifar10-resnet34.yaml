# CIFAR-10 with ResNet34: the paper's optimizers, all tuned alike on held-out data
name: cifar10-resnet34
extends: cifar10-vgg11
task: cifar10/resnet34
