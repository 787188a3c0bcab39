"""What the commands cost apart from their load: starting, planning and reporting."""

import json
import time
from datetime import datetime
from functools import cache, partial

from speed.harness import Ratio, Row, cost, peak_memory, timed, wall_time
from storbench.base.units import format_size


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
    yield Row("start to first I/O on a ready file", {"ours": first_io}, [wall_time(at_most=0.4)])


def fio_rows(directory):
    """Each tool has files of its own, which an untimed run lays out."""

    def contender(tool, *job):
        (own := directory / f"fio-{tool[0]}").mkdir(exist_ok=True)
        common = ("--rw=randread", "--bs=4k", "--direct=1", "--time_based", "--runtime=1")
        command = (*tool, f"--directory={own}", *common, *job)
        first = cache(partial(timed, *command))
        return lambda: (first(), cost(*command))[1]

    for work, job in {
        "256 clones": ("--name=clones", "--numjobs=256", "--size=1M", "--group_reporting"),
        "2,000 files": ("--name=files", "--nrfiles=2000", "--filesize=64k"),
    }.items():
        yield Row(
            f"a fio job of 1 s with {work}",
            {"ours": contender(("storbench", "fio"), *job), "fio": contender(("fio",), *job)},
            [wall_time(("fio",), at_most=1)],
        )


def report_rows(directory):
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
