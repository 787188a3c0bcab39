"""`cached` and `buffered`: whether a block or files job measured the storage, or memory."""

import math
import mmap
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from storbench.base.findings import Finding, finding, without_overruled
from storbench.base.forks import owned
from storbench.base.units import format_duration, format_size
from storbench.linux.mounts import IN_MEMORY
from storbench.local.traffic import Stack, StorageRoute, top_of
from storbench.results.measurement import Details, Metrics
from storbench.results.result import Result
from storbench.workloads.block_options import SECTOR

REACHED = 0.9  # of the bytes of direct I/O
FASTER_THAN_STORAGE = 15e-6  # seconds; no disk or network answers a call this soon
_THROUGH_A_LAYER = 250e-6  # a FUSE pass-through or a loop device, which adds waiting of its own
_COPYING = 5e9  # bytes per second
_MEDIAN_TO_FASTEST = 5  # at most, for calls that memory answers: waking a server varies that much
LARGE_OP = 2**20  # bytes; a layer splits and copies it, so its latency can't rule out memory
_PROBE_SECONDS, _PROBE_CALLS = 0.2, 1000  # at most


class DataTransfer(NamedTuple):
    """A job's reads, or its writes."""

    op: str  # read or write
    series: tuple[str, ...]  # that time it: its own, then that of its syncs if they are apart
    direct: bool
    syncs: int  # that can't have shared their work
    buffered: str  # if the job chose the page cache, the advice on doing without
    own: int | None  # bytes that the kernel charged to the job
    calls: int = 1  # to the file system, in one operation of each series together
    smallest: int | None = None  # bytes in an operation, if that is known
    excused: float = 0.0  # the share of its bytes that need not reach a device


class Timing(NamedTuple):
    """Of operations that did not wait for each other."""

    fastest: float
    median: float
    size: float
    calls: int


Probe = Callable[[DataTransfer], Timing | None]


def judge(
    result: Result,
    route: StorageRoute,
    transfers: Sequence[DataTransfer],
    probe: Probe | None = None,
) -> tuple[list[Finding], Details]:
    """At most one finding, and the evidence. `probe` times operations that are made singly."""
    direct, synced = any(t.direct for t in transfers), any(t.syncs for t in transfers)
    from_mounts = in_memory(route, direct, synced)
    found = [from_mounts] if from_mounts else []
    shares: dict[str, float | Literal["unknown"]] = {}
    for transfer in transfers:
        share, shortfall = _weigh(result, route, transfer, probe)
        if _issued(result, transfer):
            shares[transfer.op] = "unknown" if share is None else round(share, 4)
        if shortfall and (transfer.direct or transfer.syncs):
            found.append(finding("cached", f"{shortfall} {_remedy(transfer)}"))
        elif shortfall or transfer.buffered:
            found.append(_buffered(transfer, share, shortfall))
    details: Details = {"reached_device": shares} if shares else {}
    if "unknown" in shares.values() and not any(each.invalidates for each in found):
        stack, path = max(route.stacks.items(), key=lambda item: not item[0][-1].is_countable)
        details["unknown"] = {"cached": f"{_place(stack, path)}, whose caches can't be seen."}
    return without_overruled(found)[:1], details


def in_memory(route: StorageRoute, direct: bool, synced: bool) -> Finding | None:
    """What the mounts alone show."""
    for stack, path in route.stacks.items():
        if top_of(stack).file_system in IN_MEMORY:
            what = "sync" if synced and not direct else "I/O"
            return finding(
                "cached" if direct or synced else "buffered",
                f"{_place(stack, path)}, which is only the page cache, so no {what} reached a "
                "device. Choose a path on a disk or a server.",
            )
        mounts = (layer.mount for layer in stack if layer.mount)
        if synced and any(mount.has("volatile", "fsync=volatile") for mount in mounts):
            message = f"{path} is on a volatile mount, which skips every sync."
            return finding("cached", f"{message} Choose another mount.")
    return None


def _place(stack: Stack, path: str) -> str:
    layers = []
    for layer in stack:
        if layer.mount:
            layers.append(layer.file_system)
        if layer.devices and layer is not stack[-1]:
            layers.append("a loop device")
    if not stack[-1].mount:
        layers.append("a device")
    return f"{path} is on {' over '.join(layers)}"


def _issued(result: Result, transfer: DataTransfer) -> int:
    return int(result.details["issued"][transfer.series[0]]["bytes"])


def _weigh(
    result: Result, route: StorageRoute, transfer: DataTransfer, probe: Probe | None
) -> tuple[float | None, str]:
    """The share that reached a device, if that is known; and the evidence, if it is too little."""
    if not (issued := _issued(result, transfer)):
        return None, ""
    is_raw = route.tops == route.ends and not any(layer.mount for layer in route.layers)
    is_charged = route.is_hidden_overlay and (transfer.own or 0) >= REACHED * issued
    if is_charged or (is_raw and transfer.direct):
        return 1.0, ""  # a device can't ignore O_DIRECT, and an overlay has no cache of its own
    if not (reached := route.reached(transfer.op, issued, transfer.own)):
        return None, ""
    share = min(1.0, reached.bytes / issued)
    known = share if reached.is_counted else None
    if reached.bytes >= _least(transfer, issued):
        return known, ""
    kind = ""
    if transfer.direct:
        kind = "direct "
    elif transfer.syncs:
        kind = "synced "
    stack, path = max(route.stacks.items(), key=lambda item: len(item[0]))
    amount = f"{share:.0%} of the {format_size(issued)} of {kind}{transfer.op}s"
    if reached.is_counted:
        return share, f"{_place(stack, path)}, and only {amount} reached a device."
    if seconds := _memory_latency(result, route, transfer, probe):
        return share, (
            f"{_place(stack, path)}, where disks and networks moved at most {amount}, and the "
            f"fastest took {format_duration(seconds)}, as it does in memory."
        )
    return None, ""


def _least(transfer: DataTransfer, issued: int) -> float:
    """The bytes that must reach a device, if the job did what it asked for."""
    if transfer.syncs and not transfer.direct:
        # A block that is rewritten between syncs goes out once, but each sync writes something.
        return min(issued, transfer.syncs * SECTOR) / 2
    if transfer.buffered and not transfer.direct:
        return 0
    return (REACHED - transfer.excused) * issued


def _memory_latency(
    result: Result, route: StorageRoute, transfer: DataTransfer, probe: Probe | None
) -> float:
    """The least latency, if apart from queueing it is that of memory; otherwise 0."""
    timed = [service(result, name) for name in transfer.series if name in result]
    if not (timed and result.seconds and all(each.ops for each in timed)):
        return 0
    # Over a known disk, the bytes had no other way to go, so a looser bound on latency will do.
    is_followed = all(end.is_countable or end.file_system in IN_MEMORY for end in route.ends)
    hops = min(sum(s.file_system != "overlay" for s in stack[:-1]) for stack in route.stacks)
    per_call = hops * _THROUGH_A_LAYER if is_followed else FASTER_THAN_STORAGE
    slack = math.inf if is_followed else _MEDIAN_TO_FASTEST

    def limit(size: float, calls: int = transfer.calls) -> float:
        return calls * per_call + size / _COPYING

    size = timed[0].bytes / timed[0].ops
    median = sum(each.latency.p50 for each in timed)
    turn = median / _in_flight(result)  # if they were served one at a time
    if turn > slack * limit(size) and size < LARGE_OP:
        return 0
    # Storage that serves many at once has as short a turn. Only a lone operation tells them apart.
    alone = probe(transfer) if probe else None
    if alone:
        fastest, most = alone.fastest, limit(alone.size, alone.calls)
        is_typical = alone.median < slack * most
    else:
        fastest = sum(each.latency.min for each in timed)
        most = limit(size if transfer.smallest is None else transfer.smallest)
        is_typical = turn < limit(size) or median < slack * limit(size)
    return fastest if is_typical and fastest < most else 0


def service(result: Result, op: str) -> Metrics:
    """Its latencies without the wait for an open loop's backlog."""
    return result[f"{op}.service" if f"{op}.service" in result else op]


def _in_flight(result: Result) -> float:
    """On average, by Little's law, and at least one."""
    timed = (service(result, op) for op in result.by_op if "." not in op)
    return max(1.0, sum(t.latency.mean * t.ops for t in timed if t.ops) / result.seconds)


def _remedy(transfer: DataTransfer) -> str:
    if transfer.direct:
        return (
            "A cache ignored O_DIRECT, or the data was compressed. Test the storage under it, or "
            "turn that cache off."
        )
    return "The syncs did not make the data durable. Check the mount, and what lies under it."


def _buffered(transfer: DataTransfer, share: float | None, shortfall: str) -> Finding:
    if shortfall:
        cause = "A cache answered the rest, or the file system compressed or inlined it."
        return finding("buffered", f"{shortfall} {cause}")
    if share is not None and round(share, 2) < 1:
        seen = f"only {share:.0%} of the {transfer.op}s reached a device"
        text = f"The I/O went through the page cache, and {seen}."
    elif transfer.op == "read":
        text = "The I/O went through the page cache, which may have answered the reads."
    else:
        text = "The I/O went through the page cache, so a write can end before it is stored."
    return finding("buffered", f"{text} {transfer.buffered}")


def time_singly(file: int, span: range, size: int, transfer: DataTransfer) -> Timing | None:
    """Time small calls, one at a time. A write puts back the bytes that it has just read."""
    times: list[float] = []
    end = time.perf_counter() + _PROBE_SECONDS
    # A call that hangs may outlast the run, and the descriptor with it.
    with suppress(OSError), owned(os.dup(file)) as own, mmap.mmap(-1, size) as block:
        while len(times) < _PROBE_CALLS and time.perf_counter() < end:
            offset = span[int.from_bytes(os.urandom(8)) % len(span)]
            began = time.perf_counter()
            if os.preadv(own, [block], offset) < size:
                continue
            if transfer.op == "write":
                if not any(block[:]):
                    continue  # writing to a hole would fill it
                began = time.perf_counter()
                if began > end:
                    break
                os.pwritev(own, [block], offset)
                if "sync" in transfer.series:
                    os.fdatasync(own)
            times.append(time.perf_counter() - began)
    if not times:
        return None
    return Timing(min(times), sorted(times)[len(times) // 2], size, transfer.calls)
