# CIFAR-10 with VGG11 as in the paper's Tables 2 and 4: selected on the test set, baselines untuned
name: cifar10-vgg11-paper
group: cifar-paper
task: {name: cifar10/vgg11, protocol: paper}
optimizers:
  theopoula:
    lr: [1, 0.5, 0.1, 0.05, 0.01]
    eps: [1, 0.1, 0.01]
    beta: 1e12
  no-boost: {use: theopoula, lr: 0.1, eps: inf, beta: 1e12}
  # Under this protocol an empty baseline stays at its reference setting, which is the paper's.
  sgd:
  adam:
  amsgrad:
  rmsprop:
  adabelief:
  adabound:
  adamp:
search: {pruner: none} # the paper trains every setting to the end
confirm: {seeds: 3}
