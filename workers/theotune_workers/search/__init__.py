"""The Ray job: Optuna chooses and prunes trials, Ray Tune runs them in packs."""
