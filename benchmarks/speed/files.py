"""The files engine on tmpfs, beside fio's file engines and a loop of the bare system calls."""

import json
import tempfile
from functools import partial
from pathlib import Path

from speed.harness import Ratio, Row, storbench, timed
from storbench.base.units import format_count

FILES = 100_000


def ours(op, directory):
    size = 0 if op == "create" else "4k"  # as fio's
    layout = (f"--files={FILES}", f"--files-per-dir={FILES}", f"--file-size={size}")
    return storbench("files", directory, f"--op={op}", *layout, "--passes=1")


def fio(op, directory):
    """Round-robin, which is its default, spends time on every file at each operation."""
    layout = (f"--directory={directory}", f"--nrfiles={FILES}", "--filesize=4k")
    job = (f"--ioengine=file{op}", "--openfiles=1", "--file_service_type=sequential")
    output = timed(
        "fio", "--name=peer", "--fallocate=none", "--output-format=json", *layout, *job
    ).output
    done = json.loads(output[output.index("{") :])["jobs"][0]
    cpu = (done["usr_cpu"] + done["sys_cpu"]) / 100 * done["job_runtime"] / 1000
    return {"ops_per_cpu": done["read"]["total_ios"] / cpu}


def bare(program, op, directory, *how):
    if not program.exists():
        source = Path(__file__).with_name("bare_files.c")
        timed("cc", "-O2", "-D_GNU_SOURCE", source, "-o", program)
    return {"ops_per_cpu": FILES / float(timed(program, directory, FILES, op, *how).output)}


def on_tmpfs(contender, op):
    with tempfile.TemporaryDirectory(prefix="storbench-", dir="/dev/shm") as directory:
        return contender(op, directory)


def tmpfs_rows(directory):
    loop = partial(bare, directory / "bare_files")
    loops = {"bare loop": loop, "bare loop, same calls": lambda *args: loop(*args, "alike")}
    contenders = {"ours": ours, "fio": fio, **loops}
    cheaper = partial(Ratio, "ops per CPU second", "ops_per_cpu", format_count)
    for op in ("create", "stat", "delete"):
        yield Row(
            f"tmpfs, {op} of 100,000 files",
            {name: partial(on_tmpfs, contender, op) for name, contender in contenders.items()},
            [cheaper(("fio",), at_least=2), *(cheaper((name,), at_least=0.9) for name in loops)],
        )
