"""Other tools' commands, translated to workloads, and results translated to their output."""
