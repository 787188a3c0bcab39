"""A qualification's first screen says only what its result shows, and every load has a page."""

import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from gates.made_results import track

import storbench as sb
from beds import MiB, io_cap, loop_device
from beds.distant import distant_file
from storbench.base.findings import finding
from storbench.results.limits import check_all
from storbench.results.result import Result, join_jobs
from storbench.results.series import BUCKETS, Series
from storbench.results.timeline import Timeline

STORED = Path(__file__).parents[1] / "stored"
STARTED = datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC)
DEPTHS = (4, 16, 64, 256, 1024)


def job(op, rates, *, trials=(), findings=(), latency=0.001, details=None, depth=4):
    """`rates` has one figure for each second, and `trials` one for each of DEPTHS."""
    one = track(1, latency)
    ops = np.repeat(rates, 2).astype(np.int64) // 2
    ns = np.full(len(ops), latency * 1e9)
    keys = one.keys[0] + np.arange(len(ops)) * BUCKETS
    series = Series(ops, ops * 4096, ops * 0, ops * ns, ns, ns, keys, ops)
    tried = [
        {"depth": depth, "threads": 1, "iops": rate, "throughput": rate * 4096.0}
        | {"latency": depth / rate, "client_bound": False}
        for depth, rate in zip(DEPTHS, trials, strict=False)
    ]
    load = sb.Block(
        "/dev/sdz", pattern=f"rand{op}", size="1G", duration=len(rates), queue_depth=depth
    )
    return Result(
        Timeline(np.arange(len(ops) + 1) / 2, {op: series}),
        workload=load.describe(),
        started=STARTED,
        cpu_seconds=0.02 * len(rates),
        details={"trials": tried, **(details or {})},
    ).with_findings(finding(code, f"Evidence of {code}.") for code in findings)


def qualified(jobs, *limits, promises=None, title="vol-a", **asked):
    plan = join_jobs([{name: each} for name, each in jobs.items()])
    asked |= {"promises": promises or {"iops": "5,000 IOPS"}, "tolerance": 0.05}
    plan = replace(plan, details={"qualified": asked, "title": title})
    rates = [f"{name}.iops >= 4750" for name in ("reads", "writes") if name in jobs]
    return plan.with_checks(check_all(plan, [*rates, *limits]))


def said(result):
    return " ".join(str(result).split())


def write_cap(**others):
    capped = job("write", [1500] * 10, trials=[1500] * 5, findings=["capped"])
    return {"reads": job("read", [5000] * 10), "writes": capped, **others}


def test_a_write_cap_is_named_with_its_evidence(tmp_path):
    jobs = write_cap(**{"etcd-wal": job("write", [1450] * 10, latency=0.02)})
    qualified(jobs, suites=["volume", "etcd"]).save(tmp_path / "saved.json")
    text = said(sb.load(tmp_path / "saved.json"))
    assert text.startswith(
        "FAIL: vol-a delivers 30% of the promised write IOPS. promised read write "
        "IOPS 5,000 5,000 1,500 fail Reads meet the promise. Writes stay flat at 1,500 IOPS, as at "
        "a provisioned limit. The client is not the cause: depths 4 to 1,024 gave the same rate, "
        "with 2% of a core. Each load was held for 10 s."
    )
    assert "writes.iops 1,500 >= 4750 70.0% below fail" in text


@pytest.mark.parametrize(
    ("writes", "absent"),
    [
        ({"trials": [1500] * 5}, "stay flat"),
        ({"findings": ["capped"]}, "client is not"),
        ({"trials": [100, 200, 400, 800, 1500]}, "client is not"),
        ({"trials": [1500, 1500, 1500, 1500, 4000]}, "client is not"),
        ({"trials": [1500] * 5, "findings": ["client-bound"]}, "client is not|delivers"),
        ({"trials": [1500] * 5, "findings": ["cached", "capped"]}, "client is not|flat|delivers"),
    ],
)
def test_a_sentence_is_left_out_without_its_evidence(writes, absent):
    assert not re.search(absent, said(qualified({"writes": job("write", [1500] * 10, **writes)})))


@pytest.mark.parametrize(
    ("rate", "fastest", "requests", "is_same"),
    [
        (1450, 0.001, 1, True),
        (500, 0.001, 3, True),
        (6000, 0.001, 0.25, True),  # merged on their way to the device
        (500, 0.001, 1, False),
        (1450, 0.02, 1, False),
        (6000, 0.001, 1, False),  # so that cap does not hold it
    ],
)
def test_a_log_fails_for_the_same_reason_only_if_it_waits_at_the_cap(
    rate, fastest, requests, is_same
):
    counts = {
        "issued": {"write": {"ops": 100}},
        "device_traffic": {"write": {"requests": 100 * requests}},
    }
    log = job("write", [rate] * 10, latency=0.02, details=counts)
    log.timeline.series["write"].least[:] = fastest * 1e9
    result = qualified(write_cap(**{"etcd-wal": log}), "etcd-wal.mean < 10ms", suites=["etcd"])
    assert "etcd-wal.mean is 20 ms, against a limit of 10ms." in said(result)
    assert ("etcd fails for the same reason" in said(result)) == is_same


def test_a_burst_is_told_as_two_rates_and_a_drift_is_not():
    text = said(qualified({"reads": job("read", [8000] * 7 + [1500] * 13)}))
    assert text.startswith("FAIL: vol-a delivers 30% of the promised read IOPS after a burst.")
    assert "IOPS 5,000 8,000 for 7 s, then 1,500 fail" in text
    assert "burst" not in said(qualified({"reads": job("read", range(5000, 1000, -200))}))


def test_a_near_miss_is_not_rounded_to_a_pass():
    assert "delivers 94.9% of" in said(qualified({"reads": job("read", [4748] * 10)}))


def test_a_trickle_is_not_rounded_to_nothing():
    assert "delivers under 0.1% of" in said(qualified({"reads": job("read", [4] * 10)}))


def test_a_pass_says_for_how_long():
    jobs = {"reads": job("read", [5000] * 180), "writes": job("write", [5000] * 10)}
    text = said(qualified(jobs, validation={"ok": 25, "unsupported": 2}))
    assert text.startswith("PASS: vol-a delivers what was promised.")
    assert "The rate of reads was held for 3 min, and that of writes for 10 s" in text
    assert "of 27 checks, 25 passed, 2 unsupported." in text


def test_a_pass_on_reads_alone_says_so():
    result = qualified({"reads": job("read", [5000] * 10)})
    assert said(result).startswith("PASS: vol-a delivers what was promised for reads.")


def test_a_missed_latency_is_compared_with_its_promise():
    jobs = {"one": job("read", [250] * 10, latency=0.004, depth=1)}
    text = said(qualified(jobs, "one.mean <= 2.1ms", promises={"latency": "2 ms"}))
    assert text.startswith("FAIL: vol-a has a read latency of 4 ms, not 2 ms.")
    assert "100.0% above" in text


def test_a_latency_from_a_deeper_queue_is_not_told_as_the_promised_one():
    """Another tool's report may have any depth."""
    jobs = {"one": job("read", [1000] * 10, latency=0.004)}
    text = said(qualified(jobs, "one.mean <= 2.1ms", promises={"latency": "2 ms"}))
    assert "latency of 4 ms at depth 4, but 2 ms was promised at depth 1." in text


def test_the_evidence_is_folded_and_no_command_names_the_target(tmp_path):
    result = qualified(write_cap(), title="<b>a</b> *b*")
    sb.report(result, tmp_path / "page.md")
    markdown = (tmp_path / "page.md").read_text()
    for page in (markdown, result._repr_html_()):
        first, *folds = page.split("<details>")
        assert "provisioned limit" in first
        assert "<b>a" not in page
        assert "1,024" in folds[0]
        assert "2026-03-04 05:06:17 UTC" in folds[1]
        assert "pattern = randwrite" in folds[2]
        assert "timeout" not in folds[2]
        commands = re.findall(r"fio --[^<\n]*", folds[3])
        assert ["--filename=SCRATCH_FILE" in command for command in commands] == [True, True]
        assert "sdz" not in folds[3]
    assert "fio " not in str(result)


def test_a_stored_qualification_gets_the_same_page(tmp_path):
    sb.report(sb.load(STORED / "387a3c6/qualification.json"), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    order = ["FAIL: /var/tmp/volume misses 1 of 3 limits.", "<img", "<details>", "fio --name=log"]
    places = [page.index(text) for text in order]
    assert places == sorted(places)


NULL = ["f", "--engine=null", "--duration=0.05"]


@pytest.mark.parametrize(
    "words",
    [
        ["block", *NULL, "--save=-"],
        ["sweep", "block", *NULL, "--threads=1,2"],
        ["fio", "--name=a", "--ioengine=null", "--size=1M"],
    ],
    ids=lambda words: words[0],
)
def test_a_load_writes_its_page(cli, tmp_path, words):
    cli(*words, "--report=page.md", cwd=tmp_path, check=True)
    assert "| ops/s |" in (tmp_path / "page.md").read_text()


def test_a_page_is_checked_before_the_load_and_replaces_nothing_that_it_uses(cli, tmp_path):
    (tmp_path / "data.md").write_bytes(b"x" * 8192)
    for page in ("page.json", "no/page.md", "data.md"):
        assert cli("block", "data.md", f"--report={page}", cwd=tmp_path).returncode == 2
    assert (tmp_path / "data.md").read_bytes() == b"x" * 8192


@pytest.mark.full
def test_the_other_loads_write_their_pages(cli, disk_dir, bucket):
    (disk_dir / "data").write_bytes(b"x")
    commands = [
        ["files", ".", "--files=4", "--duration=0.1"],
        ["diskspd", "-c1M", "-d1", "-W0", "-g10", "-b4K", "test.dat"],
        ["s3", f"s3://{bucket}", "--objects=2", "--object-size=1k", "--duration=0.1"],
        ["validate", f"s3://{bucket}"],
        ["find-limit", "block", *NULL, "--limit=p50 < 1s", "--max-rate=100"],
    ]
    for words in commands:
        done = cli(*words, f"--report={words[0]}.html", cwd=disk_dir)
        assert "Traceback" not in done.stderr
        assert "<table>" in (disk_dir / f"{words[0]}.html").read_text()


@pytest.mark.full
def test_a_pass_prints_on_two_pages(peer, tmp_path):
    jobs = {name: job("read", [5000] * 10, trials=[5000] * 3) for name in ("reads", *"abcdefghij")}
    sb.report(qualified(jobs), tmp_path / "page.html")
    browser = shutil.which("chromium-browser") or peer("chromium")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={tmp_path}", *offline]
    command = [browser, *flags, f"--print-to-pdf={tmp_path}/page.pdf", tmp_path / "page.html"]
    subprocess.run(command, capture_output=True, check=True)
    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "page.pdf").read_bytes())) == 2


@pytest.mark.full
@pytest.mark.alone
def test_a_real_write_cap_is_diagnosed_and_fio_repeats_it(bed, peer, tmp_path):
    device = bed(loop_device(64 * MiB, fill=False))
    volume, cap = bed(device.mounted()), bed(io_cap(device, write_iops=600))
    (suite := tmp_path / "s.toml").write_text('[jobs.w]\npattern = "randwrite"\npromise = "iops"')
    with cap.inside():
        result = sb.qualify(volume, suite, write_iops=2000, size="8M", duration=5, title="vol")
    assert re.match(r"FAIL: vol delivers (29|30|31)% of the promised write IOPS", said(result))
    assert re.search(r"The client is not the cause: depths \d+ to [\d,]+ gave", said(result))
    (command,) = re.findall(r"fio (--[^<]*)", result._repr_html_())
    words = shlex.split(command.replace("SCRATCH_FILE", f"{volume}/new"))
    report = f"--output={tmp_path}/fio.json"
    subprocess.run(cap.command(peer("fio"), *words, "--output-format=json", report), check=True)
    assert sb.load(tmp_path / "fio.json").iops == pytest.approx(result.iops, rel=0.1)


@pytest.mark.full
@pytest.mark.alone
def test_a_real_outage_is_the_answer(bed, tmp_path):
    (suite := tmp_path / "s.toml").write_text('[jobs.r]\npromise = "iops"\nqueue_depth = 4')
    disk = bed(distant_file(0.004, down=2.5, period=7))
    text = said(sb.qualify(disk, suite, iops=100, duration=9, title="vol"))
    assert re.match(r"FAIL: vol stopped answering for [\d.]+ s of 9 s\.", text)
    assert re.search(r"Reads paused .* from \d\d:\d\d:\d\d UTC", text)
