"""The S3 engine beside wrk and boto3 on nginx, and beside mc and s5cmd on MinIO."""

import os
import re
from functools import partial
from pathlib import Path

from beds import nginx_bucket
from speed.harness import Ratio, Row, figures, storbench, timed
from storbench.base.units import format_count, format_duration, format_size
from storbench.minio import MinioServer

MIB = 2**20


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


def get(seconds, server, connections, *args):
    job = (server.url, "--existing", f"--concurrency={connections}", f"--duration={seconds}")
    return storbench("s3", *job, "--threads=1", *args, env=server.env)


def boto_loop(seconds, server, threads):
    script = Path(__file__).with_name("boto_loop.py")
    done = timed("python", script, server.bucket, threads, seconds, env=server.env)
    return figures(*map(float, done.output.split()))


def nginx_rows(seconds, directory):
    cheaper = partial(Ratio, "CPU per request", "cpu_per_op", format_duration)
    write_random(directory / "small" / "object", 4096)
    with nginx_bucket(directory / "small") as server:
        ours = partial(get, seconds, server)
        yield Row(
            "nginx, signed 4 KiB GET, 32 connections",
            {
                "ours": partial(ours, 32),
                "wrk": partial(wrk, seconds, server, 32),
                "boto3": partial(ours, 32, "--client=boto3"),
            },
            [cheaper(("wrk",), at_most=3), cheaper(("boto3",), at_most=0.02)],
        )
        yield Row(
            "nginx, the same, 512 connections",
            {"ours": partial(ours, 512), "32 connections": partial(ours, 32)},
            [cheaper(("32 connections",), at_most=2)],
        )
        for threads in (1, 16):
            yield Row(
                f"nginx, the same through boto3, concurrency {threads}",
                {
                    "ours": partial(ours, threads, "--client=boto3"),
                    "bare boto3": partial(boto_loop, seconds, server, threads),
                },
                [
                    cheaper(("bare boto3",), at_most=1.05),
                    Ratio("ops/s", "iops", format_count, ("bare boto3",), at_least=0.95),
                ],
            )
    write_random(directory / "large" / "object", 64 * MIB)
    with nginx_bucket(directory / "large") as server:
        yield Row(
            "nginx, 64 MiB GET, 8 connections",
            {"ours": partial(get, seconds, server, 8), "wrk": partial(wrk, seconds, server, 8)},
            [Ratio("CPU per GiB", "cpu_per_gib", format_duration, ("wrk",), at_most=0.7)],
        )
    (directory / "huge").mkdir()
    with (directory / "huge" / "object").open("wb") as sparse:
        sparse.truncate(10 * 2**30)
    with nginx_bucket(directory / "huge") as server:
        job = ("s3", server.url, "--existing", "--ops=1")
        yield Row(
            "nginx, GET of a 10 GiB object",
            {"ours": lambda: {"memory": timed("storbench", *job, env=server.env).peak_memory}},
            [Ratio("peak memory", "memory", format_size, at_most=100 * MIB)],
        )


def minio_rows(directory):
    source, copy = directory / "source", directory / "copy"
    write_random(source, 1000 * MIB)
    with MinioServer(parent=directory) as server:
        login = server.endpoint_url.replace("://", f"://{server.access_key}:{server.secret_key}@")
        env = {**server.env, "MC_HOST_local": login, "MC_CONFIG_DIR": str(directory / "mc")}

        def copied(*command):
            copy.unlink(missing_ok=True)
            os.sync()
            done = timed(*command, env=env)
            return {"wall": done.wall, "cpu": done.cpu}

        def contenders(start, end):
            s3 = (str(side).replace("local/", "s3://", side in remote) for side in (start, end))
            return {
                "ours": partial(copied, "storbench", "mc", "cp", start, end),
                "mc": partial(copied, "mc", "cp", "--quiet", start, end),
                "s5cmd": partial(copied, "s5cmd", "--endpoint-url", server.endpoint_url, "cp", *s3),
            }

        remote = [f"local/{server.bucket}/object"]
        sooner = Ratio("wall time", "wall", format_duration, ("mc", "s5cmd"), at_most=1)
        cheaper = Ratio("CPU", "cpu", format_duration, ("mc",), at_most=0.5)
        timed("mc", "cp", "--quiet", source, *remote, env=env)
        yield Row("MinIO, 1000 MiB up", contenders(source, *remote), [sooner, cheaper])
        yield Row("MinIO, 1000 MiB down to a file", contenders(*remote, copy), [sooner])
