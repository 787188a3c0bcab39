"""The block engine beside fio."""

import json
import os
from functools import partial
from pathlib import Path

from speed.harness import Ratio, Row, figures, storbench, timed
from storbench.base.units import format_count, format_duration, format_throughput

TUNED = ("--norandommap", "--iodepth_batch_submit=32", "--iodepth_batch_complete_max=32")
TUNED_URING = (*TUNED, "--ioengine=io_uring", "--fixedbufs", "--registerfiles")


def fio(seconds, *args):
    timing = ("--time_based", f"--runtime={seconds}s", "--ramp_time=500ms")
    report = ("--group_reporting", "--lat_percentiles=1", "--output-format=json")
    output = timed("fio", "--name=peer", "--bs=4k", *timing, *report, *args).output
    job = json.loads(output[output.index("{") :])["jobs"][0]
    done = max(job["read"], job["write"], key=lambda direction: direction["total_ios"])
    cpu = (job["usr_cpu"] + job["sys_cpu"]) / 100 * job["job_runtime"] / 1000
    return figures(done["total_ios"], done["io_bytes"], done["runtime"] / 1000, cpu) | {
        "median": done["lat_ns"]["percentile"]["50.000000"] / 1e9
    }


def ours(seconds, *args):
    return storbench("block", *args, f"--duration={seconds}", "--warmup=0.5")


def faster(peer, at_least):
    return Ratio("ops/s", "iops", format_count, (peer,), at_least=at_least)


def null_rows(seconds):
    null = partial(ours, seconds, "nowhere", "--engine=null")
    null_fio = partial(fio, seconds, "--ioengine=null", "--size=1G", "--rw=randread")
    yield Row(
        "null engine, random 4k, depth 64",
        {
            "ours": partial(null, "--queue-depth=64"),
            "tuned fio": partial(null_fio, *TUNED, "--iodepth=64"),
        },
        [faster("tuned fio", 8)],
    )
    yield Row(
        "null engine, depth 1",
        {"ours": partial(null, "--queue-depth=1"), "tuned fio": partial(null_fio, "--norandommap")},
        [faster("tuned fio", 2.5)],
    )
    yield Row(
        "null engine, two threads",
        {"ours": partial(null, "--threads=2"), "one thread": null},
        [faster("one thread", 1.9)],
    )
    target = 3 if "avx512f" in Path("/proc/cpuinfo").read_text() else 2
    yield Row(
        "null engine, fresh 128k writes",
        {
            "ours": partial(null, "--pattern=write", "--block-size=128k"),
            "fio": partial(null_fio, "--rw=write", "--bs=128k", "--refill_buffers"),
        },
        [Ratio("throughput", "throughput", format_throughput, ("fio",), at_least=target)],
    )


def disk_rows(seconds, directory):
    file = directory / "disk"
    timed("storbench", "block", file, "--size=2G", "--ops=1")
    disk = partial(ours, seconds, file)
    disk_fio = partial(fio, seconds, f"--filename={file}", "--readonly", "--rw=randread")
    cheaper = partial(Ratio, "CPU per I/O", "cpu_per_op", format_duration)
    for engine, most_cpu in (("libaio", 0.6), ("io_uring", 1)):
        work = f"disk, 4k random, {engine}, 8 x 64"
        job = partial(disk, f"--engine={engine}", "--threads=8", "--queue-depth=64")
        peer = partial(
            disk_fio, "--direct=1", f"--ioengine={engine}", "--numjobs=8", "--iodepth=64"
        )
        ratios = [cheaper(("fio",), at_most=most_cpu), faster("fio", 0.97)]
        yield Row(work, {"ours": job, "fio": peer}, ratios)
        for cpu in sorted(os.sched_getaffinity(0))[:2]:  # one of them takes the disk's interrupts
            held = {
                "ours": partial(job, f"--cpus={cpu}"),
                "fio": partial(peer, f"--cpus_allowed={cpu}"),
            }
            yield Row(f"{work}, on CPU {cpu}", held, ratios)
    yield Row(
        "disk, 4k random, io_uring, 1 x 128",
        {
            "ours": partial(disk, "--engine=io_uring", "--queue-depth=128"),
            "tuned fio": partial(disk_fio, "--direct=1", *TUNED_URING, "--iodepth=128"),
        },
        [cheaper(("tuned fio",), at_most=0.8), faster("tuned fio", 0.97)],
    )
    yield Row(
        "disk, 4k random, libaio, 8 x 64, batch 32",
        {
            "ours": partial(
                disk, "--engine=libaio", "--threads=8", "--queue-depth=64", "--batch=32"
            ),
            "fio": partial(
                disk_fio, "--direct=1", "--ioengine=libaio", "--numjobs=8", "--iodepth=64"
            ),
        },
        [cheaper(("fio",), at_most=0.6)],
    )
    yield Row(
        "disk, 4k random, io_uring, 1 x 128, batch 32",
        {
            "ours": partial(disk, "--engine=io_uring", "--queue-depth=128", "--batch=32"),
            "tuned fio": partial(disk_fio, "--direct=1", *TUNED_URING, "--iodepth=128"),
        },
        [cheaper(("tuned fio",), at_most=0.85)],
    )
    yield Row(
        "disk, 4k random, depth 1",
        {
            "ours": partial(disk, "--queue-depth=1"),
            "fio": partial(disk_fio, "--direct=1", "--ioengine=io_uring"),
        },
        [Ratio("median latency", "median", format_duration, ("fio",), at_most=1.02)],
    )
    cached = ("--size=256M",)
    yield Row(
        "page cache, 4k random, io_uring, depth 64",
        {
            "ours": lambda: (
                _cache(file),
                disk(*cached, "--no-direct", "--no-drop-cache", "--queue-depth=64"),
            )[1],
            "tuned fio": lambda: (
                _cache(file),
                disk_fio(*cached, "--invalidate=0", *TUNED_URING, "--iodepth=64"),
            )[1],
        },
        [faster("tuned fio", 1.25)],
    )
    yield from _log_rows(seconds, file)


def _log_rows(seconds, file):
    log = f"--op-log={file.with_name('operations')}"
    yield Row(
        "operation log, null engine at 2.2M ops/s",
        {"ours": partial(ours, seconds, "nowhere", "--engine=null", "--max-rate=2.2M", log)},
        [
            Ratio("records/s", "logged_per_second", format_count, at_least=2e6),
            Ratio("records kept", "logged_share", "{:.2%}".format, at_least=1),
        ],
    )
    disk = partial(ours, seconds, file, "--engine=io_uring", "--queue-depth=128")
    yield Row(
        "operation log, disk, 4k random, io_uring, 1 x 128",
        {"ours": partial(disk, log), "no log": disk},
        [Ratio("CPU per I/O", "cpu_per_op", format_duration, ("no log",), at_most=1.03)],
    )


def _cache(file):
    with file.open("rb") as stream:
        for _ in range(256):
            stream.read(2**20)
