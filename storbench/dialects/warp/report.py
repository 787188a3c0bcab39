"""A result as the lines of warp's report, which scripts search."""

from collections.abc import Iterator

from storbench.results.measurement import Metrics
from storbench.results.result import Result
from storbench.results.series import Latency, np

_NAMES = {"delete": "DELETE", "get": "GET", "list": "LIST", "put": "PUT", "head": "STAT"}
_REQUESTS = {"Avg": "mean", "50%": "p50", "90%": "p90", "99%": "p99"}
_REQUESTS |= {"Fastest": "min", "Slowest": "max", "StdDev": "stddev"}
_FIRST_BYTES = {"Avg": "mean", "Best": "min", "25th": "p25", "Median": "p50", "75th": "p75"}
_FIRST_BYTES |= {"90th": "p90", "99th": "p99", "Worst": "max", "StdDev": "stddev"}


def text_report(job: Result) -> str:
    ops = [op for op in _NAMES if op in job]
    lines = [line for op in ops for line in _operation(job, op, len(ops) == 1)]
    if len(ops) > 1:
        lines += [*_heading(job, "Total", job, 1), *_hosts(job, 1), *_segments(job, 1)]
    return "\n".join(lines)


def _objects_per_operation(job: Result, op: str) -> float:
    """To warp, a listing's objects are its keys. Each listing is of one prefix."""
    objects, prefixes = job.workload["objects"], job.workload["prefixes"]
    return float(objects / min(objects, prefixes)) if op == "list" else 1


def _operation(job: Result, op: str, is_alone: bool) -> Iterator[str]:
    metrics, objects = job[op], _objects_per_operation(job, op)
    yield from _heading(job, _NAMES[op], metrics, objects)
    if metrics.ops:
        yield f" * Reqs: {_times(metrics.latency, _REQUESTS)}"
    if f"{op}.ttfb" in job:
        yield f" * TTFB: {_times(job[f'{op}.ttfb'].latency, _FIRST_BYTES)}"
    if is_alone:
        yield from _hosts(job, _objects_per_request(job, op))
    yield from _segments(metrics, objects)


def _objects_per_request(job: Result, op: str) -> float:
    requests = sum(part.ops for name, part in job.by_op.items() if name.startswith("endpoint:"))
    return job[op].ops * _objects_per_operation(job, op) / max(requests, 1)


def _rates(throughput: float, objects: float, has_bytes: bool, space: str = " ") -> str:
    if not has_bytes:
        return f"{objects:.2f} obj/s"
    return f"{throughput / 2**20:.2f}{space}MiB/s, {objects:.2f} obj/s"


def _times(latency: Latency, names: dict[str, str]) -> str:
    return ", ".join(
        f"{word}: {getattr(latency, name) * 1e3:.1f}ms" for word, name in names.items()
    )


def _heading(job: Result, name: str, metrics: Metrics, objects: float) -> Iterator[str]:
    concurrency = job.workload["concurrency"] * (len(job.hosts) or 1)
    yield ""
    yield f"Report: {name}. Concurrency: {concurrency}. Ran: {job.seconds:.0f}s"
    yield f" * Average: {_rates(metrics.throughput, metrics.iops * objects, bool(metrics.bytes))}"
    if metrics.errors:
        yield f" * Errors: {metrics.errors}"


def _hosts(job: Result, objects: float) -> Iterator[str]:
    hosts = {name: part for name, part in job.by_op.items() if name.startswith("endpoint:")}
    if hosts:
        yield from ("", "Throughput by host:")
    for name, host in hosts.items():
        rates = _rates(host.throughput, host.iops * objects, bool(host.bytes))
        yield f" * {name.removeprefix('endpoint:')}: Avg: {rates}"


def _segments(metrics: Metrics, objects: float) -> Iterator[str]:
    """Whole seconds, or the timeline's own intervals once those are longer."""
    timeline = metrics.timeline
    width = max(1.0, float(timeline.widths[0]))
    firsts = np.unique(timeline.edges[:-1] // width, return_index=True)[1]
    segments = timeline.grouped(firsts)
    is_whole = segments.done.seconds >= 0.95 * width
    rates = sorted(zip(segments.throughput[is_whole], segments.iops[is_whole], strict=True))
    if len(rates) < 2:
        return
    yield from ("", f"Throughput, split into {len(rates)} x {width:g}s:")
    for word, place in (("Fastest", -1), ("50% Median", len(rates) // 2), ("Slowest", 0)):
        throughput, iops = rates[place]
        yield f" * {word}: {_rates(throughput, iops * objects, bool(metrics.bytes), '')}"
