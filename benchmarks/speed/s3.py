"""The S3 engine beside wrk, boto3, AWS's CRT client, obstore, mc and s5cmd."""

import os
import re
import tempfile
from functools import cache, partial
from pathlib import Path

from beds import ROOT, nginx_bucket
from beds.access import mc_host
from speed.harness import (
    Ratio,
    Row,
    cost,
    cpu_time,
    figures,
    peak_memory,
    storbench,
    timed,
    wall_time,
)
from storbench.base.units import format_count, format_duration, format_size
from storbench.minio import MinioServer

MIB = 2**20
SDKS = ROOT / "build" / "sdks"  # apart from .venv, since boto3 changes its ways if it finds awscrt
# The same C on the system's libraries, as `pip install` builds it. scripts/bench makes it.
SOURCE_BUILD = {"PYTHONPATH": str(ROOT / "build" / "system")}

per_request = partial(Ratio, "CPU per request", "cpu_per_op", format_duration)
per_gib = partial(Ratio, "CPU per GiB", "cpu_per_gib", format_duration)


def write_random(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for start in range(0, size, 16 * MIB):
            file.write(os.urandom(min(16 * MIB, size - start)))
        os.fsync(file.fileno())


def wrk(seconds, server, connections):
    url = f"{server.endpoint_url}/{server.bucket}/object"
    done = timed("wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", url)
    requests, moved, unit = re.search(
        r"(\d+) requests in .*, ([\d.]+)(\w)B read", done.output
    ).groups()
    return figures(
        int(requests), float(moved) * 1024 ** ("KMGT".index(unit) + 1), seconds, done.cpu
    )


def get(seconds, server, connections, *args, env=None):
    job = (server.url, "--existing", f"--concurrency={connections}", f"--duration={seconds}")
    return storbench("s3", *job, "--threads=1", *args, env=server.env | (env or {}))


def sdk(seconds, server, name, threads, op="get", *size):
    script = Path(__file__).with_name("sdk_loop.py")
    env = server.env | ({} if name == "boto3" else {"PYTHONPATH": str(SDKS)})
    done = timed("python", script, name, op, server.bucket, threads, seconds, *size, env=env)
    return figures(*map(float, done.output.split()))


def _gets(seconds, server, connections, *sdks):
    return {
        "ours": partial(get, seconds, server, connections),
        "wrk": partial(wrk, seconds, server, connections),
        **{name: partial(sdk, seconds, server, name.lower(), connections) for name in sdks},
    }


def _tls_gets(seconds, server, connections):
    source_build = partial(get, seconds, server, connections, env=SOURCE_BUILD)
    return _gets(seconds, server, connections, "CRT", "obstore") | {"source build": source_build}


def small_get_rows(seconds, directory):
    write_random(directory / "small" / "object", 4096)
    beside_wrk = per_request(("wrk",), at_most=1.8)
    with nginx_bucket(directory / "small", tls=True) as server:
        yield Row(
            "nginx, 4 KiB GET over TLS, 32 connections",
            _tls_gets(seconds, server, 32),
            [
                beside_wrk,
                *(per_request((peer,), at_most=0.45) for peer in ("CRT", "obstore")),
                per_request(("source build",), at_most=1),
            ],
        )
    with nginx_bucket(directory / "small") as server:
        ours = partial(get, seconds, server)
        yield Row(
            "nginx, 4 KiB GET, 32 connections",
            _gets(seconds, server, 32, "obstore") | {"boto3": partial(ours, 32, "--client=boto3")},
            [
                beside_wrk,
                per_request(("obstore",), at_most=0.5),
                per_request(("boto3",), at_most=0.02),
            ],
        )
        yield Row(
            "nginx, 4 KiB GET, 512 connections",
            {"ours": partial(ours, 512), "32 connections": partial(ours, 32)},
            [per_request(("32 connections",), at_most=2)],
        )
        for threads in (1, 16):
            yield Row(
                f"nginx, 4 KiB GET through boto3, concurrency {threads}",
                {
                    "ours": partial(ours, threads, "--client=boto3", f"--warmup={seconds / 10}"),
                    "bare boto3": partial(sdk, seconds, server, "boto3", threads),
                },
                [
                    per_request(("bare boto3",), at_most=1.05),
                    Ratio("ops/s", "iops", format_count, ("bare boto3",), at_least=0.95),
                ],
            )


def large_get_rows(seconds, directory):
    write_random(directory / "large" / "object", 64 * MIB)
    with nginx_bucket(directory / "large") as server:
        yield Row(
            "nginx, 64 MiB GET, 8 connections",
            _gets(seconds, server, 8),
            [per_gib(("wrk",), at_most=0.7)],
        )
    with nginx_bucket(directory / "large", tls=True) as server:
        contenders = _tls_gets(seconds, server, 8)
        del contenders["wrk"]
        yield Row(
            "nginx, 64 MiB GET over TLS, 8 connections",
            contenders,
            [
                per_gib(("CRT",), at_most=0.4),
                per_gib(("obstore",), at_most=0.55),
                per_gib(("source build",), at_most=1),
            ],
        )
    (directory / "huge").mkdir()
    with (directory / "huge" / "object").open("wb") as sparse:
        sparse.truncate(10 * 2**30)
    with nginx_bucket(directory / "huge") as server:
        job = ("s3", server.url, "--existing", "--ops=1")
        yield Row(
            "nginx, GET of a 10 GiB object",
            {"ours": partial(peak_memory, "storbench", *job, env=server.env)},
            [Ratio("peak memory", "memory", format_size, at_most=100 * MIB)],
        )


def minio_rows(seconds, directory):
    with MinioServer(parent=directory) as server:
        env = {**server.env, "MC_HOST_local": mc_host(server), "MC_CONFIG_DIR": f"{directory}/mc"}
        yield _put_row("MinIO, 16 MiB PUT", seconds, server, "obstore", at_most=1)
        yield _crc64_row(seconds, server)
        yield from _transfer_rows(server, env, directory)
        yield from _many_object_rows(server, directory)
    with MinioServer(parent=directory, tls=True) as server:
        work = "MinIO, 16 MiB PUT with CRC32 over TLS"
        yield _put_row(work, seconds, server, "CRT", at_most=0.5, crc32=True)


def _s5cmd(server, *args):
    return cost("s5cmd", "--endpoint-url", server.endpoint_url, *args, env=server.env)


def put(seconds, server, *args, env=None):
    job = ("--op=put", "--object-size=16M", "--objects=16", "--concurrency=8", "--threads=1")
    job += (f"--duration={seconds}", *args)
    return storbench("s3", server.url, *job, env=server.env | (env or {}))


def _put_row(work, seconds, server, peer, at_most, crc32=False):
    op = "put-crc32" if crc32 else "put"
    contenders = {
        "ours": partial(put, seconds, server, *(["--checksum=crc32"] if crc32 else [])),
        peer: partial(sdk, seconds, server, peer.lower(), 8, op, 16 * MIB),
    }
    return Row(work, contenders, [per_gib((peer,), at_most=at_most)])


def _crc64_row(seconds, server):
    ours = partial(put, seconds, server, "--checksum=crc64nvme")
    contenders = {
        "ours": ours,
        "crc32": partial(put, seconds, server, "--checksum=crc32"),
        "source build": partial(ours, env=SOURCE_BUILD),
    }
    ratios = [per_gib(("crc32",), at_most=1.2), per_gib(("source build",), at_most=1)]
    return Row("MinIO, 16 MiB PUT with crc64nvme", contenders, ratios)


def _transfer_rows(server, env, directory):
    source, remote = directory / "source", f"local/{server.bucket}/object"

    @cache
    def upload_once():
        write_random(source, 1000 * MIB)
        timed("mc", "cp", "--quiet", source, remote, env=env)

    def copied(copy, start, end):
        upload_once()
        os.sync()
        try:
            return copy(start, end)
        finally:
            if end != remote:
                end.unlink()

    def s5cmd_cp(*sides):
        url = f"{server.url}/object"
        return _s5cmd(server, "cp", *(url if side == remote else side for side in sides))

    def contenders(start, end):
        copies = {
            "ours": partial(cost, "storbench", "mc", "cp", env=env),
            "mc": partial(cost, "mc", "cp", "--quiet", env=env),
            "s5cmd": s5cmd_cp,
        }
        return {name: partial(copied, copy, start, end) for name, copy in copies.items()}

    sooner = wall_time(("mc", "s5cmd"), at_most=1)
    cheaper = cpu_time(("mc",), at_most=0.45)
    yield Row("MinIO, 1000 MiB up", contenders(source, remote), [sooner, cheaper])
    yield Row("MinIO, 1000 MiB down to the disk", contenders(remote, directory / "copy"), [sooner])
    with tempfile.TemporaryDirectory(prefix="storbench-", dir="/dev/shm") as tmpfs:
        yield Row(
            "MinIO, 1000 MiB down to tmpfs", contenders(remote, Path(tmpfs, "copy")), [sooner]
        )


def _many_object_rows(server, directory):
    ours = partial(cost, "storbench", "s3", env=server.env)
    tree = directory / "tree"

    @cache
    def make_tree():
        tree.mkdir()
        for number in range(10_000):
            (tree / str(number)).write_bytes(os.urandom(4096))

    def copy_and_remove():
        make_tree()
        copied = _s5cmd(server, "cp", f"{tree}/", f"{server.url}/tree/")
        removed = _s5cmd(server, "rm", f"{server.url}/tree/*")
        return {figure: copied[figure] + removed[figure] for figure in copied}

    yield Row(
        "MinIO, making and removing 10,000 objects",
        {
            "ours": partial(ours, server.url, "--objects=10000", "--object-size=4k", "--ops=1"),
            "s5cmd": copy_and_remove,
        },
        [cpu_time(("s5cmd",), at_most=0.5), wall_time(("s5cmd",), at_most=1)],
    )

    yield from (_existing_row(server, count) for count in (30_000, 100_000))


def _existing_row(server, count):
    ours = partial(cost, "storbench", "s3", f"{server.url}/{count}/", env=server.env)

    @cache
    def put_many():
        ours("--op=put", "--object-size=1", f"--ops={count}", "--concurrency=16", "--keep")

    return Row(
        f"MinIO, starting on {count:,} existing objects",
        {
            "ours": lambda: put_many() or ours("--existing", "--ops=1"),
            "s5cmd ls": lambda: put_many() or _s5cmd(server, "ls", f"{server.url}/{count}/*"),
        },
        [wall_time(("s5cmd ls",), at_most=1), cpu_time(("s5cmd ls",), at_most=0.5)],
    )
