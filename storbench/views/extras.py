"""Plots and frames need the `plot` extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from storbench.errors import Refused


class MissingExtra(Refused, ImportError):
    """An ImportError to Python, and a refusal to the command line."""


@contextmanager
def needing_plot_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"this needs {error.name}, of storbench's plot extra; run `pip install matplotlib "
            "pandas`, or `pip install '.[plot]'` in storbench's folder"
        ) from None
