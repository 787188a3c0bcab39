"""Limits, comparisons and baselines: what passes or fails a result."""
