# CIFAR-10 with ResNet34 as in the paper's Tables 2 and 4: selected on the test set, baselines untuned
name: cifar10-resnet34-paper
extends: cifar10-vgg11-paper
task: cifar10/resnet34
