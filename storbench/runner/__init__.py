"""Running workloads through their drivers and the C engine."""
