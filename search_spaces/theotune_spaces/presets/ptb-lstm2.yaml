# Penn Treebank with the 2-layer AWD-LSTM as in the paper's Table 3: averaged TheoPouLa, NT-ASGD, AdaBelief
name: ptb-lstm2
extends: ptb-lstm1
task: ptb/lstm2
optimizers:
  theopoula: {lr: 30, eps: 100, beta: 1e10, averaging: patience}
  asgd: {lr: 30}
  adabelief:
    lr: 1e-2
    eps: 1e-12
    schedule: plateau
    decay_factor: [0.1, 0.5]
    patience: [5, 10, 20]
