"""What `record` saw on a device, and the suite that puts the same load on another."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from storbench.base.text import printable, wrap
from storbench.base.units import exact_size, format_duration, format_size, format_throughput
from storbench.linux.devices import SECTOR, setting, whole_disk
from storbench.linux.storage import Storage
from storbench.linux.throttles import Throttle
from storbench.workloads.block_options import MAX_BLOCK_SIZE

LEAST_LIMIT = 0.001  # seconds
_PAGE = 4096
_BYTES_PER_IO = 64 * 1024  # cost as much as one I/O does, roughly as cloud volumes are sold
_LARGE = 256 * 1024  # a mean size that only sequential I/O reaches
_NEAR_LIMIT = 0.9
_NOISE = 0.02  # a share that I/Os in flight at the ends of a period can explain
_MOST_THREADS = 64
_WIDTH = 98


class Period(NamedTuple):
    end: float  # by the wall clock
    seconds: float
    counts: Counter[str]  # as ActivityCounter names them
    throttled: dict[Throttle, int]  # what each capped cgroup issued

    def rate(self, name: str) -> float:
        return self.counts[name] / self.seconds

    @property
    def iops(self) -> float:
        return self.rate("read_ios") + self.rate("write_ios")

    @property
    def throughput(self) -> float:
        return (self.rate("read_sectors") + self.rate("write_sectors")) * SECTOR

    def latency(self, op: str) -> float:
        """The mean, in seconds."""
        return self.counts[f"{op}_ticks"] / 1000 / max(self.counts[f"{op}_ios"], 1)


# In I/Os per second. The load picks the busiest period. Another that peaks elsewhere is noted.
FIGURES: dict[str, Callable[[Period], float]] = {
    "load": lambda period: period.iops + period.throughput / _BYTES_PER_IO,
    "reads": lambda period: period.rate("read_ios"),
    "writes": lambda period: period.rate("write_ios"),
    "throughput": lambda period: period.throughput / _BYTES_PER_IO,
}


class RecordedJob(NamedTuple):
    op: str  # "read" or "write"
    rate: float
    size: float  # the mean, in bytes
    latency: float  # the mean, in seconds
    is_sequential: bool
    sync_latency: float | None = None  # None unless a sync follows each write

    def __str__(self) -> str:
        what = f"{self.op}s" if self.sync_latency is None else "synced writes"
        sync = "" if self.sync_latency is None else f", and {_time(self.sync_latency)} to sync"
        return (
            f"{_rate(self.rate)} {what} per second, of {format_size(self.size)} on average, "
            f"with a mean latency of {_time(self.latency)}{sync}"
        )


@dataclass(frozen=True, repr=False)
class Recording:
    """`text` is the suite, `jobs` the load in it, and `notes` what to know before relying on it."""

    path: str
    storage: Storage
    started: datetime
    seconds: int
    periods: dict[str, Period]  # the highest of each of FIGURES
    ending: str = ""  # why it ended early

    def __repr__(self) -> str:
        return f"<Recording of {self.path}: {'; '.join(map(str, self.jobs.values()))}>"

    @property
    def busiest(self) -> Period:
        return self.periods["load"]

    @property
    def heading(self) -> str:
        period = self.busiest
        start = datetime.fromtimestamp(period.end - period.seconds, self.started.tzinfo)
        return (
            f"In {self.seconds:,} s on {self._devices}, the busiest {period.seconds:.0f} s began "
            f"at {start:%Y-%m-%d %H:%M:%S %Z}:"
        )

    @property
    def _devices(self) -> str:
        return ", ".join(device.name for device in self.storage.devices)

    @cached_property
    def jobs(self) -> dict[str, RecordedJob]:
        """Together they give a device the requests and bytes that this one got.

        The writes include those of the file system's journal. So the jobs overwrite in place and
        call fdatasync, for which a journal writes nothing more.
        """
        period, jobs = self.busiest, {}
        if reads := period.rate("read_ios"):
            jobs["reads"] = self._job("read", reads, period.latency("read"))
        # A sync reaches a device as an empty flush, which counts as a write too. A journal's
        # commit can flush twice, so at most every other write is taken for one.
        counted = period.rate("write_ios")
        syncs = min(period.rate("flush_ios"), counted / 2)
        if writes := counted - syncs:
            flush = period.latency("flush")
            mean = period.latency("write")
            job = self._job("write", writes, max(mean, (mean * counted - flush * syncs) / writes))
            jobs["writes"] = job._replace(rate=writes - syncs)
            jobs["synced-writes"] = job._replace(rate=syncs, is_sequential=True, sync_latency=flush)
            if writes - syncs < _NOISE * writes:
                del jobs["writes"]
        # A job with a handful of I/Os would pass or fail by chance.
        least = min(1.0, max(job.rate for job in jobs.values()))
        return {name: job for name, job in jobs.items() if job.rate >= least}

    def _job(self, op: str, rate: float, latency: float) -> RecordedJob:
        size = self.busiest.rate(f"{op}_sectors") * SECTOR / rate
        size = min(max(size, SECTOR), MAX_BLOCK_SIZE)
        is_sequential = size >= _LARGE or self.busiest.rate(f"{op}_merges") >= rate
        return RecordedJob(op, rate, size, latency, is_sequential)

    @property
    def at_limit(self) -> str:
        """The evidence that the recorded volume held the application back, if there is any."""
        period = self.busiest
        consequence = "The application probably wanted more than it got; ask for a higher load."
        for throttle, issued in period.throttled.items():
            if issued / period.seconds >= _NEAR_LIMIT * throttle.limit:
                is_iops = throttle.unit == "iops"
                cap = f"{throttle.limit:,} IOPS" if is_iops else format_throughput(throttle.limit)
                return (
                    f"The recorded volume was at its limit: {throttle.op}s reached the cap of "
                    f"{cap} in the cgroup {throttle.group}. {consequence}"
                )
        # Some kernels count a whole tick as busy for any I/O in it, so the queue must agree.
        busy = min(period.rate("io_ticks") / 1000, 1)
        queue = (period.rate("read_ticks") + period.rate("write_ticks")) / 1000
        if min(busy, queue) < _NEAR_LIMIT:
            return ""
        return (
            f"The recorded volume may have been at its limit: it was busy {busy:.0%} of the time, "
            f"with a mean of {queue:,.1f} I/Os in flight. If so, the application wanted more than "
            "it got; ask for a higher load."
        )

    @cached_property
    def notes(self) -> list[str]:
        """On this recording. The suite adds what holds for every one."""
        early = self.ending and f"The recording ended early, since {self.ending}."
        notes = (self.at_limit, early, self._note_on_syncs(), *self._left_out())
        return [note for note in notes if note]

    def _note_on_syncs(self) -> str:
        period = self.busiest
        if not period.rate("write_ios") >= 1:
            return ""
        caches = [setting(whole_disk(each) / "queue/write_cache") for each in self.storage.devices]
        if not period.counts["flush_ios"] and "write back" not in caches:
            return (
                "Syncs can't be seen on this volume, which has no write cache to flush. If the "
                "application syncs and the next volume has a cache, add fdatasync = 1 to "
                "[jobs.writes]."
            )
        is_shared = period.counts["disk_write_ios"] > (1 + _NOISE) * period.counts["write_ios"]
        if is_shared and "synced-writes" in self.jobs:
            return (
                "Only whole disks count flushes, and this volume's disk had other writes too, so "
                "some of the syncs may be a neighbour's."
            )
        return ""

    def _left_out(self) -> Iterator[str]:
        for name, peak in self.periods.items():
            there, here = FIGURES[name](peak), FIGURES[name](self.busiest)
            if there > max(1.25 * here, FIGURES["load"](self.busiest) / 10):
                end = datetime.fromtimestamp(peak.end, self.started.tzinfo)
                figure = f"{_rate(there)} per second"
                if name == "throughput":
                    figure = format_throughput(peak.throughput)
                yield (
                    f"The {name} peaked at another time, near {end:%Y-%m-%d %H:%M:%S}, at "
                    f"{figure}. To test that load too, record it by itself."
                )
        if (discards := self.busiest.rate("discard_ios")) >= 1:
            yield f"The suite leaves out {_rate(discards)} discards per second."
        if len(self.storage.devices) > 1:
            yield "The counts are the sum of several devices, so a mirror's copies are in them."
        if any(job.size < (1 - _NOISE) * _PAGE for job in self.jobs.values()):
            yield "For a volume with 4 KiB sectors, raise the smaller block sizes to 4K."

    @cached_property
    def text(self) -> str:
        lines = [
            "# Written by `storbench record`.",
            *_comment(self.heading),
            *(line for job in self.jobs.values() for line in _comment(f"- {job}", "  ")),
            *_comment(
                "That is one unit of load. To hold another volume to it, and see the headroom:"
            ),
            "#     storbench qualify DIRECTORY --suite THIS_FILE [--load N]",
        ]
        for note in (*self.notes, _UNSEEN, _JOURNAL):
            lines += ["#", *_comment(note)]
        lines += [
            "",
            f"description = {_string(f'The busiest period recorded on {self.path}.')}",
            f"source = {_string(f'The counters of {self._devices}, {self.started:%Y-%m-%d}')}",
            'unit = "times the recorded load"',
            "load = 1",
            *([f"note = {_string(_AT_LIMIT)}"] if self.at_limit else []),
            "",
            *_comment("Each limit is twice the mean latency that was seen, and at least 1 ms."),
            "[defaults]",
            'duration = "10s"',
        ]
        for name, job in self.jobs.items():
            lines += ["", f"[jobs.{name}]", *_options(job)]
        return "\n".join(lines) + "\n"


_AT_LIMIT = "The recorded volume seemed to be at its limit, so the application may want more."
_UNSEEN = (
    "What counters can't show: offsets, so I/O is taken for random unless it was large, merged or "
    "synced; the spread of sizes and latencies; bursts within the period; which I/Os wait for "
    "which; syncs that shared a flush, or any before Linux 5.5; reads that a cache answered; and "
    "whether the application would have done more on a faster volume. They count all of the "
    "device's I/O, whoever made it."
)
_JOURNAL = (
    "The writes include those of the file system's journal. The jobs overwrite in place, so ext4 "
    "and XFS add none again; a copy-on-write file system does."
)


def _options(job: RecordedJob) -> Iterator[str]:
    limits = {job.op: job.latency, "sync": job.sync_latency}
    most = {op: max(2 * seen, LEAST_LIMIT) for op, seen in limits.items() if seen is not None}
    yield f'pattern = "{"" if job.is_sequential else "rand"}{job.op}"'
    yield f'block_size = "{block_sizes(job.size)}"'
    yield f"unit_rate = {round(job.rate, 2 if job.rate < 100 else None)}"
    # Room for several times the I/Os that are in flight at the limits.
    depth = math.ceil(4 * job.rate * sum(most.values()))
    if job.sync_latency is None:
        yield f"queue_depth = {min(max(depth, 32), 1024)}"
    else:
        yield 'engine = "sync"'
        yield f"threads = {min(max(depth, 4), _MOST_THREADS)}"
        yield "fdatasync = 1"
    texts = (f'"{op}.mean <= {round(limit * 1000, 2):g}ms"' for op, limit in most.items())
    yield f"limits = [{', '.join(texts)}]"


def block_sizes(mean: float) -> str:
    """A size that direct I/O accepts, or the two around the mean, weighted to give it."""
    step = _PAGE if mean >= (1 - _NOISE) * _PAGE else SECTOR
    nearest = round(mean / step) * step
    if abs(nearest - mean) <= _NOISE * mean:
        return exact_size(nearest)
    below = int(mean // step) * step
    share = round(100 * (mean - below) / step)
    return f"{exact_size(below)}={100 - share},{exact_size(below + step)}={share}"


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.1f}"


def _time(seconds: float) -> str:
    """The counters are in milliseconds, so a short period's total can be zero."""
    return format_duration(seconds) if seconds >= 1e-5 else "under 10 us"


def _comment(text: str, indent: str = "") -> list[str]:
    return [f"# {line}" for line in wrap(text, _WIDTH, indent)]


def _string(text: str) -> str:
    """As TOML. What can't be printed, such as a line break in a path, is spelled out."""
    return '"' + printable(text).replace("\\", "\\\\").replace('"', '\\"') + '"'
