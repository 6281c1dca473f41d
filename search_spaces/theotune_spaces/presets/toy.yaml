# The paper's Figure 1(a): default settings on a problem with a super-linear gradient
name: toy
task: toy
optimizers:
  theopoula: {lr: 0.01, eps: 0.1}
  # The baselines at torch's defaults.
  sgd: {lr: 1e-3, momentum: 0}
  adam: {lr: 1e-3}
  amsgrad: {lr: 1e-3}
  rmsprop: {lr: 1e-2}
search: {pruner: none} # the figure needs every curve whole
confirm: {top: 1, seeds: 3}
