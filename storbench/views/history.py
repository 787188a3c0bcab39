"""One figure across the baselines that the pytest plugin saved."""

import os
from typing import TYPE_CHECKING

from storbench.base.errors import Refused
from storbench.base.text import printable
from storbench.gates.baselines import history
from storbench.results.metrics import parse_metric

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_history(
    directory: str | os.PathLike[str],
    metric: str = "throughput",
    *,
    test: str = "",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a line for each test in a directory of baselines whose id contains `test`."""
    from storbench.views.plots import plot_points

    tests = history(directory, metric)
    chosen = {name: points for name, points in tests.items() if test in name}
    if not chosen:
        raise Refused(f"no test's id contains {test!r}; there are {printable(', '.join(tests))}")
    return plot_points(chosen, parse_metric(metric), ax)
