"""Which experiments run, on how much of the cluster, and what happens when a job is lost."""
