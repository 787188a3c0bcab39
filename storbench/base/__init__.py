"""Errors, units, options, users' files, signals and progress: what every layer uses."""
