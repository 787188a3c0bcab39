"""A DiskSpd command as block workloads: one for each target, or with -F one for them all."""

import os
from typing import Any

from storbench.base.errors import Refused
from storbench.dialects.diskspd.command import DiskSpdCommand
from storbench.local.target import probe_path
from storbench.workloads.block import Block
from storbench.workloads.plan import Plan


def to_plan(command: DiskSpdCommand) -> Plan:
    if "help" in command:
        raise Refused("-? runs nothing; see `storbench diskspd --help`")
    together = "all_threads" in command
    groups = [command.targets] if together else [[target] for target in command.targets]
    jobs = [_job(command, paths, i * command.threads) for i, paths in enumerate(groups)]
    return Plan({" ".join(job.paths): job for job in jobs})


def _job(command: DiskSpdCommand, paths: list[str], first_thread: int) -> Block:
    if not command.duration:
        size = command.size("create")
        return Block(paths, layout_only=True, size=size, block_size=min(size, 4096), direct=False)
    region = _region(command, paths)
    seed = command.text("seed") if "seed" in command else "0"
    return Block(
        paths,
        block_size=command.block,
        threads=command.threads,
        queue_depth=command.count("thread_depth") or command.count("depth", 2) * len(paths),
        duration=command.duration,
        warmup=command.count("warmup", 5),
        cooldown=command.count("cooldown"),
        direct=command.is_direct,
        cache_hint=_cache_hint(command),
        write_through="dsync" if command.writes_through else None,
        data="zeros" if command.values.get("data") == "" else "random",
        max_rate=_rate(command) * command.threads * len(paths) or None,
        burst=command.count("burst") * len(paths) or 1,
        think_time=command.count("think_time") / 1000,
        io_priority={"1": "idle", "2": "best-effort:7"}.get(command.text("priority")),
        cpus=_cpus(command, first_thread),
        seed=int(seed) + first_thread if seed else None,
        zones=_zones(command, paths, region),
        **region,
        **_pattern(command),
    )


def _pattern(command: DiskSpdCommand) -> dict[str, Any]:
    writes = command.count("write_percent")
    mix = {0: "read", 100: "write"}.get(writes, "rw")
    options: dict[str, Any] = {"read_percent": 100 - writes if mix == "rw" else None}
    if not command.is_random:
        return options | {
            "pattern": mix,
            "cursor": "shared" if command.is_interlocked else "independent",
            "stride": command.bytes_of(command.text("sequential").removeprefix("i")) or None,
            "start_increment": command.size("thread_stride"),
        }
    align = command.size("random") or None
    options |= {"pattern": f"rand{mix}", "repeats": True, "align": align}
    if (share := command.count("random_percent", 100)) < 100:
        options |= {"random_percent": share, "stride": align, "cursor": "independent"}
    return options


def _region(command: DiskSpdCommand, paths: list[str]) -> dict[str, Any]:
    base, _, length = command.text("bounds").partition(":")
    start, created = command.bytes_of(base), command.size("create")
    end = start + command.bytes_of(length) if command.bytes_of(length) else command.size("end")
    found = [probe_path(path) for path in paths] if end or created else []
    devices = [size for kind, size in found if kind == "device"]
    # -f is a ceiling, which never lengthens a file, and -c can't lengthen a device.
    ceilings = devices if created else [size for _, size in found]
    end = min((limit for limit in (end, created, *ceilings) if limit), default=0)
    created = min([created, *devices])
    if end and end - start < command.block:
        raise Refused(
            f"from byte {start:,} to byte {end:,} there is no room for a block of "
            f"{command.block:,}; lower -b or -B, or raise -c or -f"
        )
    size = end - start if end else None
    file_size = created if created and created != size else None
    return {"offset": start, "size": size, "file_size": file_size}


def _cache_hint(command: DiskSpdCommand) -> str | None:
    given = "" if command.is_direct else command.text("hints")
    if "r" in given:
        return "random"
    return "sequential" if "s" in given else None


def _rate(command: DiskSpdCommand) -> float:
    """I/Os per second, for each thread on each target."""
    throttle = command.text("throttle")
    if throttle.endswith("i"):
        return int(throttle[:-1])
    return command.count("throttle") * 1000 / command.block


def _cpus(command: DiskSpdCommand, first_thread: int) -> list[int]:
    if "unpinned" in command:
        return []
    named = [item for item in command.text("affinity").split(",") if item[:1].isdigit()]
    cpus = list(Block.options()["cpus"].parse(named)) or sorted(os.sched_getaffinity(0))
    return [cpus[(first_thread + i) % len(cpus)] for i in range(min(command.threads, len(cpus)))]


def _zones(
    command: DiskSpdCommand, paths: list[str], region: dict[str, Any]
) -> list[tuple[float, float]] | None:
    given = command.text("percent_zones") or command.text("size_zones")
    pairs = [zone.split("/") for zone in given.split(":") if zone]
    if "size_zones" not in command:
        return [(int(share), int(part)) for share, part in pairs] or None
    lengths = {region["size"] or probe_path(path)[1] - region["offset"] for path in paths}
    if len(lengths) > 1 or min(lengths) <= 0:
        raise Refused("-rdabs needs to know one size for the targets; give it with -c or -f")
    return _fitted([(int(share), command.bytes_of(size)) for share, size in pairs], lengths.pop())


def _fitted(zones: list[tuple[int, int]], length: int) -> list[tuple[float, float]]:
    """As percentages. What lies past the end is cut off, with its part of the I/O."""
    if sum(share for share, _ in zones) > 100 or not all(size for _, size in zones):
        raise Refused("-rdabs needs shares that add up to at most 100, and sizes above zero")
    kept, left = [], length
    for share, size in zones:
        if left > 0:
            kept.append((share * min(size, left) / size, min(size, left) / length * 100))
        left -= size
    total = 100 if left > 0 else sum(share for share, _ in kept)
    if not total:
        raise Refused("-rdabs puts all I/O past the end of the target; use smaller sizes")
    return [(share * 100 / total, part) for share, part in kept]
