"""Each fault is counted by kind, never as throughput, and none hangs."""

import os
import threading
import time

import pytest

import storbench as sb
from beds.faulty import Exchange, xml

MIB = 2**20
SIZE = 10_000
IN_PARTS = {"op": "put", "object_size": 6 * MIB, "part_size": "5M", "objects": 2}


def load(faulty, **options):
    return sb.S3(faulty.url, **{"object_size": SIZE, "objects": 4, "concurrency": 2, **options})


def failure(workload):
    with pytest.raises(sb.RunFailed) as caught:
        sb.run(workload)
    assert "\n" not in str(caught.value)
    return caught.value.result


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def answer(status, code):
    return lambda exchange: exchange.error(status, code)


def cut_short(exchange):
    exchange.reply(200, b"x" * 100, Content_Length=SIZE)
    exchange.close_connection = True


def reset_midway(exchange):
    exchange.reply(200, b"x" * 100, Content_Length=SIZE)
    exchange.reset()


def babble(exchange):
    exchange.wfile.write(b"this is not HTTP\r\n\r\n")
    exchange.close_connection = True


def flip_a_byte(exchange):
    body = bytearray(exchange.server.objects[exchange.key])
    body[5000] ^= 1
    exchange.serve_get(bytes(body))


@pytest.mark.parametrize(
    ("op", "fault", "kind"),
    [
        ("get", answer(503, "SlowDown"), "503 SlowDown"),
        ("put", answer(429, "TooManyRequests"), "429 TooManyRequests"),
        ("put", answer(200, "InternalError"), "200 InternalError"),
        ("delete", answer(500, "InternalError"), "500 InternalError"),
        ("head", answer(404, "NoSuchKey"), "404"),
        ("get", answer(307, "TemporaryRedirect"), "307 TemporaryRedirect"),
        ("get", answer(200, "InternalError"), "wrong size"),
        ("get", lambda exchange: exchange.serve_get(b"x" * 10**6), "wrong size"),
        ("get", cut_short, "short body"),
        ("get", reset_midway, "reset"),
        ("get", babble, "bad reply"),
        ("list", lambda exchange: exchange.reply(200, b"<ListBucketResult>"), "bad reply"),
        ("list", lambda exchange: exchange.reply(200, xml("ListBucketResult")), "wrong count"),
    ],
)
def test_a_fault_is_counted_by_kind_and_not_as_throughput(faulty, op, fault, kind):
    faulty.inject(op, fault, turns={2, 5})
    result = sb.run(load(faulty, op=op, ops=10, objects=10, max_error_rate="50%"))
    assert (result.ops, result.error_kinds) == (8, {kind: 2})
    assert result.bytes == 8 * SIZE * (op in ("get", "put"))
    assert faulty.count(op) == 10  # nothing was retried
    assert faulty.objects == {}


def test_a_stall_times_out(faulty):
    faulty.inject("get", Exchange.stall, turns={1})
    result = sb.run(load(faulty, ops=6, timeout="2s", max_error_rate="50%"))
    assert (result.ops, result.error_kinds) == (5, {"timeout": 1})


@pytest.mark.parametrize("op", ["get", "put"])
def test_silent_resends_are_counted_and_send_the_same_bytes(faulty, op):
    faulty.inject(op, Exchange.reset, turns=range(0, 16, 2))  # more than libcurl allows a handle
    result = sb.run(load(faulty, op=op, ops=8, concurrency=1, verify=True))
    assert (result.ops, result.counters["resends"], result.counters["reconnects"]) == (8, 8, 8)


def test_the_first_error_fails_a_run_and_names_the_key(faulty):
    faulty.inject("get", answer(503, "SlowDown"))
    result = failure(load(faulty, duration="1h"))
    assert result.reason.startswith("GET storbench-")
    assert "503 SlowDown (as arranged)" in result.reason
    assert faulty.objects == {}


@pytest.mark.parametrize(
    ("status", "code", "remedy"),
    [(403, "AccessDenied", "credentials"), (507, "XMinioStorageFull", "free some space")],
)
def test_what_can_not_heal_stops_a_run_whatever_its_budget(faulty, status, code, remedy):
    faulty.inject("put", answer(status, code), turns=range(3, 10**9))
    result = failure(load(faulty, op="put", duration="1h", max_error_rate=1))
    assert code in result.reason
    assert remedy in result.reason


def test_a_spent_budget_stops_a_run(faulty):
    faulty.inject("get", answer(503, "SlowDown"))
    result = failure(load(faulty, ops=10**6, max_error_rate="0.001%"))
    assert "budget is spent" in result.reason


def test_a_server_that_dies_ends_the_run_and_leaves_a_journal(faulty, cli):
    running = sb.start(load(faulty, op="put", ops=10**6, max_error_rate="0.01%"))
    wait_until(lambda: faulty.count("put") > 5)
    faulty.die()
    with pytest.raises(sb.RunFailed, match=r"budget is spent.*storbench clean") as caught:
        running.result()
    assert caught.value.result.ops > 0
    assert caught.value.result.error_kinds["connect"] > 0
    assert "left behind" in cli("clean", "--dry-run").stdout


def test_preparation_rides_out_a_busy_store(faulty):
    faulty.inject("put", answer(503, "SlowDown"), turns={0, 1, 2})
    assert sb.run(load(faulty, passes=1, verify=True)).ops == 4


@pytest.mark.parametrize(
    ("step", "fault", "kind"),
    [
        ("create", lambda exchange: exchange.reply(200, b"<html/>"), "bad reply"),
        ("part", answer(500, "InternalError"), "500 InternalError"),
        ("complete", answer(200, "InternalError"), "200 InternalError"),
        ("complete", lambda exchange: exchange.reply(200, b"   "), "bad reply"),
    ],
)
@pytest.mark.parametrize("budget", [0, 1])
def test_a_failed_upload_is_one_error_and_is_aborted(faulty, step, fault, kind, budget):
    faulty.inject(step, fault, turns={0})
    workload = load(faulty, **IN_PARTS, passes=1, max_error_rate=budget, concurrency=1)
    result = sb.run(workload) if budget else failure(workload)
    assert (result.bytes, result.error_kinds) == (6 * MIB * budget, {kind: 1})
    assert faulty.uploads == faulty.objects == {}


def test_parts_go_in_parallel(faulty):
    both = threading.Barrier(2, timeout=60)
    faulty.inject("part", lambda exchange: (both.wait(), exchange.serve()))
    assert sb.run(load(faulty, **IN_PARTS, ops=1)).ops == 1


def test_a_graceful_end_waits_for_what_is_in_flight(faulty):
    go = threading.Event()
    faulty.inject("get", lambda exchange: (go.wait(60), exchange.serve()))
    running = sb.start(load(faulty))
    wait_until(lambda: faulty.count("get") == 2)
    threading.Timer(0.5, go.set).start()
    result = running.stop()
    assert result.ops == faulty.count("get")
    assert result.errors == 0


def test_ctrl_c_drops_what_is_in_flight_and_cleans_up(faulty):
    faulty.inject("part", Exchange.stall, turns=range(2, 10**9))
    with pytest.raises(KeyboardInterrupt), sb.start(load(faulty, **IN_PARTS)) as running:  # noqa: PT012
        wait_until(lambda: faulty.count("part") == 4)
        raise KeyboardInterrupt
    with pytest.raises(sb.Interrupted) as caught:
        running.result()
    assert caught.value.result.errors == 0
    assert faulty.uploads == faulty.objects == {}


def test_a_stall_shows_in_open_loop_latency_and_not_in_service_time(faulty):
    faulty.inject("get", lambda exchange: (time.sleep(1), exchange.serve()), turns={5})
    result = sb.run(load(faulty, rate=100, ops=150, concurrency=1))
    assert result.latency.p90 > 0.8
    assert result["get.service"].latency.p90 < result.latency.p90 / 2
    assert result["get.service"].ops == 150


def test_max_rate_is_a_ceiling(faulty):
    result = sb.run(load(faulty, max_rate=50, ops=26))
    assert result.seconds >= 0.5
    assert "get.service" not in result


def serve_another(exchange):
    objects = exchange.server.objects
    others = (key for key in objects if key != exchange.key and not key.endswith(".lease"))
    exchange.serve_get(objects[next(others)])


@pytest.mark.parametrize("split", [{}, {"part_size": 4096}])
@pytest.mark.parametrize(
    ("fault", "kind"), [(flip_a_byte, "corrupt"), (serve_another, "misplaced")]
)
def test_verify_names_wrong_data_and_its_key(faulty, fault, kind, split):
    faulty.inject("get", fault)
    result = failure(load(faulty, verify=True, passes=1, max_error_rate=1, **split))
    assert result.error_kinds == {kind: 4}
    message = next(f.message for f in result.findings if f.code == "corrupt")
    assert result.details["prefixes"]["read"] in message
    assert kind == "misplaced" or "offset 5000" in message


@pytest.mark.parametrize("op", ["put", "get=1,put=1"])
def test_verify_finds_a_put_that_was_acknowledged_and_dropped(faulty, op):
    faulty.inject("put", lambda e: e.reply(200) if e.key in faulty.objects else e.serve())
    result = failure(load(faulty, op=op, verify=True, ops=40))
    assert result.error_kinds.keys() == {"stale"}
    assert "corrupt" in [f.code for f in result.findings]


def test_a_transfer_retries_and_says_so(faulty, tmp_path):
    (tmp_path / "file").write_bytes(body := os.urandom(6 * MIB))
    for step in ("create", "part", "complete"):
        faulty.inject(step, answer(503, "SlowDown"), turns={0})
    faulty.inject("get", lambda exchange: exchange.error(500, "InternalError"), turns={0})
    faulty.inject("get", cut_short, turns={0})
    up = sb.run(sb.Upload(tmp_path / "file", faulty.url, part_size="5M"))
    down = sb.run(sb.Download(f"{faulty.url}/file", tmp_path / "back", part_size="5M"))
    assert (tmp_path / "back").read_bytes() == body
    assert (up.counters["retries: 503 SlowDown"], down.counters["retries"]) == (3, 2)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(cut_short, "short body"), (flip_a_byte, "changed"), (answer(412, "Precondition"), "changed")],
)
def test_a_failed_download_leaves_no_trace(faulty, tmp_path, fault, kind):
    faulty.objects.update({"old": os.urandom(SIZE), "new/file": os.urandom(SIZE)})
    (tmp_path / "old").write_text("precious")
    faulty.inject("get", fault)
    result = failure(sb.Download(f"{faulty.url}/", tmp_path, retries=1))
    assert result.error_kinds.keys() == {kind}
    assert "max_error_rate" not in str(result.objections())  # a transfer has none
    assert os.listdir(tmp_path) == ["old"]
    assert (tmp_path / "old").read_text() == "precious"


def test_a_file_that_changes_is_not_uploaded(faulty, tmp_path):
    (tmp_path / "file").write_bytes(bytes(6 * MIB))
    faulty.objects["file"] = b"precious"
    faulty.inject(
        "create", lambda exchange: (os.utime(tmp_path / "file", (0, 0)), exchange.serve())
    )
    result = failure(sb.Upload(tmp_path / "file", faulty.url, part_size="5M"))
    assert result.error_kinds == {"changed": 1}
    assert (faulty.objects, faulty.uploads) == ({"file": b"precious"}, {})


@pytest.mark.parametrize("key", ["../out", "a/../../out", "/out", "a//b", "fine/below", "x" * 256])
def test_a_key_that_is_no_file_inside_the_destination_is_refused(faulty, tmp_path, key):
    faulty.objects.update({"d/fine": b"1", f"d/{key}": b"2"})
    with pytest.raises(sb.Refused):
        sb.run(sb.Download(f"{faulty.url}/d/", tmp_path / "in" / "here"))
    assert os.listdir(tmp_path) == []


def test_an_object_does_not_hide_the_directory_of_its_name(faulty, tmp_path):
    faulty.objects.update({"d": b"", "d/a": b"1", "d/b": b"2"})
    with pytest.raises(sb.Refused, match="both an object and a directory"):
        sb.run(sb.Download(f"{faulty.url}/d", tmp_path))
    assert sb.run(sb.Download(f"{faulty.url}/d", tmp_path, recursive=False)).ops == 1
    assert sb.run(sb.Download(f"{faulty.url}/d/", tmp_path)).ops == 2


@pytest.mark.parametrize("page", [b"", b"<html><body>Welcome</body></html>"])
def test_a_server_that_says_200_to_anything_is_refused(faulty, page):
    faulty.choose_fault = lambda _: lambda exchange: exchange.reply(200, page)
    with pytest.raises(sb.Refused, match="not S3's"):
        sb.run(load(faulty, op="put", ops=2))


def test_existing_objects_that_are_empty_can_not_run_for_ever(faulty):
    faulty.objects["empty"] = b""
    with pytest.raises(sb.Refused, match="never reach total_bytes"):
        sb.run(sb.S3(faulty.url, existing=True, total_bytes="1M"))


@pytest.mark.parametrize(
    "entry",
    [
        "<Size>1</Size>",
        "<Key>a</Key>",
        *(f"<Key>a</Key><Size>{n}</Size>" for n in (-1, "x", 2**64)),
    ],
)
def test_a_malformed_listing_is_refused(faulty, entry, tmp_path):
    page = xml("ListBucketResult", IsTruncated="false", Contents=entry)
    faulty.inject("list", lambda exchange: exchange.reply(200, page), any_client=True)
    with pytest.raises(sb.Refused, match="not S3's"):
        sb.run(sb.S3(faulty.url, existing=True, ops=1))
    alias = {"endpoint_url": faulty.endpoint_url, "credentials": sb.Credentials("a", "b")}
    with pytest.raises(sb.Refused, match="not S3's"):
        sb.run(sb.Download(faulty.url, tmp_path, uses_aws_settings=False, **alias))


@pytest.mark.parametrize("client", ["native", "boto3"])
def test_no_error_budget_covers_an_object_that_verify_finds_lost(faulty, client):
    faulty.inject("get", answer(404, "NoSuchKey"), turns=[3], any_client=True)
    result = failure(load(faulty, verify=True, ops=20, max_error_rate=0.5, client=client))
    assert result.error_kinds == {"stale": 1}
