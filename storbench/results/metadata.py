"""The forms of a result's `workload`, `environment` and `details`.

A result holds these three as plain dicts, which keep any key that a form does not declare. Any key
may be absent, but what is there must be whole.
"""

import dataclasses
import operator
from contextlib import suppress
from datetime import datetime
from functools import cache, reduce
from typing import Annotated, Any, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct

from storbench.base.forms import convert
from storbench.results.limits import parse_limit
from storbench.results.metrics import parse_metric
from storbench.workloads.registry import KINDS


class SavedEnvironment(Struct):
    """The client, and the storage as the client sees it."""

    host: str = ""
    kernel: str = ""
    machine: str = ""
    cpu: str = ""
    cpus: int = 0
    memory: int = 0
    versions: dict[str, str] = {}
    storage: list[dict[str, Any]] = []  # of a block run's targets


class SavedRequest(Struct):
    """What `qualify` was asked."""

    suites: list[str] = []
    target: str = ""
    promises: dict[str, str] = {}  # by keyword, such as "5,000 IOPS" for write_iops
    tolerance: float = 0.0
    skipped: list[str] = []  # jobs that would have written to a device
    left_out: dict[str, str] = {}  # jobs that another tool could not run, each with the reason
    failed_checks: list[str] = []  # of a store's validation
    validation: dict[str, int] = {}  # how many of its checks had each verdict
    consistency: str = ""  # the first line of `validate --consistency`
    differences: list[str] = []  # settings of the client that are not as its vendor advises
    set_up_unchecked: bool = False  # a suite would check them, but found no storage of its vendor


class SavedTrial(Struct):
    """A short run in the search for a job's depth."""

    depth: int  # requests in flight, over all threads
    threads: int
    iops: float
    throughput: float
    latency: float  # the mean
    client_bound: bool


class SavedLoadTrial(Struct):
    """A run in the search for an application's capacity."""

    load: float
    verdict: str
    measured: dict[str, float]  # the value of each metric that has a limit
    missed: list[str]  # the codes of its invalidating findings, or else the metrics that failed
    busy: float | None = None  # the least share of its rate that a job with a mark achieved


class SavedApplication(Struct):
    jobs: list[str] = []
    mark: float = 0.0
    model: str = ""
    whole_units: bool = False
    note: str = ""
    limits: list[str] = []  # those that are the same at every load
    trials: list[SavedLoadTrial] = []


class SavedScaling(Struct):
    """The jobs of a suite whose times are scaled to a full size."""

    full_size: int
    jobs: list[str]


class SavedSteadyState(Struct):
    """Times are seconds from the end of the warm-up."""

    reached: bool
    start: float
    end: float
    rounds: dict[str, list[float]]  # the window's iops, throughput and mean latency


class SavedStall(Struct):
    time: str  # when it began, in ISO 8601
    seconds: float


class SavedOpLog(Struct):
    path: Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
    source: Annotated[int, Meta(ge=0, lt=2**32)]  # marks this run's records
    started: str  # what their times count from
    rows: int
    dropped: int
    series: Annotated[list[str], Meta(min_length=1)]  # the names for their numbers
    errors: list[str]


class SavedDetails(Struct):
    """One run's evidence for its findings."""

    error_examples: dict[str, str] = {}  # the first message of each kind of error
    issued: dict[str, dict[str, int]] = {}  # each series' ops and bytes, with warm-up and cool-down
    warmed: bool = True  # False if the run ended within its warm-up
    abandoned: bool = False  # I/O was left in flight on storage that hangs
    suspended_seconds: float = 0.0
    throttled_seconds: float = 0.0  # by a cgroup's CPU quota

    stalls: list[SavedStall] = []
    # Of pauses in which storbench was itself suspended. Older releases' results lack the key.
    unobserved_seconds: float = 0.0
    steady: SavedSteadyState | UnsetType = UNSET
    op_log: SavedOpLog | UnsetType = UNSET
    qualified: SavedRequest | UnsetType = UNSET
    scaled: dict[str, SavedScaling] = {}  # by suite
    applications: dict[str, SavedApplication] = {}  # by suite
    title: str = ""  # what the user calls the storage
    trials: list[SavedTrial] = []
    imported: str = ""  # the tool whose report this was read from

    # Block runs.
    ios_by_depth: list[int] = []
    ios_in_grown_batches: int = 0
    reached_device: dict[str, float | Literal["unknown"]] = {}
    zero_reads: float = 0.0  # the share of the reads that gave zeros which were not asked for
    device_traffic: dict[str, dict[str, int]] = {}
    disk_stats: dict[str, dict[str, int]] = {}  # the change in each disk's counters over `msec`
    paths: dict[str, float] = {}  # each path's share of a multipath device's requests
    unknown: dict[str, str] = {}  # for a finding that could not be checked, why not
    changed: list[tuple[str, int, int]] = []  # the path, start and end of each range written to
    written: dict[str, Any] = {}  # what `verify` needs to check it later
    written_by_another_job: list[str] = []
    read_back: dict[str, Any] = {}  # the result of reading the writes back

    # S3 runs.
    prefixes: dict[str, str] = {}

    # Cluster runs. Times are seconds.
    start_skew: float = 0.0
    clock_offset: float = 0.0
    clock_error: float = 0.0


def check_details(details: dict[str, Any]) -> None:
    saved = convert(details, SavedDetails, "details")
    for place, stall in enumerate(saved.stalls):
        parse_time(stall.time, f"details.stalls.{place}.time")
    for application in saved.applications.values():
        for name in (name for trial in application.trials for name in trial.measured):
            parse_metric(name)
        for text in application.limits:
            parse_limit(text)
    if saved.op_log is not UNSET:
        parse_time(saved.op_log.started, "details.op_log.started")


def check_workload(workload: dict[str, Any], field: str) -> None:
    """Also of some of a workload's options, as a sweep's point has."""
    for place, stage in enumerate(convert(workload, _saved_workload(), field).stages):
        for name, job in stage.items():
            check_workload(job, f"{field}.stages.{place}.{name}")


@cache
def _saved_workload() -> type[Any]:
    """The options of every kind of workload, with the types that they are declared with."""
    types: dict[str, list[Any]] = {}
    for kind in KINDS.values():
        declared = {field.name: field.type for field in dataclasses.fields(kind.workload)}
        for name, option in kind.workload.options().items():
            if not option.secret:
                types.setdefault(name, []).extend(get_args(declared[name]))
    types["data"] = [str]  # bytes are saved as text
    types["headers"] = [list[str]]  # only their names are saved
    options = [(name, reduce(operator.or_, choices), UNSET) for name, choices in types.items()]
    stages = list[dict[str, dict[str, Any]]]
    return defstruct("SavedWorkload", [("kind", str, ""), ("stages", stages, []), *options])


def parse_time(text: str, field: str) -> datetime:
    with suppress(ValueError):
        time = datetime.fromisoformat(text)
        if time.tzinfo and 1900 < time.year < 9000:
            return time
    raise ValueError(f"{field} is {text!r}, not a plausible time with its time zone")
