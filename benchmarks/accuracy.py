"""storbench beside fio on devices of known speed and latency: the tables of docs/accuracy.md.

Run it as root on a quiet machine: .venv/bin/python benchmarks/accuracy.py
It exits with 1 if a figure of storbench's is outside its bound.
"""

import ctypes
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import storbench as sb
from storbench.results.checks import describe_host
from storbench.results.series import Ints, Latency

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from beds import MiB, find_program, io_cap, loop_device, nbd_file  # noqa: E402

# A cgroup grants I/O a tenth of a second at a time, so a shorter run can be 1% out by that alone.
CAP_SECONDS = 12
LATENCY_SECONDS = 3
# The cgroup's limit, with the pattern and block size that reach it.
CAPS = [
    ("read_iops", 80_000, "randread", 4096),
    ("write_iops", 5000, "randwrite", 4096),
    ("read_bytes", 500 * MiB, "read", MiB),
]
DELAYS = (0.002, 0.010)  # at depth 1: deeper, nbdfuse at times makes one read wait for another
PERCENTILES = (50, 90, 99, 99.9, 99.99)


class Row(NamedTuple):
    label: str
    reference: float
    storbench: float
    fio: float


def fio(path: object, pattern: str, size: int, depth: int, seconds: int, *extra: str) -> Any:
    job = [f"--filename={path}", f"--rw={pattern}", f"--bs={size}", f"--iodepth={depth}"]
    job += ["--ioengine=libaio", "--direct=1", "--time_based", f"--runtime={seconds}", *extra]
    command = [find_program("fio"), "--name=job", "--output-format=json", *job]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return report["jobs"][0]["write" if "write" in pattern else "read"]


def fio_latencies(path: object, depth: int, seconds: int) -> tuple[Ints, dict[str, int]]:
    """Every I/O's total latency in nanoseconds, from fio's log, and fio's own percentiles."""
    with tempfile.TemporaryDirectory() as directory:
        wanted = f"--percentile_list={':'.join(map(str, PERCENTILES))}"
        extra = (f"--write_lat_log={directory}/job", "--lat_percentiles=1", wanted)
        report = fio(path, "randread", 4096, depth, seconds, *extra)
        logged = np.loadtxt(f"{directory}/job_lat.1.log", np.int64, delimiter=",", usecols=1)
    return logged, report["lat_ns"]["percentile"]


def against_caps() -> Iterator[Row]:
    for name, limit, pattern, size in CAPS:
        with loop_device() as device, io_cap(device, **{name: limit}) as cap, cap.inside():
            job = sb.Block(device, pattern=pattern, block_size=size, engine="libaio")
            ours = sb.run(job.replace(duration=CAP_SECONDS, warmup=1, destroy_data=True))
            theirs = fio(device, pattern, size, 32, CAP_SECONDS, "--ramp_time=1")
        label = f"{size // 1024} KiB {pattern}"
        if name.endswith("iops"):
            yield Row(f"{label}, IOPS", limit, ours.iops, theirs["iops"])
        else:
            rates = (limit, ours.throughput, theirs["bw_bytes"])
            yield Row(f"{label}, MiB/s", *(rate / MiB for rate in rates))


def against_delays() -> Iterator[Row]:
    """Both at once, on twin devices that they then swap, so that the machine is alike for both."""
    for delay in DELAYS:
        medians = []
        with nbd_file(read_delay=delay) as one, nbd_file(read_delay=delay) as other:
            for our_disk, their_disk in ((one, other), (other, one)):
                job = sb.Block(our_disk, queue_depth=1, engine="libaio")
                with sb.start(job) as running:
                    logged, _ = fio_latencies(their_disk, 1, LATENCY_SECONDS)
                medians.append((running.result().latency.p50 * 1e6, np.median(logged) / 1e3))
        ours, theirs = np.mean(medians, axis=0)
        yield Row(f"{delay * 1000:g} ms", theirs, ours, theirs)


def engine_histogram(nanoseconds: Ints) -> Latency:
    """The samples as the engine's own C would have counted them."""
    source = '#include "core/histogram.h"\nunsigned bucket(uint64_t ns) { return sb_bucket(ns); }'
    with tempfile.TemporaryDirectory() as directory:
        build = [
            "cc",
            "-shared",
            "-fPIC",
            f"-I{ROOT}/csrc",
            "-o",
            f"{directory}/bucket.so",
            "-xc",
            "-",
        ]
        subprocess.run(build, input=source, text=True, check=True)
        bucket = ctypes.CDLL(f"{directory}/bucket.so").bucket
    bucket.argtypes = [ctypes.c_uint64]
    buckets, counts = np.unique([bucket(ns) for ns in nanoseconds.tolist()], return_counts=True)
    seconds = nanoseconds / 1e9
    return Latency(buckets, counts, seconds.min(), seconds.mean(), seconds.max())


def against_exact_percentiles() -> Iterator[Row]:
    with loop_device() as device:
        samples, theirs = fio_latencies(device, 32, 2)
    ours = engine_histogram(samples)
    for percent in PERCENTILES:
        exact = float(np.percentile(samples, percent, method="inverted_cdf"))
        figures = (exact / 1e3, ours.percentile(percent) * 1e6, theirs[f"{percent:f}"] / 1e3)
        yield Row(f"p{percent:g}", *figures)


def print_table(headings: list[str], rows: Iterator[Row], bound: float) -> bool:
    """Returns whether storbench stayed within the bound. With three headings, fio is the truth."""
    print(
        f"\n| {' | '.join(headings)} | within {bound * 100:g}% |\n|{'---|' * (len(headings) + 1)}"
    )
    all_within = True
    for label, reference, *measured in rows:
        within = abs(measured[0] / reference - 1) <= bound
        cells = [f"{value:,.1f} ({value / reference - 1:+.2%})" for value in measured]
        cells = [label, f"{reference:,.1f}", *cells][: len(headings)]
        print(f"| {' | '.join(cells)} | {'yes' if within else 'NO'} |", flush=True)
        all_within &= within
    return all_within


def main() -> int:
    host = describe_host()
    version = subprocess.check_output([find_program("fio"), "--version"], text=True).strip()
    print(f"Measured on {host['cpus']} cores of {host['cpu']}, Linux {host['kernel']}, {version}.")
    both = ["storbench", "fio"]
    passed = [
        print_table(["load", "cap", *both], against_caps(), 0.01),
        print_table(["delay", "fio's median, us", "storbench"], against_delays(), 0.02),
        print_table(["percentile", "exact, us", *both], against_exact_percentiles(), 0.005),
    ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
