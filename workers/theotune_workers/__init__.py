"""Everything that runs on the Ray cluster: search, training, tasks and optimizers."""
