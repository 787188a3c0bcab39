"""Baselines: each run's figures in a small file fit for git, and the gate against them.

A baseline is DIRECTORY/NAME.json, or DIRECTORY/TESTBED/NAME.json. docs/gates.md gives the format.
"""

import errno
import fcntl
import json
import math
import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Self
from urllib.parse import quote, unquote

from msgspec import UNSET, Struct, UnsetType

from storbench.base import forms
from storbench.base.errors import Refused
from storbench.base.inputs import read_limited
from storbench.base.outputs import write_atomically
from storbench.base.units import format_size, plural
from storbench.gates.change import assess_changes
from storbench.gates.compare import advice, default_metrics, values_of
from storbench.gates.comparison import (
    Comparison,
    client_bound_jobs,
    differences,
    metadata,
    withhold_passes,
)
from storbench.results.metrics import NO_RATIO, Metric, jobs_of, parse_metric, series_of
from storbench.results.result import Result
from storbench.workloads.block import Block
from storbench.workloads.plan import Work, as_plan
from storbench.workloads.workload import Workload

FORMAT = 1
MAX_BYTES = 32 * 2**20
LOCK_SECONDS = 30
_KEPT = ("iops", "throughput", "mean", "p50", "p90", "p99", "p99.9")
_LIST_OF_NUMBERS = re.compile(r"\[\n[-+\d.e,\s]+\]")  # a JSON string holds no line break
_LONGEST_NAME = 200
_NOUNS = {
    "client_bound": "a list of job names",
    "figures": "a list of two or more runs, all finite numbers",
}


@dataclass(frozen=True)
class BaselineEntry:
    """One test's runs."""

    saved: datetime
    options: Mapping[str, Any]  # what a later run must match
    metadata: Mapping[str, Any]  # whose differences are only pointed out
    figures: Mapping[str, tuple[float, ...]]  # by metric, a value for each run
    client_bound: tuple[str, ...] | None = None  # the jobs that were; None if it is not known

    @classmethod
    def of(cls, work: Work, result: Result, metrics: Iterable[Metric] = ()) -> Self:
        """The usual figures of each series that ran in every run, and `metrics`."""
        figures = {metric: values_of(metric, result) for metric in metrics}
        for metric in (Metric(series, name) for series in series_of(result) for name in _KEPT):
            try:
                figures[metric] = values_of(metric, result)
            except Refused:
                continue
        rounded = {
            _key(metric, work): tuple(float(f"{value:.6g}") for value in runs)
            for metric, runs in figures.items()
        }
        bound = tuple(_aliases(work).get(name, name) for name in client_bound_jobs(result))
        return cls(result.started, identity(work), _metadata(work, result), rounded, bound)


class SavedEntry(Struct):
    saved: str
    options: dict[str, Any]
    circumstances: dict[str, Any]
    figures: dict[str, tuple[float, ...]]
    client_bound: tuple[str, ...] | UnsetType = UNSET

    @classmethod
    def of(cls, entry: BaselineEntry) -> Self:
        return cls(
            saved=entry.saved.isoformat(timespec="milliseconds"),
            options=dict(entry.options),
            circumstances=dict(entry.metadata),
            figures=dict(entry.figures),
            client_bound=UNSET if entry.client_bound is None else entry.client_bound,
        )

    def restore(self) -> BaselineEntry:
        for name, runs in self.figures.items():
            # A single run gives no interval: the gate could never pass, and would miss most losses.
            if len(runs) < 2:
                raise ValueError(f"{name} is not a list of two or more runs")
            if not all(0 <= value < math.inf for value in runs):
                raise ValueError(f"{name} is not a list of finite numbers from zero up")
        saved = datetime.fromisoformat(self.saved).astimezone(UTC)
        client_bound = None if self.client_bound is UNSET else self.client_bound
        return BaselineEntry(saved, self.options, self.circumstances, self.figures, client_bound)


class SavedBaseline(Struct):
    format: int
    tests: dict[str, SavedEntry]


def _unique(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """A merge that kept both sides leaves a key twice, and JSON would drop one in silence."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"it has {key!r} twice")
    return dict(pairs)


@dataclass(frozen=True)
class HistoryPoint:
    """One test's figure in one baseline."""

    baseline: str
    saved: datetime
    values: Sequence[float]  # one for each run


def baseline_path(directory: str | os.PathLike[str], name: str, testbed: str | None = None) -> Path:
    """Names are percent-encoded, so that a branch such as `fix/cache` can be one."""
    parts = [quote(part, safe="+@") for part in ([testbed, name] if testbed else [name])]
    for part in parts:
        if part[:1] in "." or len(part) > _LONGEST_NAME:
            raise Refused(
                f"{unquote(part)!r} can't name a baseline or testbed; "
                f"use 1 to {_LONGEST_NAME} characters, and no dot first"
            )
    return Path(directory, *parts[:-1], parts[-1] + ".json")


def read_baseline(path: str | os.PathLike[str]) -> dict[str, BaselineEntry]:
    """The entries by test id."""
    content = read_limited(path, MAX_BYTES, "a baseline", is_input=False)  # a save updates it
    try:
        data = json.loads(content, object_pairs_hook=_unique)
        forms.check_format(data, FORMAT)
        saved = forms.convert(data, SavedBaseline, nouns=_NOUNS)
        return {test: entry.restore() for test, entry in saved.tests.items()}
    except Refused as error:
        raise Refused(f"{path}: {error}") from None
    except forms.DAMAGE as error:
        raise Refused(
            f"{path} is not a storbench baseline, or is damaged ({error}); restore or remove it"
        ) from None


def update_baseline(path: Path, entries: Mapping[str, BaselineEntry]) -> None:
    """Other tests' entries stay, so that a part of a suite can be saved again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _locked(path):
        merged = {**(read_baseline(path) if path.exists() else {}), **entries}
        tests = {test: SavedEntry.of(merged[test]) for test in sorted(merged)}
        text = json.dumps(forms.to_plain(SavedBaseline(FORMAT, tests)), indent=1, allow_nan=False)
        text = _LIST_OF_NUMBERS.sub(lambda m: json.dumps(json.loads(m[0])), text) + "\n"
        if len(text) > MAX_BYTES:
            raise Refused(f"{path} would be over {format_size(MAX_BYTES)}; use several baselines")
        write_atomically(path, text)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Keeps other processes from saving meanwhile. The baseline itself can't hold the lock, since
    it is replaced, and on NFS a lock on its directory would not reach other hosts."""
    real = path.resolve()
    lock = real.with_name(f".{real.name}.lock")
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with open(os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "wb", 0) as file:
            if _acquire(file.fileno(), lock):
                try:
                    yield
                finally:
                    lock.unlink(missing_ok=True)
                return
        time.sleep(0.02)
    raise Refused(
        f"another process has held {lock} for {LOCK_SECONDS} s; resume or end it, and save again"
    )


def _acquire(file: int, lock: Path) -> bool:
    """Each holder removes the file, so a lock counts only if it is on the one that is there now."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file), lock.stat())
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.ENOENT, errno.ESTALE):
            return False
        raise


def history(directory: str | os.PathLike[str], metric: str) -> dict[str, list[HistoryPoint]]:
    """One metric across a directory's baselines: for each test id its points, oldest first."""
    name = str(parse_metric(metric))
    points: dict[str, list[HistoryPoint]] = {}
    for path in sorted(Path(directory).glob("*.json")):
        for test, entry in read_baseline(path).items():
            if name in entry.figures:
                point = HistoryPoint(unquote(path.stem), entry.saved, entry.figures[name])
                points.setdefault(test, []).append(point)
    if not points:
        raise Refused(f"no baseline in {directory} holds {name}; save some with --storbench-save")
    return {test: sorted(found, key=lambda point: point.saved) for test, found in points.items()}


def identity(work: Work) -> dict[str, Any]:
    """The declared options that shape the load. Defaults are left out, as releases add options."""
    if not isinstance(work, Workload):
        stages, aliases = as_plan(work).stages, _aliases(work)
        return {"stages": [{aliases.get(n, n): identity(s[n]) for n in s} for s in stages]}
    described = work.describe()
    if described.get("threads") == 1:  # once the default of every kind, so no baseline names it
        work = work.replace(threads=type(work).threads)
    return {
        "kind": work.kind,
        **{
            name: described[name]
            for name, option in work.options().items()
            if option.identity and getattr(work, name) != option.default
        },
    }


def _aliases(work: Work) -> dict[str, str]:
    """A job that is named after its target, as DiskSpd's are, is known by its place."""
    return {
        name: f"target{place}"
        for place, (name, job) in enumerate(as_plan(work).jobs.items(), start=1)
        if isinstance(job, Block) and name == " ".join(job.paths)
    }


def _key(metric: Metric, work: Work) -> str:
    """What a baseline calls this metric."""
    for name, alias in _aliases(work).items():
        if re.fullmatch(rf"{re.escape(name)}(\.(read|write|sync)(\.service)?)?", metric.series):
            return alias + str(metric).removeprefix(name)
    return str(metric)


def _metadata(work: Work, result: Result) -> dict[str, Any]:
    """Without the target, which may be new every time, and without what is unset."""
    options = [pair for job in as_plan(work).jobs.values() for pair in job.options().items()]
    left_out = {name for name, option in options if not option.identity}
    aliases = _aliases(work)

    def pruned(value: Any) -> Any:
        if isinstance(value, Mapping):
            kept = (key for key, item in value.items() if item and key not in left_out)
            return {aliases.get(key, key): pruned(value[key]) for key in kept}
        return [pruned(item) for item in value] if isinstance(value, list | tuple) else value

    return dict(pruned(metadata((result.runs or [result])[0])))


def check_match(entry: BaselineEntry, work: Work) -> None:
    if changed := differences(entry.options, identity(work)):
        raise Refused(f"it is for a different workload ({', '.join(changed)})")


def comparable_metrics(metrics: Iterable[Metric], result: Result) -> list[Metric]:
    """Those of the metrics of a test's limits that have a ratio: above zero in every run."""
    found = []
    for metric in dict.fromkeys(metric.as_named_in(result) for metric in metrics):
        with suppress(Refused):
            if metric.figure not in NO_RATIO and min(values_of(metric, result)) > 0:
                found.append(metric)
    return found


def compare_with(
    entry: BaselineEntry,
    work: Work,
    result: Result,
    metrics: Sequence[Metric],
    tolerance: float,
    gated: Sequence[Metric] = (),
) -> Comparison:
    """Of a result that can be believed, from the work that `check_match` passed.

    Without `metrics` it compares the default ones and `gated`, which the test has limits on.
    """
    gated = [] if metrics else comparable_metrics(gated, result)
    metrics = metrics or default_metrics(result)
    if missing := [str(metric) for metric in metrics if _key(metric, work) not in entry.figures]:
        raise Refused(f"it does not hold {', '.join(missing)}")
    then, now = entry.metadata.get("hosts", 1), len(result.hosts) or 1
    if then != now:
        raise Refused(f"it was measured from {then} client hosts, not {now}")
    held = [metric for metric in gated if min(entry.figures.get(_key(metric, work), [0])) > 0]
    values = {m: (entry.figures[_key(m, work)], values_of(m, result)) for m in (*metrics, *held)}
    measured = assess_changes(values, tolerance, paired=False, tails=[m for m in held if m.is_tail])
    bound, iops = _client_bound_then(entry, work, result), partial(_iops_then, entry, work)
    changes, reasons = withhold_passes(measured, result, bound, iops)
    reasons += (
        f"{metric} was not compared, since the baseline does not hold it. Save it again."
        for metric in gated
        if metric not in held
    )
    days = max(0, (result.started - entry.saved).days)
    notes = [f"The baseline is {plural(days, 'day')} old."] if days else []
    notes += (
        f"{change.metric} is well ahead of the baseline, which could hide a loss. Save it again."
        for change in changes
        if change.improved
    )
    return Comparison(
        changes=changes,
        tolerance=tolerance,
        paired=False,
        new=result,
        differences=differences(entry.metadata, _metadata(work, result), same_load=True),
        notes=(*reasons, *advice(measured, result), *notes),
    )


def _client_bound_then(entry: BaselineEntry, work: Work, result: Result) -> list[str]:
    """If the entry doesn't say, a job that is client-bound at this speed was so then too."""
    if entry.client_bound is None:
        return client_bound_jobs(result)
    aliases = _aliases(work)
    return [name for name in jobs_of(result) if aliases.get(name, name) in entry.client_bound]


def _iops_then(entry: BaselineEntry, work: Work, metric: Metric) -> float:
    return fmean(entry.figures.get(_key(metric, work), [math.nan]))
