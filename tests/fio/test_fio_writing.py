"""Workloads as fio commands, read back by our own dialect and run by fio."""

import json
import subprocess

import pytest

import storbench as sb
from storbench.dialects.fio.writing import fio_command

SAME = [
    {},
    {"pattern": "randwrite", "threads": 4, "queue_depth": 256, "engine": "io_uring"},
    {"pattern": "randrw", "read_percent": 70, "write_block_size": "64k", "max_rate": 1000},
    {"block_size": "4k=70,64k=30", "repeats": True, "align": 8192, "offset": "1M"},
    {"pattern": "write", "block_size": 2300, "engine": "sync", "direct": False, "fdatasync": 1},
    {"pattern": "write", "write_through": "dsync", "layout": "allocate", "data": "zeros"},
    {"pattern": "write", "passes": 2, "duration": None, "end_fsync": True, "data": "0xbeef"},
    {"pattern": "read", "threads": 2, "offset_increment": "8M", "total_bytes": "2M"},
    {"pattern": "randwrite", "compress_percent": 50, "fsync": 8, "engine": "io_uring"},
    {"zipf": 1.2, "think_time": "1500us", "burst": 4, "batch": 2, "delay": "20ms"},
    {"random_percent": 80, "direct": False, "cache_hint": "none", "engine": "io_uring"},
]


def block(**options):
    usual = {"size": "4M", "duration": "50ms", "warmup": 0, "engine": "libaio"}
    return sb.Block("/dev/the-target", **usual | options)


def read_back(workload):
    (job,) = sb.from_fio(fio_command(workload)).jobs.values()
    return job


@pytest.mark.parametrize("options", SAME, ids=str)
def test_a_command_reads_back_as_its_workload(options):
    job = block(**options)
    back = read_back(job)
    assert (back.path, back.depth) == ("SCRATCH_FILE", job.depth)
    # In fio each clone has its own cursor, and a cache is dropped at every pass or at none.
    apart = {"path", "queue_depth", "cursor", "drop_cache", "drop_cache_each_pass", "open_files"}
    changed = {name for name in job.options() if getattr(job, name) != getattr(back, name)}
    assert changed <= apart


@pytest.mark.full
@pytest.mark.parametrize("options", SAME, ids=str)
def test_fio_runs_the_command(options, peer, disk_dir):
    command = fio_command(block(**options)).replace("fio", str(peer("fio")), 1)
    command += " --output-format=json --output=report"
    subprocess.run(command, shell=True, cwd=disk_dir, check=True, timeout=60)
    (job,) = json.loads((disk_dir / "report").read_text())["jobs"]
    assert job["read"]["total_ios"] + job["write"]["total_ios"] > 0


def test_sequential_threads_get_a_slice_each():
    back = read_back(block(pattern="read", threads=4))
    assert (back.threads, back.size, back.offset_increment) == (4, 2**20, 2**20)


def test_a_steady_job_measures_its_last_window():
    back = read_back(block(steady="10%", steady_window="5m", duration="25m"))
    assert (back.warmup, back.duration) == (1200, 300)


def test_a_saved_result_gives_a_command_without_its_target(disk_dir):
    job = sb.Block(disk_dir, size="1M", block_size="4k=1,8k=1", duration="20ms")
    sb.run(job).save(disk_dir / "result.json")
    command = fio_command(sb.load(disk_dir / "result.json").options, "global; x")
    assert str(disk_dir) not in command
    assert sb.from_fio(command).jobs["job-global; x"].sizes == [4096, 8192]


@pytest.mark.parametrize(
    ("workload", "reason"),
    [
        (block(rate=100), "option rate"),
        (block(verify=True), "option verify"),
        (block(pattern="read", threads=2, cursor="shared"), "one sequential cursor"),
        (block(pattern="rw", read_percent=33.3), "whole number"),
        (block(size=None), "size"),
        (block().replace(path=["a", "b"]), "one file"),
        (sb.S3("s3://bucket"), "file or a device"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_has_no_command_says_why(workload, reason):
    with pytest.raises(sb.Refused, match=reason):
        fio_command(workload)
