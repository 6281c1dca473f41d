# CIFAR-10 with DenseNet121: the paper's optimizers, all tuned alike on held-out data
name: cifar10-densenet121
extends: cifar10-vgg11
task: cifar10/densenet121
