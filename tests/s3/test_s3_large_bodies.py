"""A large body is taken in large pieces, which must hold back none of it for long."""

import os
import re
import subprocess
import time

import pytest

import storbench as sb
from beds import loop_device, memory_file_system, nginx_bucket
from beds.access import mc_host
from beds.unruly import https_store

MIB = 2**20


@pytest.mark.parametrize("insecure", [False, True])
def test_bodies_of_any_size_arrive_whole_over_tls(minio_tls, monkeypatch, insecure):
    for name, value in minio_tls.env.items():
        monkeypatch.setenv(name, value)
    job = {"object_size": "500k-3M", "objects": 24, "ops": 200, "concurrency": 4, "timeout": 5}
    result = sb.run(sb.S3(minio_tls.url, verify=True, insecure=insecure, **job))
    assert (result.ops, result.errors) == (200, 0)


def test_records_are_read_together_and_the_last_bytes_are_not_waited_for(bed, peer, tmp_path):
    (tmp_path / "objects").mkdir()
    (tmp_path / "objects" / "large").write_bytes(os.urandom(32 * MIB))
    server = bed(nginx_bucket(tmp_path / "objects", tls=True))
    strace = [peer("strace"), "-f", "--trace=recvfrom,setsockopt", "-o", tmp_path / "log"]
    job = [peer("storbench"), "s3", server.url, "--existing", "--ops=1", "--concurrency=1"]
    subprocess.run([*strace, *job], env=os.environ | server.env, check=True)
    log = (tmp_path / "log").read_text()
    sizes = re.compile(r"recvfrom.* = (\d+)$", re.MULTILINE)
    assert max(map(int, sizes.findall(log))) > 2 * 2**14
    marks = list(re.finditer(r"SO_RCVLOWAT, \[(\d+)\]", log))
    assert (marks[0][1], marks[-1][1]) == (str(2**18), "1")
    assert sum(map(int, sizes.findall(log, marks[-1].end()))) > 2**18


@pytest.mark.parametrize("tls", [False, True])
def test_a_large_body_that_comes_slowly_is_not_taken_for_silence(bed, faulty, tmp_path, tls):
    def slowly(exchange):
        exchange.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % MIB)
        for _ in range(100):
            exchange.wfile.write(bytes(1000))
            time.sleep(0.03)
        exchange.wfile.write(bytes(MIB - 100 * 1000))

    store = bed(https_store(tmp_path)) if tls else faulty
    store.inject("get", slowly)
    job = {"object_size": MIB, "objects": 1, "ops": 1, "concurrency": 1, "timeout": 2}
    result = sb.run(sb.S3(store.url, endpoint_url=store.endpoint_url, insecure=tls, **job))
    assert (result.bytes, result.errors) == (MIB, 0)


def test_a_download_to_memory_is_whole_or_leaves_nothing(bed, minio, bucket):
    body, memory = os.urandom(12 * MIB + 1), bed(memory_file_system("tmpfs", "size=20M"))
    minio.client().put_object(Bucket=bucket, Key="large", Body=body)
    sb.run(sb.Download(f"s3://{bucket}/large", memory / "fits", part_size="5M"))
    assert (memory / "fits").read_bytes() == body
    with pytest.raises((sb.RunFailed, sb.Refused), match="space"):
        sb.run(sb.Download(f"s3://{bucket}/large", memory / "overflows", part_size="5M"))
    assert os.listdir(memory) == ["fits"]


def test_a_download_to_a_disk_is_written_in_small_pieces(bed, peer, minio, bucket, tmp_path):
    body = os.urandom(12 * MIB + 1)
    minio.client().put_object(Bucket=bucket, Key="large", Body=body)
    copy = bed(bed(loop_device(64 * MIB, fill=False)).mounted("ext4")) / "copy"
    strace = [peer("strace"), "-ff", "--trace=pwrite64", "-o", tmp_path / "log"]
    job = [peer("storbench"), "mc", "cp", f"local/{bucket}/large", copy]
    env = os.environ | {"MC_HOST_local": mc_host(minio)}
    subprocess.run([*strace, *job], env=env, check=True)
    log = "".join(path.read_text() for path in tmp_path.glob("log.*"))
    assert max(map(int, re.findall(r"(?m)^pwrite64.* = (\d+)$", log))) == 2**15
    assert copy.read_bytes() == body
