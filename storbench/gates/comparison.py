"""The outcome of a regression gate, and how it reads."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Self

from storbench.errors import GateWarning
from storbench.gates.change import Change, Verdict
from storbench.gates.limits import referee
from storbench.gates.metrics import parse_metric
from storbench.views.text import aligned, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

    from storbench.results.result import Result

HEADINGS = ("metric", "old", "new", "change", "interval", "detectable", "verdict")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison:
    """New runs against old ones. `comparison["p99"]` is the Change of one metric."""

    changes: tuple[Change, ...]  # empty if there are objections
    tolerance: float
    paired: bool
    new: "Result"  # with each run in `runs`
    old: "Result | None" = None  # a baseline keeps only figures
    seed: int | None = None  # of the order within the pairs
    differences: tuple[str, ...] = ()  # of workload or environment
    objections: tuple[str, ...] = ()  # why a run can't be believed; any fails the gate
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        verdicts = {change.verdict for change in self.changes}
        if self.objections or "fail" in verdicts:
            return "fail"
        return "pass" if verdicts == {"pass"} else "inconclusive"

    def require(self, strict: bool = False) -> Self:
        """Raise AssertionError on a fail. Inconclusive warns, or fails if `strict`."""
        __tracebackhide__ = True
        if not referee.get().enforces:
            return self
        if self.verdict == "fail" or (strict and self.verdict == "inconclusive"):
            raise AssertionError(str(self))
        if self.verdict == "inconclusive":
            warnings.warn(str(self), GateWarning, stacklevel=2)
        return self

    def __bool__(self) -> NoReturn:
        raise TypeError("a comparison has three verdicts; call .require(), or read .verdict")

    def __iter__(self) -> Iterator[Change]:
        return iter(self.changes)

    def __getitem__(self, name: str) -> Change:
        changes = {change.metric: change for change in self.changes}
        metric = parse_metric(name)
        if (change := changes.get(metric, changes.get(metric.plain))) is None:
            raise KeyError(f"{name} was not compared; give it in metrics")
        return change

    def __repr__(self) -> str:
        changes = "".join(f", {change.metric} {change.change:+z.1%}" for change in self.changes)
        return f"<Comparison {self.verdict}{changes}>"

    def __str__(self) -> str:
        table = aligned([HEADINGS, *self.rows()], right=range(1, 6)) if self.changes else []
        lines = [*table, *self.remarks()]
        return "\n  ".join(map(printable, [f"{self.verdict}: {self.headline()}", *lines]))

    def _repr_html_(self) -> str:
        from storbench.views.html import notebook_html

        return notebook_html(self)

    def to_frame(self) -> "DataFrame":
        """A row a metric: its verdict, its old and new figures, and the change's interval."""
        from storbench.views.frames import comparison_records, frame

        return frame(comparison_records(self))

    def plot(self, metric: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw each change with its interval or, given a `metric`, its value in every run."""
        from storbench.views.plots import plot_comparison

        return plot_comparison(self, metric, ax)

    def headline(self) -> str:
        """The verdict's reason, and what it rests on."""
        if self.objections:
            return "a run can't be believed, so nothing was compared"
        deciding = [change for change in self.changes if change.verdict == self.verdict]
        names = ", ".join(str(change.metric) for change in deciding)
        tolerance = f"{self.tolerance * 100:g}%"
        widest = max(abs(change.limit) for change in deciding)
        if not math.isclose(widest, self.tolerance):
            tolerance += f" ({widest * 100:g}% for a tail)"
        claim = {
            "pass": f"nothing is more than {tolerance} worse",
            "fail": f"more than {tolerance} worse in {names}",
            "inconclusive": f"can't tell whether it is more than {tolerance} worse in {names}",
        }[self.verdict]
        old, new = len(self.changes[0].old_values), len(self.changes[0].new_values)
        basis = f"{new} pairs" if self.paired else f"{old} old and {new} new runs, not paired"
        return f"{claim} ({basis})"

    def rows(self) -> list[tuple[str, ...]]:
        """The cells under HEADINGS, as text."""
        return [cells(change) for change in self.changes]

    def remarks(self) -> list[str]:
        """What belongs under the table."""
        return [*self.objections, *(f"differs: {d}" for d in self.differences), *self.notes]

    def to_json(self) -> dict[str, Any]:
        plain = ("verdict", "tolerance", "paired", "seed", "differences", "objections", "notes")
        return {
            **{name: getattr(self, name) for name in plain},
            "changes": {str(change.metric): _change_to_json(change) for change in self.changes},
        }


def cells(change: Change) -> tuple[str, ...]:
    known = not math.isnan(change.detectable)
    return (
        str(change.metric),
        change.metric.unit.format(change.old),
        change.metric.unit.format(change.new),
        f"{change.change:+z.1%}",
        f"{change.low:+z.1%} to {change.high:+z.1%}" if known else "-",
        f"{change.detectable:.1%}" if known else "-",
        change.verdict,
    )


def _change_to_json(change: Change) -> Mapping[str, Any]:
    numbers = {n: getattr(change, n) for n in ("old", "new", "change", "low", "high", "detectable")}
    return {
        "verdict": change.verdict,
        **{name: number if math.isfinite(number) else None for name, number in numbers.items()},
        "old_values": change.old_values,
        "new_values": change.new_values,
    }
