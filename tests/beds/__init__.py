"""Test beds: real devices and servers whose behaviour is known, for tests and benchmarks.

Each is a context manager that removes all it made, and raises Unavailable where it can't be had.
"""

from beds.host import ROOT, Unavailable, disk_folder, find_program

__all__ = ["ROOT", "Unavailable", "disk_folder", "find_program"]
