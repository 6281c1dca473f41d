# Penn Treebank with the 1-layer AWD-LSTM as in the paper's Table 3: averaged TheoPouLa, NT-ASGD, AdaBelief
name: ptb-lstm1
group: ptb
task: ptb/lstm1
optimizers:
  theopoula: {lr: 10, eps: 100, beta: 1e10, averaging: patience}
  asgd: {lr: 10}
  adabelief:
    lr: 1e-3
    eps: 1e-16
    schedule: plateau
    decay_factor: [0.1, 0.5]
    patience: [5, 10, 20]
search: {pruner: none} # the decays that are searched differ only late in a run
confirm: {top: 1, seeds: 3}
