"""A suite: a TOML file of named workloads, and the limits that a data sheet's promise sets."""

import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from storbench.base.errors import Refused, refusals_about, suggest
from storbench.base.forms import convert
from storbench.base.inputs import read_limited
from storbench.base.options import choice, parse_path, within
from storbench.base.units import (
    format_size,
    parse_duration,
    parse_number,
    parse_rate,
    parse_share,
    parse_size,
    parse_throughput,
)
from storbench.qualification import objects
from storbench.results.limits import parse_limit
from storbench.workloads.labels import direction_of
from storbench.workloads.registry import KINDS
from storbench.workloads.workload import Workload

MAX_BYTES = 2**20
MAX_JOBS = 100
MAX_JOB_BYTES = 2**14  # with the defaults, which are parsed again for each job
MAX_RATE = 10**9  # as for any job
MAX_UNIT = 60
_SHIPPED = Path(__file__).with_name("suites")
_OPERATIONS = (
    *("read", "write", "trim", "sync", "get", "put", "head", "list", "delete"),
    *("create", "stat", "rename", "jobs"),
)
# A suite sets the options that are a load's identity. The rest say where to run, as whom, and
# what may be lost, which only the user decides. These are the exceptions, in each direction.
_ALSO_ALLOWED = {"timeout", "seed", "accept"}
_ALSO_FORBIDDEN = {"headers"}  # they can make objects public, or lock them
# The load sets the pace of an application's jobs, and they last as long as each other.
_SET_BY_LOAD = ("rate", "max_rate", "passes", "ops", "total_bytes", "steady", "stop_others")
# tomllib takes quadratic time over the parts of a dotted key. A suite's keys have at most four.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){16}""")


_NOUNS = dict.fromkeys(("defaults", "jobs"), "a table; write [defaults] and [jobs.NAME] as tables")
_TomlBoolean: TypeAlias = bool | Literal[0, 1]

DEFAULT_TOLERANCE = 0.05
PROMISES = (
    *("iops", "read_iops", "write_iops"),
    *("throughput", "read_throughput", "write_throughput"),
    "latency",
)
_EXAMPLES = {"iops": "5000", "throughput": "200MB/s", "latency": "2ms"}


class SavedSuite(Struct):
    description: Any = ""  # these two are only shown, so a date or a number will do
    source: Any = ""
    kind: str = "block"
    validate: _TomlBoolean = False
    consistency: str = ""
    inspect: _TomlBoolean = False
    dataset: int | float | str = 0
    unit: str = ""
    note: str = ""
    load: int | float | str | UnsetType = UNSET
    whole_units: _TomlBoolean = False
    model: str = ""
    full_size: int | float | str = 0
    defaults: dict[str, Any] = {}
    jobs: dict[str, dict[str, Any]] = {}


class SavedJob(Struct):
    """A job's other keys are its workload's options."""

    limits: str | list[str] = []
    promise: str | UnsetType = UNSET
    find_depth: _TomlBoolean = False
    own_file: _TomlBoolean = False
    required: _TomlBoolean = False
    unit_rate: int | float | str | UnsetType = UNSET
    mark: int | float | str | UnsetType = UNSET
    unless_load: _TomlBoolean = False


@dataclass(frozen=True)
class SuiteJob:
    options: dict[str, Any]  # of its workload
    limits: tuple[str, ...]
    promise: str  # the figure of the user's promise that it is held to, if any
    find_depth: bool
    own_file: bool  # it does not use the file that the other jobs share
    required: bool  # the suite is refused where this job may not run
    unit_rate: float  # operations per second for one unit of load; 0 if it runs in turn
    mark: float  # the share of its rate that it must achieve; 0 if it must keep up
    unless_load: bool  # it is left out when a load is asked for


@dataclass(frozen=True)
class Suite:
    name: str
    description: str
    source: str
    kind: str
    validate: bool
    consistency: str  # "report" or "require" to race writers after validating
    inspect: bool
    dataset: int  # bytes to upload and download after the jobs
    jobs: dict[str, SuiteJob]
    unit: str  # of an application's load, in the plural; empty for any other suite
    note: str  # shown beside its capacity
    load: float | None  # that is asked for unless the user gives one
    whole_units: bool
    model: str  # whose mark its jobs are held to, such as ResNet-50
    full_size: int  # bytes that its jobs' times are scaled to; 0 for none


def shipped_suites() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def load_suite(given: str | os.PathLike[str]) -> Suite:
    """By the name of one that ships with storbench, or from a file."""
    name = os.fspath(given)
    path = _SHIPPED / f"{name}.toml" if name in shipped_suites() else Path(parse_path(name))
    if not (path.exists() or path.suffix or "/" in name):
        raise Refused(f"no suite is called {name!r}; {suggest(name, shipped_suites())}")
    content = read_limited(path, MAX_BYTES, "a suite")
    try:
        text = content.decode("utf-8-sig")
        if deep := _DEEP_KEY.search(text):
            line = text.count("\n", 0, deep.start()) + 1
            raise Refused(f"line {line} has a dotted key of over 16 parts; write [jobs.NAME]")
        return _suite(re.sub(r"[^\w-]", "-", path.stem), tomllib.loads(text))
    except RecursionError:
        raise Refused(f"suite {name}: its values are nested too deeply") from None
    except ValueError as error:
        raise Refused(f"suite {name}: {error}") from None


def _suite(name: str, data: dict[str, Any]) -> Suite:
    keys = SavedSuite.__struct_fields__
    if unknown := data.keys() - set(keys):
        raise Refused(f"{min(unknown)!r} is not a key of a suite; {suggest(min(unknown), keys)}")
    saved = convert(data, SavedSuite, nouns=_NOUNS)
    kind = choice("block", "files", "s3", "objects")(saved.kind)
    if not 1 <= len(saved.jobs) <= MAX_JOBS:
        raise Refused(f"it needs 1 to {MAX_JOBS} tables such as [jobs.NAME]")
    jobs = {}
    for job, table in saved.jobs.items():
        if not re.fullmatch(r"[\w-]+", job) or job in _OPERATIONS:
            raise Refused(
                f"{job!r} can't name a job; use letters, digits and hyphens, as in small-read"
            )
        try:
            jobs[job] = _job(kind, {**saved.defaults, **table})
        except ValueError as error:
            raise Refused(f"job {job}: {error}") from None
    validate, inspect, dataset = (
        bool(saved.validate),
        bool(saved.inspect),
        parse_size(saved.dataset),
    )
    if kind in ("s3", "objects") and inspect:
        raise Refused("inspect applies only to a volume; leave it out")
    if kind != "s3" and (validate or dataset):
        raise Refused("validate and dataset apply only to a store; leave them out")
    if saved.consistency and not validate:
        raise Refused("consistency is a part of a store's validation; add validate = true")
    _check_application(saved, jobs)
    whole_units = bool(saved.whole_units)
    return Suite(
        name=name,
        description=str(saved.description),
        source=str(saved.source),
        kind=kind,
        validate=validate,
        consistency=saved.consistency and choice("report", "require")(saved.consistency),
        inspect=inspect,
        dataset=dataset,
        jobs=jobs,
        unit=saved.unit,
        note=saved.note,
        load=None if saved.load is UNSET else parse_load(saved.load, whole_units),
        whole_units=whole_units,
        model=saved.model,
        full_size=parse_size(saved.full_size),
    )


def parse_load(given: object, whole_units: bool) -> float:
    with refusals_about("load"):
        load = within(parse_number, 0.001, MAX_RATE)(given)
    if whole_units and load % 1:
        raise Refused(f"load: {given!r} is not a whole number, and this suite's units come whole")
    return float(load)


def _check_application(saved: SavedSuite, jobs: dict[str, SuiteJob]) -> None:
    is_paced = any(job.unit_rate for job in jobs.values())
    if saved.unit and not is_paced:
        raise Refused("it has a unit, but no job has a unit_rate; give one to each job of the load")
    for key, text in {"unit": saved.unit, "model": saved.model}.items():
        if len(text) > MAX_UNIT or not text.isprintable():
            raise Refused(f"{key}: give one line of at most {MAX_UNIT} characters")
    if saved.full_size and (saved.kind != "objects" or is_paced):
        raise Refused("full_size applies only to objects that are moved flat out; leave it out")
    needs_unit = is_paced or saved.whole_units or any(job.unless_load for job in jobs.values())
    if not saved.unit.strip() and (needs_unit or saved.load is not UNSET):
        raise Refused('an application needs a unit, as in unit = "commits per second"')


def _job(kind: str, options: dict[str, Any]) -> SuiteJob:
    if len(repr(options)) > MAX_JOB_BYTES:
        raise Refused(f"it is over the limit of {format_size(MAX_JOB_BYTES)} for a job; shorten it")
    workload = KINDS["s3" if kind == "objects" else kind].workload
    load = {name for name, option in workload.options().items() if option.identity}
    allowed = (load | _ALSO_ALLOWED) - _ALSO_FORBIDDEN
    if kind == "objects":
        allowed &= objects.OPTIONS
    if forbidden := options.keys() & {field.name for field in fields(workload)} - allowed:
        raise Refused(f"a suite can't set {min(forbidden)}; leave it out")
    saved = convert(options, SavedJob)
    if kind != "block" and saved.own_file:
        raise Refused("own_file applies only to a volume; leave it out")
    limits = [saved.limits] if isinstance(saved.limits, str) else saved.limits
    job = SuiteJob(
        options={key: options[key] for key in options if key not in SavedJob.__struct_fields__},
        limits=tuple(parse_limit(text).text for text in limits),
        promise="" if saved.promise is UNSET else choice(*PROMISES)(saved.promise),
        find_depth=bool(saved.find_depth),
        own_file=bool(saved.own_file),
        required=bool(saved.required),
        unit_rate=_amount("unit_rate", saved.unit_rate, within(parse_rate, 0.001, MAX_RATE)),
        mark=_amount("mark", saved.mark, within(parse_share, 0.01, 1.0)),
        unless_load=bool(saved.unless_load),
    )
    if job.unit_rate:
        _check_paced(job)
    elif job.mark:
        raise Refused("mark is a share of unit_rate; give that too")
    return job


def _amount(key: str, given: object, parse: Callable[[object], float]) -> float:
    with refusals_about(key):
        return 0.0 if given is UNSET else parse(given)


def _check_paced(job: SuiteJob) -> None:
    keys = [key for key in _SET_BY_LOAD if key in job.options]
    keys += [key for key in ("promise", "unless_load") if getattr(job, key)]
    if keys:
        raise Refused(f"a job with a unit_rate can't set {keys[0]}; leave it out")
    for limit in map(parse_limit, job.limits):
        if not limit.is_ceiling:
            raise Refused(
                f"{limit.text!r} is not an upper limit on latency or errors; unit_rate and mark "
                "set the rate that this job must reach"
            )


class Promise:
    """`figures` are keyed as in PROMISES, and `require` holds further limits."""

    def __init__(
        self,
        tolerance: float | str = DEFAULT_TOLERANCE,
        require: Iterable[str] | str = (),
        **figures: float | str | None,
    ) -> None:
        self.tolerance = parse_share(tolerance)
        if not self.tolerance < 1:
            raise Refused(f"tolerance: {tolerance!r} is out of range; use a share such as 5%")
        self.figures = {
            name: _figure(name, given)
            for name in PROMISES
            if (given := figures.get(name)) is not None
        }
        texts = (
            require if isinstance(require, Iterable) and not isinstance(require, str) else [require]
        )
        self.required = list(dict.fromkeys(parse_limit(text).text for text in texts))

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Promise":
        """Removes its keywords from `options`."""
        names = (*PROMISES, "tolerance", "require")
        return cls(**{name: options.pop(name) for name in names if name in options})

    def name_for(self, measures: str, job: Workload) -> str:
        """The figure that holds a job whose suite says `promise = measures`; empty if none does."""
        names = (f"{direction_of(job)}_{measures}", measures)
        return next((name for name in names if name in self.figures), "")

    def limits_for(self, measures: str, job: Workload) -> list[str]:
        if not (name := self.name_for(measures, job)):
            return []
        amount, unit = self.figures[name]
        if name == "latency":
            return [f"mean <= {amount * (1 + self.tolerance):.10g}{unit}"]
        return [f"{metric_of(name)} >= {amount * (1 - self.tolerance):.10g}{unit}"]

    def check_measured(self, jobs: Iterable[tuple[str, Workload]]) -> None:
        """Refuse a figure that none of these jobs, each given with what it measures, can test."""
        measured = set()
        for measures, job in jobs:
            name = self.name_for(measures, job)
            if name == "latency" and job.depth != 1:
                raise Refused(
                    f"latency: it is promised at depth 1, but its job has {job.depth:,}; "
                    "limit that job's mean with `require` instead"
                )
            measured |= {measures, name}
        if unmeasured := self.figures.keys() - measured:
            raise Refused(
                f"{min(unmeasured)}: no job of these suites measures it; add a suite that does"
            )

    def describe(self) -> Mapping[str, Any]:
        """Its part of a result's `details["qualified"]`."""
        promises = {
            name: f"{amount:,.10g} {unit or 'IOPS'}"
            for name, (amount, unit) in self.figures.items()
        }
        return {"promises": promises, "tolerance": self.tolerance}


def metric_of(name: str) -> str:
    """`iops` for `write_iops`."""
    return name.rpartition("_")[2]


def _figure(name: str, given: float | str) -> tuple[float, str]:
    """Its amount, in the unit that the user wrote."""
    metric = metric_of(name)
    parse = {"iops": parse_rate, "throughput": parse_throughput, "latency": parse_duration}[metric]
    with refusals_about(name):
        value = parse(given)
    pattern = r"[a-zA-Z]*B/s$" if metric == "throughput" else r"[^\d\s.]*s$"
    written = re.search(pattern, str(given).strip())
    if value <= 0 or (metric != "iops" and isinstance(given, str) and not written):
        raise Refused(f"{name}: {given!r} is not a promise; write one such as {_EXAMPLES[metric]}")
    if metric == "iops":
        return value, ""
    usual = "MB/s" if metric == "throughput" else "ms"
    unit = written[0] if written else usual
    return value / parse(f"1{unit}"), unit
