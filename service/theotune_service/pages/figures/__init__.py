"""Figures. `catalogue` lists them; the other modules import matplotlib, and load on first use."""
