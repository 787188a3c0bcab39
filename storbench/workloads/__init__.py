"""What to run. A workload holds only options, and making one touches nothing."""
