"""Files and block devices: the workload, its safety, its preparation and its findings."""
