# TheoPouLa and seven baselines on handwritten digits, 15 settings each; nothing to download
name: digits
task: digits
optimizers:
  theopoula: # the paper's grid
    lr: [1, 0.5, 0.1, 0.05, 0.01]
    eps: [1, 0.1, 0.01]
    beta: 1e12
  # An empty entry gets its default space: 15 settings, the paper's among them.
  sgd:
  adam:
  amsgrad:
  rmsprop:
  adabelief:
  adabound:
  adamp:
