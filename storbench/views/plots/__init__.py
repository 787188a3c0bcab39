"""Plots. Each draws on the axes given, or on a new figure's, and returns them.

Data is in seconds, bytes and operations, whatever unit the ticks show.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from storbench.base.errors import Refused, needing_plot_extra
from storbench.base.outputs import temporary_directory


@contextmanager
def _allowing_no_home() -> Iterator[None]:
    """matplotlib then keeps its cache in a temporary directory, and would warn of that."""
    with suppress(Refused):  # it may need none
        temporary_directory()
    log = logging.getLogger("matplotlib")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


with needing_plot_extra(), _allowing_no_home():
    from storbench.views.plots.result import plot_result as plot_result
    from storbench.views.plots.several import plot_comparison as plot_comparison
    from storbench.views.plots.several import plot_points as plot_points
    from storbench.views.plots.sweeps import plot_sweep as plot_sweep
