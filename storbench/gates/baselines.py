"""Baselines: each run's figures in a small file fit for git, and the gate against them.

A baseline is FOLDER/NAME.json, or FOLDER/TESTBED/NAME.json. docs/pytest.md gives the format.
"""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

from storbench.block.workload import Block
from storbench.errors import Refused, refusing_os_errors
from storbench.gates.change import judge_changes
from storbench.gates.compare import advice, default_metrics, values_of
from storbench.gates.comparison import Comparison
from storbench.gates.differences import circumstances, differences
from storbench.gates.metrics import Metric, parse_metric, series_of
from storbench.plan import Work, as_plan
from storbench.results.file import DAMAGE
from storbench.results.result import Result
from storbench.saving import write_atomically
from storbench.workload import Workload

FORMAT = 1
_KEPT = ("iops", "throughput", "mean", "p50", "p90", "p99", "p99.9")
_LIST_OF_NUMBERS = re.compile(r"\[\n[-+\d.e,\s]+\]")  # a JSON string holds no line break
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Entry:
    """One test's runs."""

    saved: datetime
    options: Mapping[str, Any]  # what a later run must match
    circumstances: Mapping[str, Any]  # whose differences are only pointed out
    figures: Mapping[str, Sequence[float]]  # by metric, a value for each run

    @classmethod
    def of(cls, work: Work, result: Result, metrics: Iterable[Metric] = ()) -> Self:
        """The usual figures of each series that ran in every run, and `metrics`."""
        figures = {metric: values_of(metric, result) for metric in metrics}
        for metric in (Metric(series, name) for series in series_of(result) for name in _KEPT):
            try:
                figures[metric] = values_of(metric, result)
            except Refused:
                continue
        rounded = {_key(m, work): [float(f"{v:.6g}") for v in runs] for m, runs in figures.items()}
        return cls(result.started, identity(work), _circumstances(work, result), rounded)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        figures = {name: _runs(name, values) for name, values in data["figures"].items()}
        saved = datetime.fromisoformat(data["saved"]).astimezone(UTC)
        return cls(saved, dict(data["options"]), dict(data["circumstances"]), figures)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "saved": self.saved.isoformat(timespec="milliseconds")}


def _runs(name: str, values: object) -> tuple[float, ...]:
    """Against a single run every comparison is inconclusive, so the gate could never fail."""
    if not isinstance(values, list | tuple) or len(values) < 2:
        raise ValueError(f"{name} is not a list of two or more runs")
    if not all(type(value) in (int, float) and 0 <= value < math.inf for value in values):
        raise ValueError(f"{name} is not a list of finite numbers from zero up")
    return tuple(map(float, values))


def _unique(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """A merge that kept both sides leaves a key twice, and JSON would drop one in silence."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"it has {key!r} twice")
    return dict(pairs)


@dataclass(frozen=True)
class Point:
    """One test's figure in one baseline."""

    baseline: str
    saved: datetime
    values: Sequence[float]  # one for each run


def baseline_path(folder: str | os.PathLike[str], name: str, testbed: str | None = None) -> Path:
    """Names are percent-encoded, so that a branch such as `fix/cache` can be one."""
    parts = [quote(part, safe="+@") for part in ([testbed, name] if testbed else [name])]
    for part in parts:
        if part[:1] in "." or len(part) > _LONGEST_NAME:
            raise Refused(
                f"{unquote(part)!r} can't name a baseline or testbed; "
                f"use 1 to {_LONGEST_NAME} characters, and no dot first"
            )
    return Path(folder, *parts[:-1], parts[-1] + ".json")


def read_baseline(path: str | os.PathLike[str]) -> dict[str, Entry]:
    """The entries by test id."""
    with refusing_os_errors():
        content = Path(path).read_bytes()
    try:
        data = json.loads(content, object_pairs_hook=_unique)
        if data["format"] == FORMAT:
            return {test: Entry.from_json(entry) for test, entry in data["tests"].items()}
    except DAMAGE as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise Refused(
            f"{path} is not a storbench baseline, or is damaged ({cause}); restore or remove it"
        ) from None
    raise Refused(f"{path}: its format is {data['format']!r}, not {FORMAT}; upgrade storbench")


def update_baseline(path: Path, entries: Mapping[str, Entry]) -> None:
    """Other tests' entries stay, so that a part of a suite can be saved again."""
    merged = {**(read_baseline(path) if path.exists() else {}), **entries}
    tests = {test: merged[test].to_json() for test in sorted(merged)}
    text = json.dumps({"format": FORMAT, "tests": tests}, indent=1, allow_nan=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(
        path, _LIST_OF_NUMBERS.sub(lambda m: json.dumps(json.loads(m[0])), text) + "\n"
    )


def history(folder: str | os.PathLike[str], metric: str) -> dict[str, list[Point]]:
    """One metric across a folder's baselines: for each test id its points, oldest first."""
    name = str(parse_metric(metric))
    points: dict[str, list[Point]] = {}
    for path in sorted(Path(folder).glob("*.json")):
        for test, entry in read_baseline(path).items():
            if name in entry.figures:
                point = Point(unquote(path.stem), entry.saved, entry.figures[name])
                points.setdefault(test, []).append(point)
    if not points:
        raise Refused(f"no baseline in {folder} holds {name}; save some with --storbench-save")
    return {test: sorted(found, key=lambda point: point.saved) for test, found in points.items()}


def identity(work: Work) -> dict[str, Any]:
    """The declared options that shape the load. Defaults are left out, as releases add options."""
    if not isinstance(work, Workload):
        stages, aliases = as_plan(work).stages, _aliases(work)
        return {"stages": [{aliases.get(n, n): identity(s[n]) for n in s} for s in stages]}
    described = work.describe()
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


def _circumstances(work: Work, result: Result) -> dict[str, Any]:
    """Without the target, which may be new every time, and without what is unset."""
    options = [pair for job in as_plan(work).jobs.values() for pair in job.options().items()]
    left_out = {name for name, option in options if not option.identity}
    aliases = _aliases(work)

    def pruned(value: Any) -> Any:
        if isinstance(value, Mapping):
            kept = (key for key, item in value.items() if item and key not in left_out)
            return {aliases.get(key, key): pruned(value[key]) for key in kept}
        return [pruned(item) for item in value] if isinstance(value, list | tuple) else value

    return dict(pruned(circumstances((result.runs or [result])[0])))


def check_match(entry: Entry, work: Work) -> None:
    if changed := differences(entry.options, identity(work)):
        raise Refused(f"it is of another workload ({', '.join(changed)})")


def compare_with(
    entry: Entry, work: Work, result: Result, metrics: Sequence[Metric], tolerance: float
) -> Comparison:
    """Of a result that can be believed, from the work that `check_match` passed."""
    metrics = metrics or default_metrics(result)
    if missing := [str(metric) for metric in metrics if _key(metric, work) not in entry.figures]:
        raise Refused(f"it does not hold {', '.join(missing)}")
    then, now = entry.circumstances.get("hosts", 1), len(result.hosts) or 1
    if then != now:
        raise Refused(f"it was measured from {then} client hosts, not {now}")
    values = {m: (entry.figures[_key(m, work)], values_of(m, result)) for m in metrics}
    changes = judge_changes(values, tolerance, paired=False)
    days = max(0, (result.started - entry.saved).days)
    notes = [f"The baseline is {days} day{'s' * (days != 1)} old."] * bool(days)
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
        differences=differences(entry.circumstances, _circumstances(work, result)),
        notes=(*advice(changes, result), *notes),
    )
