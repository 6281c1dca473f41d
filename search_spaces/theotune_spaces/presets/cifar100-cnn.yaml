# CIFAR-100 with a small CNN, practical on a CPU: the paper's grid against SGD, Adam and AdaBelief
name: cifar100-cnn
extends: cifar10-cnn
task: cifar100/cnn
