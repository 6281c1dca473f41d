name: spirals
task: {name: "spirals:task", epochs: 12, batch_size: 64, schedule: cosine}
optimizers:
  theopoula:
  sgd:
  adam:
