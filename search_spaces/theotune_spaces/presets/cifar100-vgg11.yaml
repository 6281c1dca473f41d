# CIFAR-100 with VGG11: the paper's optimizers, all tuned alike on held-out data
name: cifar100-vgg11
extends: cifar10-vgg11
task: cifar100/vgg11
