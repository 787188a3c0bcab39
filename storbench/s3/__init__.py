"""S3 stores: the workloads, their data, their clean-up and their findings."""
