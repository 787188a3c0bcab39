"""A sweep as JSON: a result file's keys for each run, beside the options that it ran with."""

from typing import Any, Self

from msgspec import UNSET, Struct, UnsetType

from storbench.results.file import FORMAT, Format, SavedResult
from storbench.results.measurement import Status
from storbench.results.metadata import check_workload
from storbench.sweeps.search import LimitSearch
from storbench.sweeps.sweep import Point, Sweep, parse_limits


class SavedPoint(Struct):
    options: dict[str, Any]
    result: SavedResult


class SavedSweep(Struct, kw_only=True):
    format: Format
    swept: tuple[str, ...]
    workload: dict[str, Any]
    status: Status
    reason: str
    limits: tuple[str, ...] | UnsetType = UNSET  # of a search
    rate: float | UnsetType | None = UNSET  # a search's answer
    points: list[SavedPoint]

    @classmethod
    def of(cls, sweep: Sweep) -> Self:
        saved = cls(
            format=FORMAT,
            swept=sweep.swept,
            workload=dict(sweep.workload),
            status=sweep.status,
            reason=sweep.reason,
            points=[SavedPoint(dict(p.options), SavedResult.of(p.result)) for p in sweep.points],
        )
        if isinstance(sweep, LimitSearch):
            saved.limits, saved.rate = sweep.limits, sweep.rate
        return saved

    def restore(self) -> Sweep:
        check_workload(self.workload, "workload")
        if not self.swept or (self.limits is not UNSET and "rate" not in self.swept):
            raise ValueError("it does not name the options that were swept")
        points = []
        for place, point in enumerate(self.points):
            check_workload(point.options, f"points.{place}.options")
            options = {name: point.options[name] for name in self.swept}
            points.append(Point(options, point.result.restore()))
        sweep = Sweep(
            swept=self.swept,
            points=tuple(points),
            workload=self.workload,
            status=self.status,
            reason=self.reason,
        )
        if self.limits is UNSET:
            return sweep
        return LimitSearch(**vars(sweep), limits=tuple(r.text for r in parse_limits(self.limits)))
