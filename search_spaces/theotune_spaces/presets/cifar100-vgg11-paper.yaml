# CIFAR-100 with VGG11 as in the paper's Tables 2 and 4: selected on the test set, baselines untuned
name: cifar100-vgg11-paper
extends: cifar10-vgg11-paper
task: cifar100/vgg11
