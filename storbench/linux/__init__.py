"""What Linux tells of mounts, devices, counters, cgroups and locks. Each format is parsed here."""
