"""How results, sweeps, comparisons and validations show and save themselves.

This is the only module that imports from layers above its own, and it does so on use.
"""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar

from storbench.base.inputs import Input

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


class Displayed:
    view: ClassVar[str]  # its kind of file, and the module in storbench.views that shows it

    @property
    def is_empty(self) -> bool:
        """Whether it ended before there was anything to show."""
        return False

    def __str__(self) -> str:
        from storbench.views.display import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from storbench.views.display import as_html

        return as_html(self)

    def _save(self, path: str | os.PathLike[str], inputs: Collection[Input] = ()) -> None:
        from storbench.stored import save

        save(self, path, inputs)

    def _frame(self, *options: Any) -> "DataFrame":
        from storbench.views.display import as_frame

        return as_frame(self, *options)

    def _table(self, columns: dict[str, Any]) -> "DataFrame":
        from storbench.views.display import as_table

        return as_table(columns)

    def _csv(self, path: str | os.PathLike[str], *options: Any) -> None:
        from storbench.views.display import write_csv

        write_csv(self, path, *options)

    def _plot(self, *options: Any) -> "Axes":
        from storbench.views.display import plot

        return plot(self, *options)
