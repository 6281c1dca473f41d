# CIFAR-10 with DenseNet121 as in the paper's Tables 2 and 4: selected on the test set, baselines untuned
name: cifar10-densenet121-paper
extends: cifar10-vgg11-paper
task: cifar10/densenet121
