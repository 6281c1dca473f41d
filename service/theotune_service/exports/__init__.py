"""Leaderboards and trials as tables in CSV, Markdown and LaTeX."""
