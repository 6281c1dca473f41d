# CIFAR-10 with a small CNN, practical on a CPU: the paper's grid against SGD, Adam and AdaBelief
name: cifar10-cnn
group: cifar-cnn
task: cifar10/cnn
optimizers:
  theopoula: # the paper's grid
    lr: [1, 0.5, 0.1, 0.05, 0.01]
    eps: [1, 0.1, 0.01]
    beta: 1e12
  sgd:
  adam:
  adabelief:
confirm: {seeds: 3}
