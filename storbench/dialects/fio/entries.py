"""The runs, hosts and jobs in a file of fio's JSON, each as it last stood."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from msgspec import Struct, field

from storbench.base.errors import Refused
from storbench.base.findings import Finding
from storbench.base.forms import check_bounds, convert
from storbench.dialects.fio.options import NAMES, OptionText, Section

Json: TypeAlias = dict[str, Any]

_START = re.compile(r'\{(?=\s*"fio version")')
_ANY_START = re.compile(r'(?m)^[ \t]*\{(?=\s*")')  # for a report whose keys were sorted
_SIGNAL = re.compile(r"(?m)^(?:<\S+> )?(fio: terminating on signal \d{1,3})")
_LONGEST_OPTION = 4096
_ALL_CLIENTS = "All clients"


# The types of the fields of fio's JSON that are read. Any may be absent.
class _FioLatency(Struct):
    min: float = 0
    max: float = 0
    mean: float = 0
    stddev: float = 0
    N: int = 0
    percentile: dict[str, float] = {}
    bins: dict[str, int] = {}


class _FioDirection(Struct):
    total_ios: int = 0
    io_bytes: int = 0
    runtime: float = 0
    iops: float = 0
    lat_ns: _FioLatency = field(default_factory=_FioLatency)
    clat_ns: _FioLatency = field(default_factory=_FioLatency)
    slat_ns: _FioLatency = field(default_factory=_FioLatency)


class _FioSteadyState(Struct):
    attained: int = 0


class _FioJob(Struct):
    jobname: str = ""
    hostname: str = ""
    port: int = 0
    groupid: int = 0
    error: int = 0
    total_err: int = 0
    eta: int = 0
    elapsed: int = 0
    usr_cpu: float = 0
    sys_cpu: float = 0
    job_runtime: float = 0
    job_start: float = 0
    options: dict[str, str] = field(default_factory=dict, name="job options")
    read: _FioDirection = field(default_factory=_FioDirection)
    write: _FioDirection = field(default_factory=_FioDirection)
    trim: _FioDirection = field(default_factory=_FioDirection)
    mixed: _FioDirection = field(default_factory=_FioDirection)
    sync: _FioDirection = field(default_factory=_FioDirection)
    steadystate: _FioSteadyState = field(default_factory=_FioSteadyState)


class _FioAdditions(Struct):
    """What `storbench fio` adds."""

    status: str = ""
    findings: tuple[Finding, ...] = ()


class _FioReport(Struct):
    version: str = field(name="fio version")
    timestamp: float = 0
    timestamp_ms: float = 0
    options: dict[str, str] | list[dict[str, str | int]] = field(
        default_factory=dict, name="global options"
    )
    jobs: tuple[_FioJob, ...] = ()
    client_stats: tuple[_FioJob, ...] = ()
    storbench: _FioAdditions = field(default_factory=_FioAdditions)


@dataclass(frozen=True)
class JobFigures:
    """The figures of one thread or, with `group_reporting`, of a group."""

    figures: Json
    options: dict[str, str]  # the global ones too
    host: str  # empty unless fio ran with --client

    @cached_property
    def job(self) -> Section:
        job = Section("", [])
        for name, text in self.options.items():
            with suppress(Refused):
                job.apply(OptionText(name, text))
        return job

    @property
    def key(self) -> tuple[object, ...]:
        """The same for its clones, and in each report of a run."""
        return self.figures["jobname"], self.figures["groupid"], *self.options.items()

    @cached_property
    def times(self) -> dict[str, float]:
        """The seconds of each direction that did I/O, from its rate, which has more digits."""
        ways: list[str] = [way for way in ("read", "write", "trim") if way in self.figures]
        ways = ways or ["mixed"]
        done = {way: self.figures[way] for way in ways if self.figures[way]["total_ios"]}
        return {
            way: each["total_ios"] / each["iops"] if each["iops"] else each["runtime"] / 1000
            for way, each in done.items()
        }

    @property
    def is_idle(self) -> bool:
        return not (self.times or self.figures["error"])

    @property
    def start(self) -> float:
        """In seconds since 1970, after any ramp; 0 in older versions, and until the job begins."""
        return float(self.figures.get("job_start", 0) / 1000)


@dataclass(frozen=True)
class Run:
    """One report of fio's."""

    report: Json
    signal: str  # fio's note that a signal ended the run, if it printed one

    @property
    def written(self) -> float:
        return float(self.report.get("timestamp_ms", self.report["timestamp"] * 1000) / 1000)

    @cached_property
    def _globals(self) -> dict[tuple[str, int] | None, dict[str, str]]:
        """Since fio 3.39, each of several clients has its own, by its address."""
        given = self.report.get("global options", {})
        if isinstance(given, dict):
            return {None: _known(given)}
        return {_address(each): _known(each) for each in given}

    @cached_property
    def hosts(self) -> dict[tuple[str, int], str]:
        """Each client's name, with its port if two clients share a host name."""
        listed = map(_address, self.report.get("client_stats", ()))
        addresses = sorted({*listed, *filter(None, self._globals)})
        is_unique = len({name for name, _ in addresses}) == len(addresses)
        return {(name, port): name if is_unique else f"{name}:{port}" for name, port in addresses}

    def _entry(self, figures: Json) -> JobFigures:
        shared = self._globals.get(_address(figures), self._globals.get(None, {}))
        options = {**shared, **_known(figures.get("job options", {}))}
        return JobFigures(figures, options, self.hosts.get(_address(figures), ""))

    @cached_property
    def all_clients(self) -> JobFigures | None:
        """The sum of all entries before it. Only fio has their histograms to add."""
        sums = (f for f in self.report.get("client_stats", ()) if f["jobname"] == _ALL_CLIENTS)
        return next(map(self._entry, sums), None)

    @cached_property
    def entries(self) -> list[JobFigures]:
        """Without the blank one that fio lists for each job with `stats=0`."""
        clients = self.report.get("client_stats", ())
        listed = self.report.get("jobs") or [f for f in clients if f["jobname"] != _ALL_CLIENTS]
        entries = [e for e in map(self._entry, listed) if e.figures["jobname"] or not e.is_idle]
        has_status_reports = clients and clients[-1]["jobname"] != _ALL_CLIENTS
        return _latest(entries) if has_status_reports else entries


def _known(options: Json) -> dict[str, str]:
    """Every entry gets a copy of the global options, so their number and length are bounded."""
    return {name: str(text)[:_LONGEST_OPTION] for name, text in options.items() if name in NAMES}


def _address(figures: Json) -> tuple[str, int]:
    return str(figures.get("hostname", "")), int(figures.get("port", 0))


def _latest(entries: Sequence[JobFigures]) -> list[JobFigures]:
    """Under --status-interval a client sends all its entries again, and one list gets them all."""
    sent: dict[object, list[JobFigures]] = {}
    for entry in entries:
        sent.setdefault((entry.host, entry.key), []).append(entry)
    latest = []
    for clones in sent.values():
        job = clones[0].job
        latest += clones[-1:] if job["group_reporting"] else clones[-job["numjobs"] :]
    return latest


def runs_in(text: str) -> Iterator[Run]:
    """The last report of each run: `fio >> file` adds runs, and --status-interval adds reports."""
    last = None
    for run in _reports(text):
        if last and _continues(last, run):
            run = replace(run, signal=last.signal or run.signal)
        elif last:
            yield last
        last = run
    if last:
        yield last


def _reports(text: str) -> Iterator[Run]:
    start = _START if _START.search(text) else _ANY_START
    end, match = 0, start.search(text)
    while match:
        notes = text[end : match.start()]
        report, end = json.JSONDecoder().raw_decode(text, match.end() - 1)
        match = start.search(text, end)
        if not match:
            notes += text[end:]
        if "fio version" in report:
            check_bounds(report)
            convert(report, _FioReport)
            version = report["fio version"]
            if re.match(r"fio-[012]\.", version):
                raise Refused(f"it is from {version}, and only the reports of fio 3 can be read")
            signal = _SIGNAL.search(notes)
            yield Run(report, signal[1] if signal else "")


def _continues(earlier: Run, later: Run) -> bool:
    """Whether `earlier` is only a status report of the same run."""
    if earlier.hosts or [e.key for e in earlier.entries] != [e.key for e in later.entries]:
        return False
    if own := earlier.report.get("storbench"):
        return bool(own["status"] == "interrupted")
    if all(entry.is_idle for entry in earlier.entries):
        return True
    before, after = earlier.entries[0], later.entries[0]
    if before.start and after.start and not after.job["ramp_time"]:
        return before.start == after.start
    return _latest_start(later) < earlier.written <= later.written


def _latest_start(run: Run) -> float:
    """fio began no later than this."""
    start = min(
        (entry.start or run.written - max(entry.times.values(), default=0))
        - (entry.job["ramp_time"] or 0)
        for entry in run.entries
    )
    if (elapsed := run.entries[0].figures.get("elapsed")) is None:
        return float(start)
    # That is fio's whole time so far, rounded up to seconds.
    return float(min(max(start, run.written - elapsed), run.written - elapsed + 1))
