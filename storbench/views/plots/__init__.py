"""Plots. Each draws on the axes given, or on a new figure's, and returns them.

Data is in seconds, bytes and operations, whatever unit the ticks show.
"""

from storbench.base.errors import needing_plot_extra

with needing_plot_extra():
    from storbench.views.plots.result import plot_result as plot_result
    from storbench.views.plots.several import plot_comparison as plot_comparison
    from storbench.views.plots.several import plot_points as plot_points
    from storbench.views.plots.sweeps import plot_sweep as plot_sweep
