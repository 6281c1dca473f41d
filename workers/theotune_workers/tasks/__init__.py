"""What is trained: data, a model, a loss and a score. `workload.py` holds the contract."""
