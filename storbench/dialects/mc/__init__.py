"""MinIO's `mc cp`: its aliases and arguments as transfers."""
