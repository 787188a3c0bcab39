"""Hashing and file I/O hold up no other request, and lose no data."""

import os
import re
import subprocess
import sys
import threading
import time

import pytest

import storbench as sb
from beds import loop_over, nbd_file
from beds.unruly import wait_until

MIB = 2**20
SMALL = {f"small{number}": os.urandom(1000) for number in range(20)}


def write_files(directory, files):
    for name, body in files.items():
        (directory / name).write_bytes(body)


def test_requests_go_on_while_a_body_is_hashed(faulty):
    """The put's headers go out once its hash is known, so all that came before was meanwhile."""
    heads_before = []

    class Impatient(faulty.RequestHandlerClass):
        def do_PUT(self):
            if int(self.headers["Content-Length"]) < MIB:
                return self.dispatch()
            heads_before.append(faulty.count("head"))
            self.close_connection = True
            return self.error(403, "AccessDenied")

    faulty.RequestHandlerClass = Impatient
    faulty.objects["one"] = b"1"
    # The engine's own handle: a workload would first put large objects for the heads to read.
    from storbench.runner.engine import abort_and_wait
    from storbench.s3.engine import NamedObject, S3Engine, Traffic
    from storbench.s3.store import connect

    faulty.inject("head", lambda exchange: exchange.reply(200, Content_Length=1024 * MIB))
    workload = sb.S3(
        faulty.url, signed_payload=True, concurrency=8, threads=1, warmup=0, duration=60, seed=1
    )
    traffic = Traffic(
        mix={"head": 99, "put": 1}, objects=1, sizes=[1024 * MIB], names=[NamedObject("one", 0)]
    )
    with connect(workload) as store:
        load = S3Engine(workload, store, traffic, None)
        try:
            assert load.ready(30)
            load.release(time.monotonic_ns())
            assert load.wait(60)
        finally:
            abort_and_wait(load)
        result = load.result()
    assert heads_before[0] > 200
    assert result["head"].ops > 200


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("size", [64 * 1024, 6 * MIB])
def test_small_uploads_go_on_beside_a_source_that_hangs(faulty, bed, tmp_path, size, signed):
    slow = bed(nbd_file(size))
    (tmp_path / "a-slow").symlink_to(slow)
    write_files(tmp_path, SMALL)
    upload = sb.Upload(f"{tmp_path}/", faulty.url, part_size="5M", signed_payload=signed)
    with slow.paused():
        running = sb.start(upload.replace(concurrency=4))
        wait_until(lambda: SMALL.keys() <= faulty.objects.keys(), seconds=15)
        assert "a-slow" not in faulty.objects
    assert running.result().ops == len(SMALL) + 1
    assert faulty.objects == {**SMALL, "a-slow": slow.backing.read_bytes()}


def test_waiting_for_a_source_is_not_the_stores_silence_and_is_bounded(faulty, nbd, tmp_path):
    (tmp_path / "slow").symlink_to(nbd)
    with nbd.paused(), pytest.raises(sb.RunFailed, match=r"the storage hangs.*/slow") as caught:
        sb.run(sb.Upload(tmp_path / "slow", faulty.url, timeout=0.7))
    assert caught.value.result.errors == 0
    assert faulty.objects == {}


def test_downloads_go_on_while_another_is_synced(faulty, bed, nbd, tmp_path):
    # On a file system of its own: a journal commit that hangs would block the other files too.
    slow = bed(bed(loop_over(nbd, direct=True)).mounted(parent=tmp_path))
    write_files(slow, {"replaced": b"old"})
    os.sync()
    faulty.objects.update(
        {f"{slow.name}/replaced": b"new", **{f"z/{k}": v for k, v in SMALL.items()}}
    )
    served = threading.Event()

    def serve_the_replacement_first(exchange):
        served.wait()
        time.sleep(0 if exchange.key.endswith("replaced") else 0.3)
        exchange.serve()

    faulty.inject("get", serve_the_replacement_first)
    running = sb.start(sb.Download(f"{faulty.url}/", tmp_path, concurrency=30))
    with nbd.paused():
        served.set()
        wait_until(lambda: SMALL.keys() <= {*os.listdir(tmp_path / "z")}, seconds=15)
        assert (slow / "replaced").read_bytes() == b"old"
    assert running.result().ops == len(SMALL) + 1
    assert (slow / "replaced").read_bytes() == b"new"


def test_a_download_waits_for_a_destination_that_is_slower_than_the_store(faulty, bed):
    disk = bed(loop_over(bed(nbd_file(32 * MIB, write_delay=0.002)), direct=True))
    directory = bed(disk.mounted())
    subprocess.run(["mount", "-o", "remount,sync", directory], check=True)
    faulty.objects["large"] = os.urandom(7 * MIB + 1)
    sb.run(sb.Download(f"{faulty.url}/large", directory, part_size="5M"))
    assert (directory / "large").read_bytes() == faulty.objects["large"]


@pytest.mark.parametrize("client", ["native", "boto3"])
def test_only_a_download_that_replaces_a_file_is_synced_and_first(faulty, peer, disk_dir, client):
    faulty.objects.update({"large": bytes(2 * MIB), "new": b"new", "small": b"new"})
    write_files(disk_dir, {"large": b"old", "small": b"old"})
    download = f"sb.Download('{faulty.url}/', '{disk_dir}', concurrency=1, client='{client}')"
    strace = [peer("strace"), "-fy", "--seccomp-bpf", "-e", "trace=fsync,/rename"]
    command = [*strace, sys.executable, "-Pc", f"import storbench as sb; sb.run({download})"]
    calls = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    ours = [line for line in calls.splitlines() if str(disk_dir) in line and '/new"' not in line]
    assert [re.search("fsync|rename", line)[0] for line in ours] == ["fsync", "rename"] * 2


@pytest.mark.parametrize("signed", [False, True])
def test_files_of_every_size_class_come_back_identical(bucket, disk_dir, signed):
    """Around the hashing slice and the chunk of file I/O, and partly out of the page cache."""
    sizes = [0, 1, 2**16, 2**16 + 1, 2**19, 2**19 + 1, 2**20, 5 * MIB + 1]
    files = {str(size): os.urandom(size) for size in sizes}
    write_files(disk_dir, files)
    with open(disk_dir / str(sizes[-1])) as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), MIB, 0, os.POSIX_FADV_DONTNEED)
    sb.run(sb.Upload(f"{disk_dir}/", f"s3://{bucket}", part_size="5M", signed_payload=signed))
    sb.run(sb.Download(f"s3://{bucket}/", disk_dir / "back", part_size="5M"))
    assert {path.name: path.read_bytes() for path in (disk_dir / "back").iterdir()} == files


def test_the_cpu_of_file_io_is_in_the_result(faulty, tmp_path):
    (tmp_path / "file").write_bytes(bytes(32 * MIB))
    result = sb.run(sb.Upload(tmp_path / "file", faulty.url, signed_payload=True))
    in_loop = sum(thread.user + thread.system for thread in result.threads)
    assert result.cpu_seconds - in_loop > 32 * MIB / 10e9  # faster than any SHA-256
