"""Posteriors: summaries, checks, prediction and files."""
