"""What the commands cost apart from their load: starting, planning and reporting."""

import json
import time
from datetime import datetime
from functools import cache, partial

from speed.harness import Ratio, Row, cost, peak_memory, timed, wall_time
from storbench.base.units import format_size
from storbench.minio import MinioServer

# Prints by how much reading a result's log raises the process's peak memory. That peak, unlike
# getrusage's, starts anew at exec.
_READ_LOG = """
import sys, pandas, storbench

def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)

result = storbench.load(sys.argv[1])
before = peak()
result.operations()
print((peak() - before) * 1024)
"""


def start_rows(directory):
    ready = ("block", directory / "ready", "--size=64M", "--ops=1")

    def first_io():
        timed("storbench", *ready)
        began = time.time()
        result = json.loads(timed("storbench", *ready, "--save=-").output)
        return {"wall": datetime.fromisoformat(result["started"]).timestamp() - began}

    def memory():
        job = ("nowhere", "--engine=null", "--size=100T", "--threads=8", "--duration=2")
        return peak_memory("storbench", "block", *job)

    yield Row(
        "random reads of 100 TiB, 8 threads",
        {"ours": memory},
        [Ratio("peak memory", "memory", format_size, at_most=100 * 2**20)],
    )
    yield Row(
        "`storbench --help`",
        {"ours": partial(cost, "storbench", "--help")},
        [wall_time(at_most=0.15)],
    )
    yield Row("start to first I/O on a ready file", {"ours": first_io}, [wall_time(at_most=0.15)])
    with MinioServer(parent=directory) as server:
        one_put = ("s3", server.url, "--op=put", "--object-size=1", "--ops=1")
        yield Row(
            "`storbench s3` with static keys and one request",
            {
                "ours": partial(cost, "storbench", *one_put, env=server.env),
                "`storbench block`": _warmed("storbench", *ready),
            },
            [wall_time(("`storbench block`",), at_most=1.3)],
        )


def _warmed(*command):
    """Its cost once an untimed run has laid out its files."""
    first = cache(partial(timed, *command))
    return lambda: (first(), cost(*command))[1]


def fio_rows(directory):
    """Each tool has files of its own, which an untimed run lays out."""

    def contender(tool, *job):
        (own := directory / f"fio-{tool[0]}").mkdir(exist_ok=True)
        common = ("--rw=randread", "--bs=4k", "--direct=1", "--time_based", "--runtime=1")
        return _warmed(*tool, f"--directory={own}", *common, *job)

    for work, job in {
        "200 clones": ("--name=clones", "--numjobs=200", "--size=1M", "--group_reporting"),
        "2,000 files": ("--name=files", "--nrfiles=2000", "--filesize=64k"),
        "3,000 files": ("--name=files", "--nrfiles=3000", "--filesize=64k"),
    }.items():
        yield Row(
            f"a fio job of 1 s with {work}",
            {"ours": contender(("storbench", "fio"), *job), "fio": contender(("fio",), *job)},
            [wall_time(("fio",), at_most=1)],
        )


def result_rows(directory):
    @cache
    def results():
        paths = [directory / f"result-{number}.json" for number in range(100)]
        job = (directory / "ready", "--size=64M", "--pattern=randrw", "--duration=3")
        timed("storbench", "block", *job, "--save", paths[0])
        for path in paths[1:]:
            path.write_bytes(paths[0].read_bytes())
        return paths

    def report(count):
        return cost("storbench", "report", *results()[:count], "--output", directory / "page.html")

    yield Row(
        "a report of 100 results",
        {"ours": partial(report, 100), "one result": partial(report, 1)},
        [wall_time(("one result",), at_most=8)],
    )

    def read_log():
        job = ("nowhere", "--engine=null", "--max-rate=2M", "--ops=3M", f"--op-log={log}")
        timed("storbench", "block", *job, "--save", saved)
        return {"memory": int(timed("python", "-c", _READ_LOG, saved).output)}

    log, saved = directory / "log", directory / "logged.json"
    yield Row(
        "`result.operations()` on 3M operations",
        {"ours": read_log, "the log's size": lambda: {"memory": log.stat().st_size}},
        [Ratio("peak memory", "memory", format_size, ("the log's size",), at_most=1.5)],
    )
