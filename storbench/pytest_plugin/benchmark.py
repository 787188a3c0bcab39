"""The object behind the `storage_benchmark` fixture."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pytest

from storbench.base.errors import GateWarning, Interrupted, Refused, RunFailed
from storbench.base.forms import to_plain
from storbench.block.driver import SMOKE_SIZE
from storbench.gates import baselines
from storbench.gates.compare import (
    DEFAULT_PAIRS,
    DEFAULT_TOLERANCE,
    Names,
    Side,
    compare,
    values_of,
)
from storbench.gates.comparison import Comparison, client_bound_jobs
from storbench.pytest_plugin import settings
from storbench.pytest_plugin.record import GateRecord
from storbench.pytest_plugin.settings import is_parallel, refuse_if_parallel
from storbench.qualification.run import Suites
from storbench.qualifying import qualify
from storbench.results.metrics import Metric
from storbench.results.result import Result
from storbench.results.verdict import Referee, Verdict
from storbench.runner.driver import check_metrics, driver_for
from storbench.runner.run import run
from storbench.s3.access import is_store
from storbench.workloads.plan import Work, map_work
from storbench.workloads.workload import Workload

SMOKE_SECONDS = 0.5
_PARALLEL = "Measured while xdist ran other tests, which may have slowed it."
_UNSAVED = "Not saved in the baseline, since the test did not pass."
_CLIENT_BOUND = "Saved, but client-bound: no later run can pass against it unless that is accepted."


@dataclass
class _Kept:
    """A valid run that is to be saved in a baseline, or compared with one."""

    record: GateRecord
    work: Work
    result: Result
    entry: baselines.BaselineEntry | None  # to compare with
    metrics: Sequence[Metric]
    tolerance: float
    strict: bool


class StorageBenchmark(Referee):
    def __init__(self, item: pytest.Item) -> None:
        refuse_if_parallel(item.config)  # a fixture asked for by name escapes the session's check
        self._item = item
        self._option = partial(settings.value, item.config)
        self._records: list[GateRecord] = []
        self._kept: list[_Kept] = []
        self._invalid: list[str] = []  # why a run can't be kept
        self._unmatched: list[str] = []  # why a run can't be compared
        self._reported: set[object] = set()
        self._reports: list[pytest.TestReport] = []  # of each phase and subtest
        self._excused: list[pytest.TestReport] = []  # those that failed only for lack of an entry
        self._strict_pairs = False
        self._lack_of_entry: BaseException | None = None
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
        if kept:
            repeat = _enough(chosen)
        elif self.enforces:
            repeat = chosen.get("repeat", 1)
        else:
            repeat = 1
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
        self._strict_pairs |= chosen.get("strict", False)
        return comparison.require(chosen.get("strict", False))

    def qualify(
        self,
        target: str | os.PathLike[str],
        suites: Suites = (),
        *,
        name: str | None = None,
        **options: Any,
    ) -> Result:
        """As `sb.qualify(...).require()`, with this test's settings, and recorded."""
        __tracebackhide__ = True
        record = self._new_record(name)
        if self._option("cluster"):
            raise Refused("a suite runs on this host alone; leave out --storbench-cluster")
        options = {"accept": self._chosen().get("accept", ()), **options}
        if not self.enforces:
            options |= {"duration": SMOKE_SECONDS, "warmup": 0}
            if not is_store(str(target)):
                options["size"] = SMOKE_SIZE
        with _recording_failure(record):
            result: Result = qualify(target, suites, **options)
        record.measured(result)
        return result.require()

    def saw(self, verdict: Verdict) -> None:
        if not isinstance(result := verdict.result, Result):
            return
        owners = [record for record in self._records if record.holds(result)]
        if candidates := owners or self._records:
            candidates[-1].checked(result, verdict)

    def settle(self) -> None:
        """Fail or warn for what the baseline showed."""
        __tracebackhide__ = True
        if breaches := self.breaches():
            failure = pytest.fail.Exception("\n".join(breaches), pytrace=False)
            if set(breaches) <= set(self._unmatched):
                self._lack_of_entry = failure
            raise failure
        file, line, _ = self._item.reportinfo()
        for doubt in self._against_baseline(failing=False).values():
            warnings.warn_explicit(doubt, GateWarning, str(file), (line or 0) + 1)

    def breaches(self) -> list[str]:
        """Why the test fails against the baseline, given the limits that it has named so far."""
        self._compare()
        faults = [text for text in (*self._invalid, *self._unmatched) if text not in self._reported]
        return [*faults, *self._against_baseline(failing=True).values()]

    def forget(self) -> None:
        """What was reported with the test is not reported again with its teardown."""
        self._compare()
        self._reported.update(self._against_baseline(True), self._against_baseline(False))
        self._reported.update(self._unmatched)
        self._invalid = []

    def reported(self, report: pytest.TestReport, error: BaseException | None) -> None:
        self._reports.append(report)
        if error is not None and error is self._lack_of_entry:
            self._excused.append(report)

    def hand_over(self, finished: bool = True) -> list[dict[str, Any]]:
        """The records as plain data. Only the end of the test settles their verdicts."""
        self._compare()
        outcome = _outcome(self._reports) if finished else "failed"
        verdicts = {record.verdict for record in self._records}
        strict = any(kept.strict for kept in self._kept) or self._strict_pairs
        failing = {"error", "invalid", "fail"}
        if strict:
            failing.add("inconclusive")
        explained = verdicts & failing
        for record in self._records:
            record.test_failed = outcome == "failed" and not explained
        if self._option("save"):
            # A missing entry fails the test, and saving is the remedy for that.
            others = [r for r in self._reports if not any(r is e for e in self._excused)]
            self._save(passed=finished and _outcome(others) == "passed")
        whole = bool(self._option("json"))
        return [to_plain(record.reported(whole, outcome)) for record in self._records]

    def properties(self) -> list[tuple[str, object]]:
        """For JUnit XML, once the records have been handed over."""
        if self._option("no_properties"):
            return []
        return [pair for record in self._records for pair in record.properties()]

    def _chosen(self, **arguments: object) -> dict[str, Any]:
        return {**settings.for_test(self._item), **settings.parsed(arguments)}

    def _new_record(self, name: str | None) -> GateRecord:
        unnamed = sum(not record.named for record in self._records)
        number = str(unnamed + 1) if unnamed else ""  # the first needs none
        label = str(name) if name else number
        if any(record.label == label for record in self._records):
            raise Refused(f"two runs of this test are named {label!r}; give each its own name")
        record = GateRecord(self._item.nodeid, label, named=bool(name), smoke=not self.enforces)
        if is_parallel(self._item.config):
            record.notes.append(_PARALLEL)
        self._records.append(record)
        return record

    def _adapted(self, work: Work, chosen: dict[str, Any]) -> Work:
        if codes := chosen.get("accept"):
            work = map_work(work, lambda job: job.replace(accept=(*job.accept, *codes)))
        return work if self.enforces else map_work(work, shortened)

    def _side(self, side: Side, chosen: dict[str, Any]) -> Side:
        return side if isinstance(side, Result) or callable(side) else self._adapted(side, chosen)

    def _entry(self, record: GateRecord, work: Work) -> baselines.BaselineEntry | None:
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

    def _unusable(self, record: GateRecord, cause: Refused) -> None:
        name = self._option("compare")
        file = settings.baseline_file(self._item.config, name)
        record.fault = f"can't compare with {file}: {cause}; save it with --storbench-save={name}"
        self._unmatched.append(record.fault)

    def _keep(
        self,
        record: GateRecord,
        work: Work,
        result: Result,
        entry: baselines.BaselineEntry | None,
        chosen: dict[str, Any],
    ) -> None:
        if record.objections:
            heading = "this result can neither be a baseline nor pass against one:"
            lines = [heading, *record.objections]
            if result.invalidating():
                lines.append("To accept a finding here, name it in the workload or the marker.")
            self._invalid.append("\n  ".join(lines))
            return
        metrics, tolerance = chosen.get("metrics", ()), chosen.get("tolerance", DEFAULT_TOLERANCE)
        for metric in metrics:
            values_of(metric, result)  # an operation that did not run fails the test here
        strict = chosen.get("strict", False)
        self._kept.append(_Kept(record, work, result, entry, metrics, tolerance, strict))

    def _compare(self) -> None:
        """Done again at each step, since the test names its limits after the run."""
        for kept in self._kept:
            record = kept.record
            if kept.entry is None or record.fault:
                continue
            try:
                record.comparison = baselines.compare_with(
                    kept.entry, kept.work, kept.result, kept.metrics, kept.tolerance, record.gated
                )
            except Refused as error:
                self._unusable(record, error)

    def _against_baseline(self, failing: bool) -> dict[object, str]:
        """The comparisons that fail the test, or else those that warn, and are not yet reported."""
        found: dict[object, str] = {}
        for kept in self._kept:
            comparison = kept.record.comparison
            if comparison is None or comparison.verdict == "pass":
                continue
            key = (kept.record.id, comparison.verdict)
            if comparison.judge().stops(kept.strict) == failing and key not in self._reported:
                found[key] = f"against the baseline {self._option('compare')}, {comparison}"
        return found

    def _save(self, passed: bool) -> None:
        replaces = self._option("save") == self._option("compare")
        for kept in self._kept:
            record = kept.record
            # A loss must not become the standard just because the job ran twice.
            doubtful = record.comparison is not None and record.comparison.verdict != "pass"
            if not passed:
                record.notes.append(_UNSAVED)
            elif not (replaces and doubtful):
                gated = baselines.comparable_metrics(record.gated, kept.result)
                record.entry = baselines.BaselineEntry.of(
                    kept.work, kept.result, [*kept.metrics, *gated]
                )
                if client_bound_jobs(kept.result):
                    record.notes.append(_CLIENT_BOUND)


def _outcome(reports: Sequence[pytest.TestReport]) -> str:
    """Of a whole test. A subtest may be skipped, but one that fails, even as expected, counts."""
    if any(report.failed for report in reports):
        return "failed"
    last_of_phase = {report.when: report for report in reports}
    expected_failure = any(r.skipped and hasattr(r, "wasxfail") for r in reports)
    skipped = expected_failure or any(report.skipped for report in last_of_phase.values())
    return "skipped" if skipped else "passed"


def _enough(chosen: dict[str, Any]) -> int:
    """One run says nothing of the noise."""
    repeat: int = chosen.get("repeat", 1)
    return repeat if repeat > 1 else DEFAULT_PAIRS


@contextmanager
def _recording_failure(record: GateRecord) -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except (Refused, RunFailed, Interrupted) as error:
        record.fault = str(error)
        record.result = getattr(error, "result", None)
        raise


def shortened(workload: Workload) -> Workload:
    """A smoke test shows that a gate runs, but not how fast the storage is."""
    brief: dict[str, Any] = {"warmup": 0, "cooldown": 0, "delay": 0}
    # A slow schedule still needs time for its first operations.
    seconds = max(SMOKE_SECONDS, 3 / (workload.rate or workload.max_rate or math.inf))
    brief["duration"] = min(seconds, workload.duration or math.inf)
    if workload.prepared is None:
        brief |= driver_for(workload).smoke_options(workload)
    return workload.replace(**{n: value for n, value in brief.items() if n in workload.options()})
