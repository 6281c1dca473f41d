# CIFAR-10 with VGG11: the paper's optimizers, all tuned alike on held-out data
name: cifar10-vgg11
group: cifar
task: cifar10/vgg11
optimizers:
  theopoula: # the paper's grid
    lr: [1, 0.5, 0.1, 0.05, 0.01]
    eps: [1, 0.1, 0.01]
    beta: 1e12
  no-boost: # Table 4's ablation. With no ε to tune, its 15 settings all go to λ.
    use: theopoula
    lr: [10, 5, 3, 2, 1, 0.5, 0.3, 0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.003]
    eps: inf
    beta: 1e12
  # An empty entry gets its default space: 15 settings, the paper's among them.
  sgd:
  adam:
  amsgrad:
  rmsprop:
  adabelief:
  adabound:
  adamp:
confirm: {seeds: 3}
