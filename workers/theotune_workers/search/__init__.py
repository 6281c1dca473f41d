"""The Ray job: Optuna chooses settings, rungs prune them, and Ray Tune runs them in packs."""
