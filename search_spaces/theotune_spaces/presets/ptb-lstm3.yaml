# Penn Treebank with the 3-layer AWD-LSTM as in the paper's Table 3: averaged TheoPouLa, NT-ASGD, AdaBelief
name: ptb-lstm3
extends: ptb-lstm2
task: ptb/lstm3
