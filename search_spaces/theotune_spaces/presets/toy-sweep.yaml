# The paper's Figure 1(b): the toy problem over a sweep of step sizes
name: toy-sweep
extends: toy
optimizers:
  theopoula: {lr: &rates [1, 0.1, 0.01, 0.001], eps: 0.1}
  sgd: {lr: *rates, momentum: 0}
  adam: {lr: *rates}
  amsgrad: {lr: *rates}
  rmsprop: {lr: *rates}
