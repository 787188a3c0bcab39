"""sanitized.py DIRECTORY SCRIPT [ARGUMENTS]: run a script on the copy of storbench in DIRECTORY."""

import atexit
import ctypes
import gc
import os
import runpy
import sys


@atexit.register
def check_leaks() -> None:
    """While Python still holds its objects, so that they are not taken for leaks."""
    gc.collect()
    getattr(ctypes.CDLL(None), "__lsan_do_recoverable_leak_check", lambda: 0)()


del os.environ["LD_PRELOAD"], os.environ["PYTHONMALLOC"]
sys.path[0], sys.argv = sys.argv[1], sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
