"""client="boto3" against a real MinIO, with the native engine as its reference."""

import json
import subprocess
import threading
import time
import tracemalloc
import zlib
from urllib.parse import parse_qsl

import pytest

import storbench as sb
from beds import MiB
from beds.host import VENV_BIN
from beds.proxy import flip_one_bit, meddling_proxy, refusal


def small(bucket, **options):
    usual = {"object_size": "8k", "objects": 12, "concurrency": 4, "client": "boto3"}
    return sb.S3(f"s3://{bucket}", **{**usual, **options})


def keys(minio, bucket):
    return [e["Key"] for e in minio.client().list_objects_v2(Bucket=bucket).get("Contents", [])]


def is_object_get(request):
    return request.method == "GET" and "?" not in request.target


@pytest.mark.parametrize(
    "options",
    [
        {"op": "get", "verify": True, "passes": 2},
        {"op": "get", "verify": True, "passes": 1, "range_size": 3000},
        {"op": "get", "verify": True, "passes": 1, "part_size": 3000},
        {"op": "get", "ops": 3, "object_size": 0},
        {"op": "put", "verify": True, "passes": 2, "object_size": "0=1,5000=2"},
        {"op": "put", "verify": True, "ops": 2, "object_size": "11M", "part_size": "5M"},
        {"op": "put", "total_bytes": "40k", "signed_payload": True},
        {"op": "head", "ops": 20, "rate": 200},
        {"op": "list", "ops": 2, "page_size": 5},
        {"op": "delete"},
    ],
    ids=str,
)
def test_it_does_the_same_work_as_the_engine(minio, bucket, options):
    def work(client):
        result = sb.run(small(bucket, client=client, **options))
        series = {name: (part.ops, part.bytes, part.errors) for name, part in result.by_op.items()}
        return series, [result.counters.get(name) for name in ("keys_listed", "objects_read_back")]

    assert work("boto3") == work("native")
    assert keys(minio, bucket) == []


@pytest.mark.parametrize(
    "options",
    [
        {"op": "get=5,put=3,head=1,list=1,delete=1", "ops": 80, "page_size": 5},
        {"op": "get", "ops": 40, "range_size": 3000, "object_size": "8k=1,20k=1"},
        {"op": "get=1,put=1", "ops": 6, "objects": 2, "object_size": "11M", "part_size": "5M"},
    ],
    ids=str,
)
def test_one_seed_gives_both_clients_the_same_requests_and_counters(minio, bucket, bed, options):
    def requests(client):
        seen = []

        def note(request, forward):
            path, _, query = request.target.partition("?")
            names = sorted(name for name, _ in parse_qsl(query, keep_blank_values=True))
            if "storbench-setup" not in request.headers["user-agent"] and path[-1].isdigit():
                key, part = path.rpartition("/")[2], dict(parse_qsl(query)).get("partNumber")
                seen.append((request.method, key, names, part, request.headers.get("range")))
            return forward(request)

        url = bed(meddling_proxy(minio.endpoint_url, note))
        work = small(bucket, client=client, seed=7, concurrency=1, endpoint_url=url, **options)
        with sb.prepare(work) as ready:
            seen.clear()
            result = sb.run(ready)
        counters = {name: n for name, n in result.counters.items() if name != "reconnects"}
        ops = {name: series.ops for name, series in result.by_op.items()}
        on_objects = counters["requests"] - ops.get(
            "list.page", 0
        )  # those before filled the bucket
        return seen[-on_objects:], counters, ops

    native = requests("native")
    assert len(native[0]) > options["ops"] / 2
    assert native[1]["requests"] >= options["ops"]
    assert requests("boto3") == native


def test_a_verified_mix_never_reads_what_is_being_changed(bucket):
    result = sb.run(small(bucket, op="get=3,put=3,head=1,list=1,delete=1", verify=True, ops=150))
    assert (result.ops, result.errors) == (150, 0)
    assert {"get", "put", "head", "list", "delete"} <= result.by_op.keys()


def test_the_command_reads_what_exists_and_counts_its_cpu(cli, nginx):
    job = ["--existing", "--client=boto3", "--duration=0.5", "--concurrency=4", "--save=-"]
    result = json.loads(cli("s3", nginx.url, *job).stdout)
    assert result["total"]["bytes"] == 4096 * result["total"]["ops"] > 0
    assert result["seconds"] >= 0.5
    assert result["cpu_seconds"] / result["total"]["ops"] > 50e-6
    assert (result["workload"]["client"], result["workload"]["threads"]) == ("boto3", 4)


def test_time_spent_waiting_for_the_interpreter_is_latency(nginx):
    result = sb.run(sb.S3(nginx.url, existing=True, client="boto3", concurrency=16, ops=800))
    assert 16 / 2 < result.latency.mean * result.iops <= 16


def test_payloads_are_fresh_and_requests_are_plain(minio, bucket, bed):
    puts = []

    def watch(request, forward):
        if request.method == "PUT" and not request.target.endswith(".lease"):
            puts.append(request)
        return forward(request)

    url = bed(meddling_proxy(minio.endpoint_url, watch))
    for _ in range(2):
        sb.run(small(bucket, op="put", objects=2, passes=2, seed=1, endpoint_url=url))
    everything = b"".join(put.body for put in puts)
    assert len(zlib.compress(everything)) > len(everything) == 8 * 8192
    assert len({put.body for put in puts}) == 8
    assert {put.headers["x-amz-content-sha256"] for put in puts} == {"UNSIGNED-PAYLOAD"}
    assert not [h for put in puts for h in put.headers if h == "expect" or "checksum" in h]


def cut_short(reply):
    reply.body = reply.body[:100]
    return reply


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("503 SlowDown", lambda reply: refusal(503, "SlowDown")),
        ("429 TooManyRequests", lambda reply: refusal(429, "TooManyRequests")),
        ("307 TemporaryRedirect", lambda reply: refusal(307, "TemporaryRedirect")),
        ("short body", cut_short),
        ("reset", lambda reply: None),
        ("timeout", lambda reply: time.sleep(4)),
    ],
)
def test_a_fault_is_counted_by_kind_and_never_retried(minio, bucket, bed, kind, spoil):
    gets = []

    def spoil_third(request, forward):
        gets.extend([request] * is_object_get(request))
        return spoil(forward(request)) if gets[2:3] and gets[2] is request else forward(request)

    url = bed(meddling_proxy(minio.endpoint_url, spoil_third))
    result = sb.run(small(bucket, ops=10, max_error_rate=0.5, endpoint_url=url, timeout=2))
    assert (result.error_kinds, result.ops, result.bytes, len(gets)) == ({kind: 1}, 9, 9 * 8192, 10)


@pytest.mark.parametrize(
    ("reply", "budget", "reason"),
    [((403, "AccessDenied"), 1, "403 AccessDenied"), ((503, "SlowDown"), 0.001, "budget is spent")],
)
def test_it_stops_early_and_says_why(minio, bucket, bed, reply, budget, reason):
    def refuse(request, forward):
        return refusal(*reply) if is_object_get(request) else forward(request)

    url = bed(meddling_proxy(minio.endpoint_url, refuse))
    with pytest.raises(sb.RunFailed, match=reason):
        sb.run(small(bucket, duration=150, warmup=0, max_error_rate=budget, endpoint_url=url))


def test_verify_finds_one_wrong_bit(minio, bucket, bed):
    def corrupt(request, forward):
        reply = forward(request)
        reply.body = flip_one_bit(reply.body) if is_object_get(request) else reply.body
        return reply

    url = bed(meddling_proxy(minio.endpoint_url, corrupt))
    with pytest.raises(sb.RunFailed, match=r"corrupt .*offset 4096"):
        sb.run(small(bucket, ops=1, verify=True, endpoint_url=url))


def test_a_failed_part_aborts_its_upload(minio, bucket, bed):
    aborts = []

    def refuse(request, forward):
        if request.method == "DELETE" and "uploadId=absent" not in request.target:  # the probe's
            aborts.append(request)
        return refusal(500, "InternalError") if "Number=2" in request.target else forward(request)

    url = bed(meddling_proxy(minio.endpoint_url, refuse))
    job = {"op": "put", "ops": 1, "object_size": "16M", "part_size": "5M", "max_error_rate": 1}
    result = sb.run(small(bucket, endpoint_url=url, **job))
    assert (result.error_kinds, result.bytes, len(aborts)) == ({"500 InternalError": 1}, 0, 1)


def test_each_endpoint_has_its_figures(minio, bucket, bed):
    urls = [minio.endpoint_url, bed(meddling_proxy(minio.endpoint_url, lambda r, send: send(r)))]
    result = sb.run(small(bucket, ops=60, endpoint_url=urls))
    assert sum(result[f"endpoint:{url}"].ops for url in urls) == 60


def test_at_a_rate_latency_counts_from_when_it_was_due(minio, bucket, bed):
    def slow(request, forward):
        time.sleep(0.05 * is_object_get(request))
        return forward(request)

    url = bed(meddling_proxy(minio.endpoint_url, slow))
    result = sb.run(small(bucket, ops=10, rate=1000, concurrency=1, endpoint_url=url))
    assert result.latency.max > 0.45
    assert "rate-missed" in [finding.code for finding in result.findings]
    assert sb.run(small(bucket, ops=6, max_rate=20)).seconds >= 0.25


def test_memory_does_not_follow_object_size(bucket):
    sb.run(small(bucket, op="put", ops=1))  # boto3 reads its description of S3
    tracemalloc.start()
    sb.run(small(bucket, op="get=1,put=1", seed=3, ops=4, objects=1, object_size="64M"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * MiB


def test_ctrl_c_does_not_wait_for_a_stalled_store(minio, bucket, bed):
    stalled, over = threading.Event(), threading.Event()

    def stall(request, forward):
        if not is_object_get(request):
            return forward(request)
        stalled.set()
        over.wait(100)

    url = bed(meddling_proxy(minio.endpoint_url, stall))
    job = ["--client=boto3", "--objects=4", "--concurrency=4", f"--endpoint-url={url}"]
    with subprocess.Popen([VENV_BIN / "storbench", "s3", f"s3://{bucket}", *job]) as process:
        assert stalled.wait(60)
        process.terminate()  # as Ctrl-C, which a background job would ignore
        assert process.wait(20) == 130
    over.set()
    assert keys(minio, bucket) == []


def trickle(piece, pieces, gap):
    def fault(exchange):
        head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(piece) * pieces}\r\n\r\n"
        exchange.wfile.write(head.encode())
        for _ in range(pieces):
            time.sleep(gap)
            exchange.wfile.write(piece)

    return fault


def test_a_slow_reply_that_keeps_coming_is_no_timeout(faulty):
    faulty.inject("get", trickle(bytes(10_000), 20, 0.15), any_client=True)
    work = sb.S3(faulty.url, client="boto3", object_size=200_000, objects=1, ops=1, timeout=1.5)
    assert sb.run(work.replace(concurrency=1)).bytes == 200_000


def test_a_request_that_timed_out_frees_its_thread(faulty):
    faulty.inject("get", trickle(b"x", 1000, 0.2), turns=[0], any_client=True)
    job = {"object_size": 1000, "objects": 1, "ops": 5, "timeout": 1, "max_error_rate": 1}
    result = sb.run(sb.S3(faulty.url, client="boto3", concurrency=1, **job))
    assert (result.ops, result.error_kinds) == (4, {"timeout": 1})
