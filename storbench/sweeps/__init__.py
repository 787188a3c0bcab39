"""Sweeps over options, and the search for the highest rate within a limit."""
