"""A workload as a fio command, and several as a script: the dialect's translation in reverse."""

import math
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from storbench.base.errors import Refused
from storbench.base.units import exact_size
from storbench.workloads.block import Block
from storbench.workloads.block_options import NAMED_DATA, shares
from storbench.workloads.workload import Workload

PLACEHOLDER = "SCRATCH_FILE"

# Options whose value is the same in fio, by fio's name for each.
_RENAMED = {
    "offset": "offset",
    "align": "blockalign",
    "repeats": "norandommap",
    "batch": "iodepth_batch",
    "refill_depth": "iodepth_low",
    "polled": "hipri",
    "fsync": "fsync",
    "fdatasync": "fdatasync",
    "end_fsync": "end_fsync",
    "write_through": "sync",
    "pre_read": "pre_read",
    "compress_percent": "buffer_compress_percentage",
    "dedupe_percent": "dedupe_percentage",
    "nice": "nice",
}
_TRANSLATED = {
    *_RENAMED,
    *("pattern", "read_percent", "block_size", "write_block_size", "random_percent"),
    *("write_random_percent", "zipf", "pareto", "size", "cursor", "offset_increment"),
    *("engine", "threads", "queue_depth", "cpus", "direct", "drop_cache", "cache_hint"),
    *("duration", "warmup", "delay", "steady", "steady_window", "passes", "ops", "total_bytes"),
    *("max_rate", "arrivals", "think_time", "burst", "data", "layout", "drop_cache_each_pass"),
    # These change no I/O that is measured.
    *("file_size", "cooldown", "max_error_rate", "stop_others"),
}


def fio_command(workload: Workload, name: str = "job") -> str:
    """The shell command that repeats a workload, such as a result's `options`, on a scratch file.

    People paste commands, so it never names the target. Refused says why there is none.
    """
    options = options_for(workload)
    return shlex.join(["fio", f"--name={job_name(name)}", f"--filename={PLACEHOLDER}", *options])


def job_name(name: str) -> str:
    """fio takes any name that starts with "global" for its section of defaults."""
    return f"job-{name}" if name.startswith("global") or not name else name


def options_for(workload: Workload) -> list[str]:
    """All but the job's name and its file."""
    if not isinstance(workload, Block):
        raise Refused("only I/O on a file or a device can be given to fio")
    job = workload.limited_to(_TRANSLATED, "fio")
    options = _access(job) | _region(job) | _queue(job) | _length(job) | _pace(job) | _cache(job)
    options |= {_RENAMED[name]: _whole(job, name) for name in _RENAMED if getattr(job, name)}
    if job.writes:
        options |= _data(job)
    # By default its offsets and data are those of every other run, and its percentiles leave out
    # the time spent in submitting.
    options |= {"randrepeat": 0, "lat_percentiles": 1}
    return [f"--{name}={value}" for name, value in options.items() if value is not None]


def _whole(job: Block, option: str) -> int | str:
    value = getattr(job, option)
    if isinstance(value, str):
        return value
    if not math.isclose(value, round(value)):
        raise Refused(f"fio takes only a whole number for {option}, not {value:g}")
    return round(float(value))


def _time(seconds: float | None) -> str | None:
    if not seconds:
        return None
    microseconds = max(1, round(seconds * 10**6))
    for unit, scale in (("s", 10**6), ("ms", 10**3)):
        if not microseconds % scale:
            return f"{microseconds // scale}{unit}"
    return f"{microseconds}us"


def _access(job: Block) -> dict[str, Any]:
    options: dict[str, Any] = {"rw": job.pattern}
    if job.pattern.endswith("rw"):
        options["rwmixread"] = 50 if job.read_percent is None else _whole(job, "read_percent")
    each = [job.block_size, job.write_block_size] if job.write_block_size else [job.block_size]
    if all(isinstance(size, int) for size in each):
        options["bs"] = ",".join(exact_size(shares(size)[0][0]) for size in each)
    else:
        options["bssplit"] = ",".join(_split(shares(sizes)) for sizes in each)
    if job.is_partly_random:
        reads = 100 if job.random_percent is None else _whole(job, "random_percent")
        writes = reads if job.write_random_percent is None else _whole(job, "write_random_percent")
        options["percentage_random"] = f"{reads},{writes}"
    for skew in ("zipf", "pareto"):
        if value := getattr(job, skew):
            options["random_distribution"] = f"{skew}:{value:g}"
    return options


def _split(sizes: tuple[tuple[int, float], ...]) -> str:
    whole = sum(weight for _, weight in sizes)
    percents = {size: 100 * weight / whole for size, weight in sizes}
    if not all(math.isclose(percent, round(percent)) for percent in percents.values()):
        raise Refused("fio takes only whole percentages for the shares of block sizes")
    return ":".join(f"{exact_size(size)}/{round(percent)}" for size, percent in percents.items())


def _region(job: Block) -> dict[str, Any]:
    """Each of fio's clones walks the whole of its `size`, by itself."""
    assert job.size
    if job.threads == 1 or job.offset_increment or job.cursor == "independent":
        step = exact_size(job.offset_increment) if job.offset_increment else None
        return {"size": exact_size(job.size), "offset_increment": step}
    is_random = job.is_random and not job.is_partly_random
    if job.cursor == "shared" and not is_random:
        raise Refused("fio's threads can't share one sequential cursor")
    if is_random and job.cursor != "sliced" and not job.passes:
        return {"size": exact_size(job.size)}
    part = job.size // job.sizes[0] // job.threads * job.sizes[0]
    if part < job.sizes[-1]:
        raise Refused(f"its size does not hold a block for each of {job.threads} threads")
    return {"size": exact_size(part), "offset_increment": exact_size(part)}


def _queue(job: Block) -> dict[str, Any]:
    depth, engine = job.depth // job.threads, job.engine
    if engine == "auto":
        # libaio queues only direct I/O.
        is_plain = job.direct and not (job.waits_for_syncs or job.polled)
        engine = "libaio" if is_plain else "io_uring"
        if job.trims or (depth == 1 and not is_plain and not job.polled):
            engine = "sync"
    if engine == "libaio" and job.fdatasync:
        raise Refused("on libaio, fio issues an fsync in place of each fdatasync")
    if engine == "sync":
        engine = "pvsync2" if job.polled else "psync"
    options: dict[str, Any] = {"ioengine": engine, "iodepth": depth}
    if job.threads > 1:
        options |= {"numjobs": job.threads, "group_reporting": 1}
    if job.cpus:
        options |= {"cpus_allowed": ",".join(map(str, job.cpus)), "cpus_allowed_policy": "split"}
    return options


def _length(job: Block) -> dict[str, Any]:
    warmup, duration = job.fixed_timing
    if job.warmup is None and not job.steady:
        # After a ramp, fio's IOPS leave out the I/Os then in flight, which a deep queue makes many.
        warmup = 0
    options: dict[str, Any] = {
        "startdelay": _time(job.delay),
        "ramp_time": _time(warmup),
        "runtime": _time(duration),
    }
    limits = [name for name in ("passes", "ops", "total_bytes") if getattr(job, name)]
    if len(limits) > 1:
        raise Refused(f"fio can't end a job at the first of {' and '.join(limits)}")
    if job.ops and len(set(job.sizes)) > 1:
        raise Refused("fio can't count out I/Os of several sizes")
    if not limits:
        return options | {"time_based": 1}
    if job.passes:
        return options | {"loops": job.passes if job.passes > 1 else None}
    blocks = job.ops or (job.total_bytes or 0) // job.sizes[0]
    return options | {"io_size": exact_size(max(1, blocks // job.threads) * job.sizes[0])}


def _pace(job: Block) -> dict[str, Any]:
    options: dict[str, Any] = {
        "thinktime": _time(job.think_time),
        "thinktime_blocks": job.burst if job.burst > 1 else None,
    }
    if not job.max_rate:
        return options
    if job.trims and job.writes:
        raise Refused("fio limits trims and writes apart")
    # fio's limit is for each clone and each direction.
    rates = [job.max_rate * share / job.threads for share in job.mix.values()]
    if not all(math.isclose(rate, round(rate), rel_tol=0.01) for rate in rates):
        raise Refused("fio takes only a whole number of I/Os per second for each thread")
    return options | {
        "rate_iops": ",".join(str(round(rate)) for rate in rates),
        "rate_process": "poisson" if job.arrivals == "poisson" else None,
    }


def _cache(job: Block) -> dict[str, Any]:
    if job.is_direct:
        return {"direct": 1}
    # fio drops the cache before every pass or before none, and only a reader needs the first.
    drops = job.drop_cache_each_pass or (job.drop_cache and job.reads)
    hint = 0 if job.cache_hint == "none" else job.cache_hint
    return {"direct": 0, "invalidate": None if drops else 0, "fadvise_hint": hint}


def _data(job: Block) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if job.layout == "write" or job.reads:
        options["overwrite"] = 1
    elif job.layout == "none":
        options["fallocate"] = "none"
    if job.data == "zeros":
        return options | {"zero_buffers": 1}
    if job.data in ("random", "verifiable"):
        return options | {"refill_buffers": 1}  # without it, fio's data compresses
    pattern = job.data if isinstance(job.data, bytes) else NAMED_DATA[job.data]
    return options | {"buffer_pattern": f"0x{pattern.hex()}"}


# The directory reaches only `cd`, since fio gives a meaning to some characters of a path. Each fio
# runs in the background, since a shell handles no signal while a command is in the foreground.
_SCRIPT = """\
#!/bin/sh
{notes}
set -Ceu
directory={directory}
reports=$PWD

for report in {reports}; do
    if [ -e "./$report" ] || [ -L "./$report" ]; then
        echo "./$report exists already; run this in an empty directory" >&2
        exit 2
    fi
done

scratch=
child=
clean_up() {{
    trap '' HUP INT QUIT PIPE TERM
    if [ -n "$child" ] && kill "$child" 2>/dev/null; then
        wait "$child" || true
    fi
    cd /
    if [ -n "$scratch" ]; then
        rm -rf "$scratch"
    fi
}}
trap clean_up EXIT
trap 'exit 130' HUP INT QUIT PIPE TERM

run() {{
    echo "Running ${{2#--name=}}" >&2
    "$@" &
    child=$!
    wait "$child"
    child=
}}

cd -P "$directory"
scratch=$(mktemp -d "$PWD/storbench-script-XXXXXXXXXX")
cd "$scratch"

{commands}
"""


def script(
    directory: str, jobs: Mapping[str, Block], fills: Sequence[Block], notes: Sequence[str]
) -> str:
    """For a POSIX shell. `fills` write the files first, and each path is a scratch file's name."""

    def command(name: str, job: Block) -> str:
        words = ["fio", f"--name={job_name(name)}", f"--filename={job.path}", *options_for(job)]
        return f"run {shlex.join(words)}"

    commands = [f"{command(f'fill-{fill.path}', fill)} >/dev/null" for fill in fills]
    # json+ has the histogram, and so every percentile.
    commands += (
        f'{command(name, job)} --output-format=json+ >"$reports/{name}.json"'
        for name, job in jobs.items()
    )
    return _SCRIPT.format(
        notes="\n".join(f"# {note}" for note in notes),
        directory=shlex.quote(directory if os.path.isabs(directory) else f"./{directory}"),
        reports=shlex.join(f"{name}.json" for name in jobs),
        commands="\n".join(commands),
    )
