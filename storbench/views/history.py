"""One figure across the baselines that the pytest plugin saved."""

import os
from typing import TYPE_CHECKING

from storbench.errors import Refused
from storbench.gates.baselines import history
from storbench.gates.metrics import parse_metric
from storbench.views.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_history(
    folder: str | os.PathLike[str],
    metric: str = "throughput",
    *,
    test: str = "",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a line for each test in a folder of baselines whose id contains `test`."""
    from storbench.views.plots import plot_points

    tests = history(folder, metric)
    chosen = {name: points for name, points in tests.items() if test in name}
    if not chosen:
        raise Refused(f"no test's id contains {test!r}; there are {printable(', '.join(tests))}")
    return plot_points(chosen, parse_metric(metric), ax)
