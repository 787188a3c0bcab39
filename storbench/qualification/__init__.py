"""From "is this storage what we pay for?" to a verdict, by running suites of workloads."""
