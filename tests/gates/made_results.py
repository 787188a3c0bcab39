"""Results whose figures are known exactly, for testing what judges them."""

import numpy as np

from storbench.base.findings import finding
from storbench.results.result import Result, pool_runs
from storbench.results.series import Series, bucket_of
from storbench.results.timeline import Timeline


def track(ops, latency=0.001, errors=0, size=4096):
    """One interval, in which every operation took the same time."""
    ns = round(latency * 1e9)
    counts = np.array([[ops], [ops * size], [errors]], np.int64)
    times = np.array([[ops * ns], [ns if ops else np.inf], [ns if ops else 0]], np.float64)
    kept = slice(bool(ops))
    return Series(*counts, *times, bucket_of(np.array([ns]))[kept], counts[0][kept])


def made(ops=100_000, latency=0.001, *, series=None, workload=None, findings=(), **fields):
    """A second of reads, or of `series`."""
    timeline = Timeline(np.array([0.0, 1.0]), series or {"read": track(round(ops), latency)})
    result = Result(timeline, workload={"kind": "block", **(workload or {})}, **fields)
    return result.with_findings(finding(code, f"evidence of {code}") for code in findings)


def repeated(rates, **fields):
    return pool_runs([made(rate, **fields) for rate in rates])
