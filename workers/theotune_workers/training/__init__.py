"""Trains packs of trials. `pack.py` holds the one training loop."""
