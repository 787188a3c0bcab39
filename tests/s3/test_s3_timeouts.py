"""Every request ends, whatever the store does, and only the store's own delay counts against it."""

import os
import signal
import subprocess
import threading
import time

import pytest

import storbench as sb
from beds.faulty import Exchange
from beds.host import VENV_BIN
from beds.unruly import (
    for_ever,
    pages_without_end,
    read_slowly,
    refusing_connections,
    send,
    wait_until,
)

SIZE = 10_000
OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: %d\r\n\r\n" % SIZE
FAILED = b"HTTP/1.1 500 Oops\r\n\r\n<Error><Code>InternalError</Code><Message>"
IN_PARTS = {"op": "put", "object_size": "6M", "part_size": "5M"}

pytestmark = pytest.mark.timeout(60)


def load(faulty, **options):
    return sb.S3(faulty.url, **{"object_size": SIZE, "objects": 1, "concurrency": 1, **options})


def failure(workload):
    with pytest.raises(sb.RunFailed) as caught:
        sb.run(workload)
    return caught.value.result


@pytest.mark.parametrize(
    ("op", "fault"),
    [
        ("get", for_ever(SIZED, b"x", gap=0.05)),
        ("get", for_ever(OK + b"Transfer-Encoding: chunked\r\n\r\n", b"1\r\nx\r\n", gap=0.05)),
        ("head", for_ever(OK, b"x: y\r\n", gap=0.05)),
        ("put", for_ever(b"", b"HTTP/1.1 100 Continue\r\n\r\n", gap=0.1)),
        ("list", for_ever(OK + b"\r\n<ListBucketResult>", b" ", gap=0.05)),
    ],
    ids=["body", "chunks", "headers", "interim replies", "listing"],
)
def test_a_reply_that_trickles_times_out(faulty, op, fault):
    faulty.inject(op, fault)
    result = failure(load(faulty, op=op, duration=0.1, warmup=0, timeout=0.7))
    assert result.error_kinds == {"timeout": 1}
    assert "behind a pace of 1 kB/s" in result.reason


@pytest.mark.parametrize(
    ("op", "fault", "message"),
    [
        ("get", for_ever(OK + b"\r\n", bytes(2**16)), "wrong size"),
        ("get", for_ever(FAILED, b"x" * 2**16), "500 InternalError"),
        ("put", for_ever(OK + b"\r\n", b" " * 2**16), "body is over 1 MiB"),
        ("list", for_ever(OK + b"\r\n<ListBucketResult>", b"<a/>" * 2**14), "over 16 MiB"),
        ("head", for_ever(OK, b"x: %s\r\n" % (b"y" * 1000)), "headers are over 256 KiB"),
    ],
    ids=["object", "error", "put", "listing", "headers"],
)
def test_an_endless_reply_is_cut_off_long_before_the_timeout(faulty, op, fault, message):
    faulty.inject(op, fault)
    assert message in failure(load(faulty, op=op, ops=1, timeout="1h")).reason


def test_a_slow_download_completes(faulty):
    faulty.inject("get", send(SIZED, lambda: [bytes(SIZE // 20)] * 20, gap=0.1))
    assert sb.run(load(faulty, ops=1, timeout=1)).latency.max > 1.9


def test_a_slow_upload_completes_though_the_socket_took_it_all_at_once(faulty):
    read_slowly(faulty, piece=8192, gap=0.05)
    result = sb.run(load(faulty, op="put", object_size="400k", ops=1, timeout=1))
    assert result.latency.max > 2


def test_an_upload_that_the_store_hardly_reads_times_out(faulty, tmp_path):
    (tmp_path / "file").write_bytes(bytes(8 * 2**20))
    read_slowly(faulty, piece=1, gap=0.5)
    result = failure(sb.Upload(tmp_path / "file", faulty.url, timeout=0.7, retries=0))
    assert result.error_kinds == {"timeout": 1}


def test_a_store_may_send_blanks_while_it_completes_an_upload(faulty):
    pieces = [b" "] * 15 + [b"<CompleteMultipartUploadResult/>"]
    faulty.inject("complete", send(OK + b"\r\n", lambda: pieces, gap=0.1))
    assert sb.run(load(faulty, **IN_PARTS, ops=1, timeout=1)).ops == 1


def test_a_listing_of_empty_pages_times_out(faulty):
    faulty.inject("list", pages_without_end(has_keys=False))
    assert "only empty pages" in failure(load(faulty, op="list", ops=1, timeout=2)).reason


@pytest.mark.full
def test_a_listing_of_ever_new_keys_times_out(faulty):
    faulty.objects["one"] = b"1"
    faulty.inject("list", pages_without_end(has_keys=True))
    result = failure(sb.S3(faulty.url, op="list", existing=True, ops=1, concurrency=1, timeout=1))
    assert "had not ended" in result.reason


def test_a_suspension_is_not_the_stores_silence(faulty):
    resumed = threading.Event()
    faulty.inject("get", lambda exchange: (resumed.wait(), time.sleep(0.1), exchange.serve()))
    options = ["--objects=2", "--object-size=1k", "--ops=2", "--concurrency=2", "--timeout=1.5s"]
    command = [VENV_BIN / "storbench", "s3", faulty.url, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            wait_until(lambda: faulty.count("get") == 2)
            os.kill(process.pid, signal.SIGSTOP)
            time.sleep(2)
        finally:
            os.kill(process.pid, signal.SIGCONT)
            resumed.set()
        output = process.communicate()[0].decode()
    assert "silent" not in output
    assert "timeout" not in output
    assert "p99" in output


def test_a_closed_loop_pauses_while_the_store_restarts(faulty):
    running = sb.start(load(faulty, concurrency=4, max_error_rate=1, warmup=0))
    wait_until(lambda: faulty.count("get") > 10)
    began = time.monotonic()
    with refusing_connections(faulty):
        time.sleep(0.7)
    outage, before = time.monotonic() - began, faulty.count("get")
    wait_until(lambda: faulty.count("get") > before + 10)
    assert 0 < running.stop().error_kinds["connect"] <= 4 * (outage / 0.05 + 1)


def test_it_also_pauses_when_a_proxy_accepts_and_then_drops_each_connection(faulty):
    faulty.inject("get", Exchange.reset)
    result = sb.run(load(faulty, duration=0.5, warmup=0, max_error_rate=1))
    assert 0 < result.error_kinds["reset"] <= 5


def test_an_open_loop_keeps_its_schedule_while_the_store_is_down(faulty):
    faulty.inject("get", Exchange.reset)
    result = sb.run(load(faulty, rate=200, ops=100, max_error_rate=1, timeout=2))
    assert result.error_kinds == {"reset": 100}


def test_a_run_with_no_duration_gives_up_on_a_store_that_stays_down(faulty):
    faulty.inject("get", Exchange.reset)
    assert "can't reach" in failure(load(faulty, ops=10**7, max_error_rate=1, timeout=0.7)).reason
