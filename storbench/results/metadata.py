"""What a result records beside its metrics. It is saved as JSON, and any key may be absent."""

from typing import Any, Literal, TypedDict


class Environment(TypedDict, total=False):
    """The client, and the storage as the client sees it."""

    host: str
    kernel: str
    machine: str
    cpu: str
    cpus: int
    memory: int
    versions: dict[str, str]
    storage: list[dict[str, Any]]  # of a block run's targets


class Qualified(TypedDict):
    """What `qualify` was asked."""

    suites: list[str]
    promises: dict[str, str]  # by metric, such as "5,000 IOPS"
    tolerance: float
    skipped: list[str]  # jobs that would have written to a device
    failed_checks: list[str]  # of a store's validation
    differences: list[str]  # settings of the client that are not as its vendor advises
    set_up_unchecked: bool  # a suite would have checked them, but found no storage of that vendor


class Trial(TypedDict):
    """A short run in the search for a job's depth."""

    depth: int  # requests in flight, over all threads
    threads: int
    iops: float
    throughput: float
    latency: float  # the mean
    client_bound: bool


class Steady(TypedDict):
    """Times are seconds from the end of the warm-up."""

    reached: bool
    start: float
    end: float
    rounds: dict[str, list[float]]  # the window's iops, throughput and mean latency


class Stall(TypedDict):
    time: str  # when it began, in ISO 8601
    seconds: float


class OpLog(TypedDict):
    path: str
    source: int  # marks this run's records
    started: str  # what their times count from
    rows: int
    dropped: int
    series: list[str]  # the names for their numbers
    errors: list[str]


class Details(TypedDict, total=False):
    """One run's evidence for its findings."""

    error_examples: dict[str, str]  # the first message of each kind of error
    issued: dict[str, dict[str, int]]  # each series' ops and bytes, with warm-up and cool-down
    warmed: bool  # False if the run ended within its warm-up
    abandoned: bool  # I/O was left in flight on storage that hangs
    suspended_seconds: float
    throttled_seconds: float  # by a cgroup's CPU quota

    stalls: list[Stall]
    # Of pauses in which storbench was itself suspended. Older releases' results lack the key.
    unobserved_seconds: float
    steady: Steady
    op_log: OpLog
    qualified: Qualified
    trials: list[Trial]
    imported: str  # the tool whose report this was read from

    # Block runs.
    ios_by_depth: list[int]
    ios_in_grown_batches: int
    reached_device: dict[str, float | Literal["unknown"]]
    zero_reads: float  # the share of the reads that gave zeros which were not asked for
    device_traffic: dict[str, dict[str, int]]
    disk_stats: dict[str, dict[str, int]]  # the change in each disk's counters over `msec`
    paths: dict[str, float]  # each path's share of a multipath device's requests
    unknown: dict[str, str]  # for a finding that could not be checked, why not
    changed: list[list[Any]]  # the path, start and end of each range that it wrote to
    written: dict[str, Any]  # what `verify` needs to check it later
    written_by_another_job: list[str]
    read_back: dict[str, Any]  # the result of reading the writes back

    # S3 runs.
    prefixes: dict[str, str]

    # Cluster runs. Times are seconds.
    start_skew: float
    clock_offset: float
    clock_error: float
