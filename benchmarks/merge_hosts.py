"""Time and memory to merge many hosts' results: `python benchmarks/merge_hosts.py [HOSTS...]`.

Each host's result is as large as a run's gets: 256 intervals of reads and writes, with latencies
spread from tens of microseconds to tens of milliseconds. It is unpickled as it would be from a
worker; the network is left out.
"""

import pickle
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import timedelta

import numpy as np

from storbench.cluster.merge import Merger, outline
from storbench.results.file import dumps
from storbench.results.result import Result
from storbench.results.series import bucket_of
from storbench.results.timeline import MAX_INTERVALS, Timeline

INTERVAL_NS = 500_000_000
OPS_AN_INTERVAL = 20_000


def one_host() -> Result:
    random, cells = np.random.default_rng(1), []
    for series in (0, 1):
        for interval in range(MAX_INTERVALS):
            times = random.lognormal(np.log(1e6), 0.8, OPS_AN_INTERVAL).astype(np.int64)
            sums = (len(times), 4096 * len(times), 0, times.sum(), times.min(), times.max())
            cells.append((series, interval, sums, 0, np.bincount(bucket_of(times)).tobytes()))
    elapsed = MAX_INTERVALS * INTERVAL_NS
    timeline = Timeline.from_cells(["read", "write"], cells, INTERVAL_NS, elapsed)
    return Result(timeline, workload={"kind": "block"})


def measure(count: int) -> str:
    host = one_host()
    message = pickle.dumps(host)
    starts = [host.started + timedelta(microseconds=number) for number in range(count)]
    began = time.process_time()
    merger = Merger([replace(outline(host), started=start) for start in starts])
    for number, start in enumerate(starts):
        merger.add(f"host{number}", replace(pickle.loads(message), started=start))
    result = merger.result()
    seconds = time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    assert result.ops == result.latency.count == count * host.ops
    sizes = (count * len(message) / 2**20, peak, len(dumps(result)) / 2**20)
    return f"| {count:,} | {seconds:.1f} s | " + " | ".join(f"{s:,.0f} MiB" for s in sizes) + " |"


if __name__ == "__main__":
    print("| hosts | CPU time | results merged | peak memory | saved file |\n|---|---|---|---|---|")
    # A process each, so that the peaks are their own.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for row in pool.map(measure, map(int, sys.argv[1:] or (10, 100, 1000))):
            print(row)
