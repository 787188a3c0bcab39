"""warp's command lines as workloads."""

import statistics

import pytest

import storbench as sb
from storbench.dialects.warp.command import REFUSED

SECRET = "hunter2hunter2"
KEYS = f"--access-key AK --secret-key {SECRET}"


def job(command):
    return sb.from_warp(command).jobs["warp"]


def test_the_defaults_are_warps():
    get = job(f"warp get {KEYS}")
    assert (get.url, get.endpoint_url) == ("s3://warp-benchmark-bucket", "http://127.0.0.1:9000")
    assert (get.concurrency, get.prefixes, get.duration, get.warmup) == (20, 20, 300, 0)
    assert (get.objects, get.object_size, get.signed_payload) == (2500, 10 * 2**20, True)
    assert job("mixed").mix == {"get": 45, "head": 30, "put": 15, "delete": 10}
    assert (job("stat").op, job("stat").object_size, job("list").page_size) == ("head", 1000, 100)
    assert (job("delete").objects, job("delete").delete_batch) == (25000, 100)
    assert job("put").anonymous


@pytest.mark.parametrize(
    ("words", "option", "value"),
    [
        ("get --obj.size 1M", "object_size", 10**6),
        ("get -obj.size=1.5KiB", "object_size", 1536),
        ("get --obj.size 1KB,1MiB --obj.randsize", "object_size", "1000-1048576"),
        ("get --duration 1m30s", "duration", 90),
        ("get --duration 1m --analyze.skip 10s", "duration", 50),
        ("get --host a{1...1}:{1...2} --tls=false", "endpoints", ("http://a1:1", "http://a1:2")),
        ("get --host n{09...10},b --tls", "endpoints", ("https://n09", "https://n10", "https://b")),
        ("get --bucket b --prefix /p/q/", "url", "s3://b/p/q"),
        ("get --autoterm", "steady", 0.075),
        ("get --autoterm --autoterm.dur 1m", "steady_window", 60),
        ("get --autoterm --duration 10s", "steady", None),
        ("delete --autoterm", "steady", None),
        ("get --noprefix", "prefixes", 1),
        ("get --noclear", "keep", True),
        ("get --list-existing --objects 0", "objects", 10**7),
        ("get --range --range-size 1MiB", "range_size", 2**20),
        ("get --host s3.test --lookup host", "addressing", "virtual"),
        ("--insecure -q get", "insecure", True),
        ("put --obj.size 17MiB", "part_size", 16 * 2**20),
        ("put --obj.size 17MiB --disable-multipart", "part_size", None),
        ("put --checksum crc64n", "checksum", "crc64nvme"),
        ("put --md5", "checksum", "md5"),
        (f"put {KEYS} --disable-sha256-payload", "signed_payload", False),
        ("put --full --host-select roundrobin --versions 1", "op", "put"),
        ("mixed --stat-distrib 0 --delete-distrib 0", "mix", {"get": 45, "put": 15}),
        ("delete --rps-limit 5 --batch 10", "max_rate", 50),
    ],
    ids=str,
)
def test_a_flag_is_honoured(words, option, value):
    assert getattr(job(words), option) == value


@pytest.mark.parametrize(
    ("words", "mebibytes"),
    [("6GiB", 16), ("6GiB --part.size 64MiB", 64), ("10GiB --obj.randsize", 16), ("200GiB", 32)],
)
def test_an_object_too_large_for_one_put_is_split(words, mebibytes):
    assert job(f"put {KEYS} --obj.size {words}").part_size == mebibytes * 2**20


def test_random_sizes_have_warps_mean():
    random = job("put --obj.size 1MiB --obj.randsize").size_cycle
    assert statistics.mean(random) == pytest.approx(0.179 * 2**20, rel=0.02)
    bucketed = job("put --obj.size 4096:10,8192:3").size_cycle
    assert statistics.mean(bucketed) == pytest.approx((10 * 2048 + 3 * 6144) / 13, rel=0.02)


def test_variables_apply_unless_a_flag_is_given(monkeypatch, tmp_path):
    (tmp_path / "hosts").write_text("a:1\r\nb{1...2}:1\n\n")
    given = {"HOST": f"file:{tmp_path}/hosts", "TLS": "true", "REGION": "r", "ACCESS_KEY": "AK"}
    for name, value in {**given, "SECRET_KEY": SECRET}.items():
        monkeypatch.setenv(f"WARP_{name}", value)
    get = job("get --region other")
    assert get.endpoints == ("https://a:1", "https://b1:1", "https://b2:1")
    assert (get.region, get.credentials) == ("other", sb.Credentials("AK", SECRET))
    assert SECRET not in repr(sb.from_warp("get"))
    monkeypatch.setenv("WARP_RDMA", "cpu")
    with pytest.raises(sb.Refused, match="WARP_RDMA is set"):
        job("get")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        *((f"stat --{name}={SECRET}", f"--{name} is not supported") for name in REFUSED),
        ("delete --list-existing", "objects that the run did not make"),
        ("fanout", "warp fanout is not supported"),
        (f"--secret-key {SECRET} get", "needs its command first"),
        (f"get --secret-kye={SECRET}", "did you mean --secret-key"),
        (f"get --secret-key a {SECRET}", "the word after --secret-key is not a flag"),
        (f"get --secret-key {SECRET}", "give both"),
        (f"get --host AK:{SECRET}@a", "a key in the URL"),
        ("get --batch 5", "warp get has no flag --batch"),
        ("get --host http://a", "without a scheme"),
        ("get --host a{1..4}", "three dots"),
        ("get --host a{1...999999999}", "1 to 64 hosts"),
        ("get --host file:/absent/hosts", "/absent/hosts"),
        ("get --duration 10", "--duration: '10' is not a time with a unit"),
        ("get --obj.size 1k,2k", "add --obj.randsize"),
        ("get --objects", "needs a value"),
        ("get --range", "give --range-size"),
        ("get --part.size 1MiB", "use 5MiB or more"),
        ("get --versions 2", "supported only as 1"),
        ("put --checksum XXH3", "--checksum XXH3 is not supported"),
        ("put --tag a=rand:5", "rand:N is not supported"),
        ("put --encrypt", "give --tls"),
        ("mixed --delete-distrib 20", "would run out"),
    ],
    ids=lambda words: words[:30],
)
def test_the_rest_is_refused_by_name_and_without_a_secret(words, message):
    with pytest.raises(sb.Refused, match=message) as refused:
        job(words)
    assert SECRET not in str(refused.value)
