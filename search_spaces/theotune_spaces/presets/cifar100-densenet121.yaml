# CIFAR-100 with DenseNet121: the paper's optimizers, all tuned alike on held-out data
name: cifar100-densenet121
extends: cifar10-vgg11
task: cifar100/densenet121
