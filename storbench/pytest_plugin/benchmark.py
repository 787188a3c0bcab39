"""The object behind the `storage_benchmark` fixture."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytest

from storbench.errors import GateWarning, Interrupted, Refused, RunFailed
from storbench.gates import baselines
from storbench.gates.compare import DEFAULT_PAIRS, DEFAULT_TOLERANCE, Names, Side, compare
from storbench.gates.comparison import Comparison
from storbench.gates.expected import check_metrics
from storbench.gates.limits import Check, Referee
from storbench.plan import Work, map_work
from storbench.pytest_plugin import settings
from storbench.pytest_plugin.record import Record
from storbench.pytest_plugin.session import is_parallel, refuse_if_parallel
from storbench.pytest_plugin.smoke import shortened
from storbench.results.result import Result
from storbench.runner import run

_PARALLEL = "Measured while xdist ran other tests, which may have slowed it."


class StorageBenchmark(Referee):
    def __init__(self, item: pytest.Item) -> None:
        refuse_if_parallel(item.config)  # a fixture asked for by name escapes the session's check
        self._item = item
        self._option = partial(settings.value, item.config)
        self._records: list[Record] = []
        self._handed_over = 0
        self._doubts: list[str] = []
        self.breaches: list[str] = []  # against the baseline
        self.enforces = not self._option("smoke")

    def __repr__(self) -> str:
        return "<storage_benchmark>"

    def __call__(self, work: Work, *, name: str | None = None, repeat: int | None = None) -> Result:
        """Run a workload, a dict of them or a plan, and record it.

        `name` tells several runs of one test apart; by default they are numbered.
        """
        __tracebackhide__ = True
        chosen = self._chosen(repeat=repeat)
        record = self._new_record(name)
        kept = self._option("save") or self._option("compare")
        entry = self._entry(record, work) if self._option("compare") else None
        repeat = _enough(chosen) if kept else chosen.get("repeat", 1) if self.enforces else 1
        with _recording_failure(record):
            check_metrics(chosen.get("metrics", ()), work)
            result = run(
                self._adapted(work, chosen), repeat=repeat, cluster=self._option("cluster")
            )
        record.measured(result)
        if kept:
            self._keep(record, work, result, entry, chosen)
        return result

    def compare(
        self,
        old: Side,
        new: Side,
        *,
        name: str | None = None,
        metrics: Names = None,
        tolerance: float | str | None = None,
        repeat: int | None = None,
        strict: bool | None = None,
    ) -> Comparison:
        """As `sb.compare(old, new).require()`, with this test's settings, and recorded."""
        __tracebackhide__ = True
        chosen = self._chosen(metrics=metrics, tolerance=tolerance, repeat=repeat, strict=strict)
        record = self._new_record(name)
        pairs = _enough(chosen) if self.enforces else 2
        with _recording_failure(record):
            comparison = compare(
                self._side(old, chosen),
                self._side(new, chosen),
                metrics=map(str, chosen.get("metrics", ())),
                tolerance=chosen.get("tolerance", DEFAULT_TOLERANCE),
                repeat=repeat if isinstance(old, Result) else pairs,
                accept=chosen.get("accept", ()),
                cluster=self._option("cluster"),
            )
        record.measured(comparison.new, chosen.get("accept", ()))
        record.comparison = comparison
        return comparison.require(chosen.get("strict", False))

    def saw(self, result: Result, checks: Sequence[Check], believed: bool) -> None:
        owners = [record for record in self._records if record.holds(result)]
        for record in (owners or self._records)[-1:]:
            record.checked(result, checks, believed)

    def settle(self) -> None:
        """Fail or warn for what the baseline showed."""
        __tracebackhide__ = True
        if self.breaches:
            pytest.fail("\n".join(self.breaches), pytrace=False)
        file, line, _ = self._item.reportinfo()
        for doubt in self._doubts:
            warnings.warn_explicit(doubt, GateWarning, str(file), (line or 0) + 1)

    def forget(self) -> None:
        """What was reported with the test is not reported again with its teardown."""
        self.breaches, self._doubts = [], []

    def hand_over(self) -> list[dict[str, Any]]:
        """The records that are new since the last call, as plain data."""
        fresh, self._handed_over = self._records[self._handed_over :], len(self._records)
        if not self._option("no_properties"):
            self._item.user_properties += [pair for r in fresh for pair in r.properties()]
        return [record.to_json(whole=bool(self._option("json"))) for record in fresh]

    def _chosen(self, **arguments: object) -> dict[str, Any]:
        return {**settings.for_test(self._item), **settings.parsed(arguments)}

    def _new_record(self, name: str | None) -> Record:
        unnamed = sum(not record.named for record in self._records)
        label = str(name) if name else str(unnamed + 1) if unnamed else ""
        if any(record.label == label for record in self._records):
            raise Refused(f"two runs of this test are named {label!r}; give each its own name")
        record = Record(self._item.nodeid, label, named=bool(name), smoke=not self.enforces)
        record.notes += [_PARALLEL] * is_parallel(self._item.config)
        self._records.append(record)
        return record

    def _adapted(self, work: Work, chosen: dict[str, Any]) -> Work:
        if codes := chosen.get("accept"):
            work = map_work(work, lambda job: job.replace(accept=(*job.accept, *codes)))
        return work if self.enforces else map_work(work, shortened)

    def _side(self, side: Side, chosen: dict[str, Any]) -> Side:
        return side if isinstance(side, Result) or callable(side) else self._adapted(side, chosen)

    def _entry(self, record: Record, work: Work) -> baselines.Entry | None:
        """Without one, the test fails at once, unless its run is wanted for saving."""
        __tracebackhide__ = True
        entry = settings.baseline(self._item.config).get(record.id)
        record.looked_up = True
        try:
            if entry is None:
                there = settings.baseline_file(self._item.config, self._option("compare")).exists()
                raise Refused(f"it does not hold {record.id}" if there else "there is no such file")
            baselines.check_match(entry, work)
            return entry
        except Refused as error:
            self._unusable(record, error)
        if not self._option("save"):
            self.settle()
        return None

    def _unusable(self, record: Record, cause: Refused) -> None:
        name = self._option("compare")
        file = settings.baseline_file(self._item.config, name)
        record.fault = f"can't compare with {file}: {cause}; save it with --storbench-save={name}"
        self.breaches.append(record.fault)

    def _keep(
        self,
        record: Record,
        work: Work,
        result: Result,
        entry: baselines.Entry | None,
        chosen: dict[str, Any],
    ) -> None:
        if record.objections:
            heading = "this result can neither be a baseline nor pass against one:"
            remedy = ["To accept a finding here, name it in the workload or the marker."]
            lines = [heading, *record.objections, *remedy * bool(result.invalidating())]
            self.breaches.append("\n  ".join(lines))
            return
        fresh = baselines.Entry.of(work, result, chosen.get("metrics", ()))
        regressed = entry is not None and self._judge(record, entry, work, result, chosen)
        # A loss must not become the standard just because the job ran twice.
        if self._option("save") and not (
            regressed and self._option("save") == self._option("compare")
        ):
            record.entry = fresh

    def _judge(
        self,
        record: Record,
        entry: baselines.Entry,
        work: Work,
        result: Result,
        chosen: dict[str, Any],
    ) -> bool:
        """Whether the run may be worse than the baseline."""
        metrics, tolerance = chosen.get("metrics", ()), chosen.get("tolerance", DEFAULT_TOLERANCE)
        try:
            record.comparison = baselines.compare_with(entry, work, result, metrics, tolerance)
        except Refused as error:
            self._unusable(record, error)
            return False
        verdict = record.comparison.verdict
        if verdict != "pass":
            outlet = self.breaches if verdict == "fail" or chosen.get("strict") else self._doubts
            outlet.append(f"against the baseline {self._option('compare')}, {record.comparison}")
        return verdict != "pass"


def _enough(chosen: dict[str, Any]) -> int:
    """One run says nothing of the noise."""
    repeat: int = chosen.get("repeat", 1)
    return repeat if repeat > 1 else DEFAULT_PAIRS


@contextmanager
def _recording_failure(record: Record) -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except (Refused, RunFailed, Interrupted) as error:
        record.fault = str(error)
        record.result = getattr(error, "result", None)
        raise
