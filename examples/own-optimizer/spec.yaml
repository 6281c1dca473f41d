name: signum
task: {name: digits, epochs: 12}
optimizers:
  signum:
    use: "signum:Signum"
    lr: [1e-2, 3e-3, 1e-3, 3e-4, 1e-4]
    momentum: [0.5, 0.9, 0.99]
  theopoula:
  adam:
