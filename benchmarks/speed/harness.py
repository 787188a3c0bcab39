"""Rows of the speed table: how one is measured, summarised and printed."""

import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from beds import find_program
from storbench.base.units import format_duration


@dataclass(frozen=True)
class Ratio:
    """Ours over the peer's, on one figure of their samples, or ours alone with no peer."""

    what: str
    figure: str
    show: Callable[[float], str]
    peers: tuple[str, ...] = ()  # the best of these in each round
    at_least: float | None = None
    at_most: float | None = None


wall_time = partial(Ratio, "wall time", "wall", format_duration)
cpu_time = partial(Ratio, "CPU", "cpu", format_duration)


@dataclass(frozen=True)
class Row:
    work: str
    contenders: dict[str, Callable[[], dict[str, float]]]  # "ours" and the peers
    ratios: list[Ratio]


@dataclass(frozen=True)
class Process:
    output: str
    wall: float
    cpu: float


def timed(program, *args, env=None):
    """Run a program to its end, and say what the whole process cost."""
    command = [find_program(program), *map(str, args)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=_environment(env))
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} failed: {errors.read()}")
        cpu = usage.ru_utime + usage.ru_stime
        return Process(output.read(), wall, cpu)


def cost(program, *args, env=None):
    done = timed(program, *args, env=env)
    return {"wall": done.wall, "cpu": done.cpu}


# A child's peak includes its parent's memory at the fork, so the parent must be a small one.
_PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def peak_memory(program, *args, env=None):
    done = timed("python", "-c", _PRINT_PEAK, find_program(program), *args, env=env)
    return {"memory": int(done.output)}


def _environment(extra):
    """Without the user's AWS, mc and proxy settings."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "MC_")) and not name.lower().endswith("_proxy")
    }
    unset = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    return {**kept, **unset, "AWS_EC2_METADATA_DISABLED": "true", **(extra or {})}


def storbench(*args, env=None):
    """The figures of one run of the command; CPU is that of its engine while measuring."""
    result = json.loads(timed("storbench", *args, "--save", "-", env=env).output)
    total = result["total"]
    logged = result["details"].get("op_log", {}).get("rows", 0)
    return figures(total["ops"], total["bytes"], result["seconds"], result["cpu_seconds"]) | {
        "median": total["latency"]["p50"],
        "logged_per_second": logged / result["seconds"],
        "logged_share": logged / total["ops"],
    }


def figures(ops, moved, seconds, cpu):
    return {
        "iops": ops / seconds,
        "throughput": moved / seconds,
        "cpu_per_op": cpu / ops,
        "ops_per_cpu": ops / cpu,
        "cpu_per_gib": cpu / moved * 2**30 if moved else math.inf,
    }


def measure(row, rounds):
    """Each round runs every contender once, in an order that alternates."""
    samples = {name: [] for name in row.contenders}
    for number in range(rounds):
        for name in list(row.contenders)[:: -1 if number % 2 else 1]:
            samples[name].append(row.contenders[name]())
    return [
        _line(row.work if index == 0 else "", ratio, samples)
        for index, ratio in enumerate(row.ratios)
    ]


HEADER = (
    "| work | metric | storbench | peer | ratio (range) | target | met |\n"
    "|---|---|---|---|---|---|---|"
)


def _line(work, ratio, samples):
    ours = [sample[ratio.figure] for sample in samples["ours"]]
    rounds = zip(*(samples[peer] for peer in ratio.peers), strict=True)
    best = max if ratio.at_least else min
    theirs = [best(sample[ratio.figure] for sample in each) for each in rounds]
    values = [a / b for a, b in zip(ours, theirs, strict=True)] if theirs else ours
    value, bound = statistics.median(values), ratio.at_least or ratio.at_most
    met = value >= bound if ratio.at_least else value <= bound
    cells = [
        work,
        ratio.what,
        ratio.show(statistics.median(ours)),
        f"{' or '.join(ratio.peers)}: {ratio.show(statistics.median(theirs))}" if theirs else "",
        f"{value:.3g} ({min(values):.3g} to {max(values):.3g})" if theirs else "",
        f"{'≥' if ratio.at_least else '≤'} {f'{bound:g}' if theirs else ratio.show(bound)}",
        "yes" if met else "**no**",
    ]
    return f"| {' | '.join(cells)} |"
