"""Gates as JSON: a comparison's file, and the plugin's file of a pytest session."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, NamedTuple, Self, TypeAlias

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from storbench.base.forms import nan_if_null, null_if_unknown
from storbench.gates.change import Change
from storbench.gates.comparison import Comparison
from storbench.results.display import Displayed
from storbench.results.file import FORMAT, Format, SavedCheck, SavedResult
from storbench.results.limits import Check
from storbench.results.metrics import Metric, parse_metric
from storbench.results.result import Result
from storbench.results.verdict import Outcome

RunValues: TypeAlias = Annotated[tuple[Annotated[float, Meta(gt=0)], ...], Meta(min_length=1)]


class SavedChange(Struct, kw_only=True):
    verdict: Outcome
    old: float | None
    new: float | None
    change: float | None
    low: float | None
    high: float | None
    limit: float | UnsetType | None = UNSET  # the tolerance, in older releases' files
    detectable: float | None
    old_values: RunValues
    new_values: RunValues

    @classmethod
    def of(cls, change: Change) -> Self:
        return cls(
            verdict=change.verdict,
            old=null_if_unknown(change.old),
            new=null_if_unknown(change.new),
            change=null_if_unknown(change.change),
            low=null_if_unknown(change.low),
            high=null_if_unknown(change.high),
            limit=null_if_unknown(change.limit),
            detectable=null_if_unknown(change.detectable),
            old_values=change.old_values,
            new_values=change.new_values,
        )

    def restore(self, metric: Metric, tolerance: float) -> Change:
        if self.verdict == "invalid":
            raise ValueError(f"its change in {metric} has an unknown verdict")
        usual_limit = -tolerance if metric.more_is_better else tolerance
        return Change(
            metric,
            self.old_values,
            self.new_values,
            change=nan_if_null(self.change),
            low=nan_if_null(self.low),
            high=nan_if_null(self.high),
            limit=usual_limit if self.limit is UNSET else nan_if_null(self.limit),
            detectable=nan_if_null(self.detectable),
            verdict=self.verdict,
        )


class SavedOutcome(Struct, kw_only=True):
    """A comparison without its results."""

    verdict: Outcome
    tolerance: float
    paired: bool
    seed: int | None
    differences: tuple[str, ...]
    objections: tuple[str, ...]
    notes: tuple[str, ...]
    changes: dict[str, SavedChange]

    @classmethod
    def of(cls, comparison: Comparison) -> Self:
        return cls(
            verdict=comparison.verdict,
            tolerance=comparison.tolerance,
            paired=comparison.paired,
            seed=comparison.seed,
            differences=comparison.differences,
            objections=comparison.objections,
            notes=comparison.notes,
            changes={str(change.metric): SavedChange.of(change) for change in comparison},
        )

    def between(self, old: Result | None, new: Result) -> Comparison:
        if not (self.changes or self.objections):
            raise ValueError("its comparison has no metric")
        changes = (
            change.restore(parse_metric(name), self.tolerance)
            for name, change in self.changes.items()
        )
        return Comparison(
            changes=tuple(changes),
            old=old,
            new=new,
            tolerance=self.tolerance,
            paired=self.paired,
            seed=self.seed,
            differences=self.differences,
            objections=self.objections,
            notes=self.notes,
        )


class SavedComparison(SavedOutcome):
    format: Format
    old: SavedResult | None
    new: SavedResult

    @classmethod
    def of(cls, comparison: Comparison) -> Self:
        old = SavedResult.of(comparison.old) if comparison.old else None
        outcome = asdict(SavedOutcome.of(comparison))
        return cls(**outcome, format=FORMAT, old=old, new=SavedResult.of(comparison.new))

    def restore(self) -> Comparison:
        return self.between(self.old.restore() if self.old else None, self.new.restore())


class SavedFigure(Struct):
    value: float  # pooled
    runs: list[float]


class SavedGate(Struct):
    """One measurement of a test."""

    id: str
    verdict: str
    figures: dict[str, SavedFigure]
    limits: list[SavedCheck]
    comparison: SavedOutcome | None
    notes: tuple[str, ...]
    result: SavedResult | None
    outcome: str = ""  # pytest's, of the whole test; older releases' files lack it


class Gate(NamedTuple):
    id: str
    verdict: str
    limits: tuple[Check, ...]
    comparison: Comparison | None
    notes: tuple[str, ...]
    result: Result | None


@dataclass(frozen=True, repr=False)
class Gates(Displayed):
    """The gates of a pytest session, read from the plugin's JSON so that they can be shown."""

    view = "gates"

    tests: tuple[Gate, ...]
    written: datetime | None = None


class SavedGates(Struct):
    format: Format
    storbench: str  # its version
    tests: list[SavedGate]
    # It dates a session that measured nothing. Older releases' files lack it.
    written: Annotated[datetime, Meta(tz=True)] | None = None

    def restore(self) -> Gates:
        return Gates(tuple(map(_restored_gate, self.tests)), self.written)


def _restored_gate(saved: SavedGate) -> Gate:
    result = saved.result.restore() if saved.result else None
    details = result.details if result else {}
    limits = tuple(check.restore().with_promise(details) for check in saved.limits)
    comparison = saved.comparison.between(None, result) if saved.comparison and result else None
    return Gate(saved.id, saved.verdict, limits, comparison, saved.notes, result)
