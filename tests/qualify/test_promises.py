"""A promise passes only on a rate that lasts, and fails only if the client asked for enough."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import replace

import pytest

import storbench as sb
from beds import MiB, io_cap, loop_device, loop_over
from beds.distant import distant_file
from beds.fuse import bindfs, fuse_mount
from beds.host import VENV_BIN, write_random
from beds.proxy import meddling_proxy

FULL = pytest.mark.full
READS = '[jobs.reads]\npromise = "iops"\n'
SEARCHED = READS + "find_depth = true\n"


@pytest.fixture
def suite(tmp_path):
    def write(text):
        (path := tmp_path / "suite.toml").write_text(text)
        return path

    return write


def codes(result):
    return {finding.code for finding in result.findings}


def after(seconds, change):
    """A `live` function that calls `change` once the first job has measured for so long."""
    seen = []

    def watch(interval):
        seen.append(interval)
        if len(seen) == seconds:
            change()

    return watch


def row(result, metric):
    return next(line for line in str(result).splitlines() if line.startswith(f"{metric} "))


def test_each_row_fails_on_its_own_final_rate_however_small_the_drop(loop, cap, suite, tmp_path):
    defaults = "[defaults]\nduration = 7\nwarmup = 0\nqueue_depth = 4\n"
    writes = '[jobs.writes]\npattern = "randwrite"\npromise = "iops"\nduration = 1'
    jobs = suite(defaults + READS + writes)
    cap.set(read_iops=5500, write_iops=4250)
    with cap.inside():
        live = after(4, lambda: cap.set(read_iops=4250))
        result = sb.qualify(loop.path, jobs, iops=5000, destroy_data=True, live=live)
    assert result.jobs["reads"].iops > 4750
    assert (result.verdict, [check.holds for check in result.limits]) == ("fail", [False, False])
    rates = re.search(r"([\d,]+) +>= 4750 +([\d,]+) in the last [23]", row(result, "reads.iops"))
    mean, final = (int(rate.replace(",", "")) for rate in rates.groups())
    assert (mean, final) == (round(result.jobs["reads"].iops), pytest.approx(4250, rel=0.05))
    result.save(tmp_path / "saved.json")
    assert str(sb.load(tmp_path / "saved.json")) == str(result)
    with pytest.raises(AssertionError, match=r"FAIL  reads\.iops >= 4750: .* in the last"):
        sb.load(tmp_path / "saved.json").require()


@FULL
def test_a_slow_rate_that_falls_fails(loop, cap, suite):
    jobs = suite('[jobs.scan]\npattern = "read"\nblock_size = "1M"\npromise = "throughput"')
    cap.set(read_bytes=31e6)
    with cap.inside():
        live = after(9, lambda: cap.set(read_bytes=5e6))
        options = {"duration": 20, "queue_depth": 2, "live": live}
        result = sb.qualify(loop.path, jobs, throughput="15MB/s", **options)
    assert result.jobs["scan"].throughput > 15e6
    assert result.verdict == "fail"
    assert re.search(r"(4\.\d+|5\.\d+|5) MB/s in the last 1\d", row(result, "scan.throughput"))


@FULL
@pytest.mark.parametrize(
    ("job", "promise", "limit"),
    [
        (SEARCHED, {"iops": 2000}, {"read_iops": 2000}),
        (
            SEARCHED.replace('"iops"', '"throughput"\nblock_size = "1M"'),
            {"throughput": "20MB/s"},
            {"read_bytes": 20e6},
        ),
    ],
)
@pytest.mark.timeout(600)
def test_a_volume_at_exactly_its_promise_passes_every_time(loop, cap, suite, job, promise, limit):
    cap.set(**limit)
    with cap.inside():
        runs = [sb.qualify(loop.path, suite(job), duration=5, **promise) for _ in range(10)]
    assert [str(run) for run in runs if run.verdict != "pass"] == []


@FULL
@pytest.mark.alone
@pytest.mark.parametrize(("down", "period"), [(2.5, 7), (0.8, 3)])
def test_storage_that_is_down_at_times_fails_and_names_its_downtime(bed, suite, down, period):
    disk = bed(distant_file(0.002, down=down, period=period))
    result = sb.qualify(disk, suite(READS), iops=300, duration=10, queue_depth=8)
    assert result.jobs["reads"].iops > 300
    assert result.verdict == "fail"
    assert "downtime of " in row(result, "reads.iops")


@FULL
@pytest.mark.alone
@pytest.mark.parametrize(("down", "verdict"), [(3, "fail"), (0, "pass")])
def test_a_deep_queues_latency_does_not_hide_an_outage(bed, suite, down, verdict):
    disk = bed(distant_file(0.4, down=down, period=8))
    result = sb.qualify(disk, suite(READS), iops=200, duration=10, warmup=0, queue_depth=256)
    assert result.verdict == verdict
    assert ("no operation ended for " in row(result, "reads.iops")) == bool(down)


@FULL
@pytest.mark.alone
def test_an_outage_is_not_also_called_a_change_of_rate(bed):
    disk = bed(distant_file(0.02, down=3.5, period=7))
    result = sb.run(sb.Block(disk, duration=8, warmup=0, queue_depth=8))
    assert "stall" in codes(result)
    assert "unsteady" not in codes(result)


@FULL
@pytest.mark.alone
@pytest.mark.parametrize("depth", ["find_depth = true", "queue_depth = 1024"])
def test_iops_that_take_seconds_each_fail_and_are_not_called_capped(bed, suite, depth):
    result = sb.qualify(bed(distant_file(3)), suite(READS + depth), iops=300, duration=9)
    assert result.verdict == "fail"
    assert re.search(r"mean latency of 3(\.\d+)? s", row(result, "reads.iops"))
    assert "capped" not in codes(result)


@FULL
def test_a_deep_queue_on_a_small_volume_is_not_held_against_it(loop, cap, suite):
    cap.set(read_iops=300)
    with cap.inside():
        result = sb.qualify(loop.path, suite(READS + "queue_depth = 512"), iops=300, duration=10)
    assert result.jobs["reads"].latency.mean > 1
    assert result.verdict == "pass"


@pytest.mark.alone
def test_the_search_adds_threads_where_submitting_blocks(bed, suite):
    disk = bed(distant_file(0.01, blocks=True))
    result = sb.qualify(
        disk, suite(READS + "find_depth = true\nthreads = 2"), iops=3000, duration=1
    )
    assert result.verdict == "pass"
    assert result.jobs["reads"].workload["threads"] >= 32


@FULL
@pytest.mark.alone
def test_the_search_goes_on_while_the_rate_rises_and_keeps_its_trials(bed, suite):
    result = sb.qualify(bed(distant_file(0.3)), suite(SEARCHED), iops=5000, duration=4)
    assert result.verdict == "pass"
    assert "capped" not in codes(result)
    trials = result.jobs["reads"].details["trials"]
    assert [trial["depth"] for trial in trials][:6] == [4, 16, 64, 256, 1024, 4096]
    assert trials[2]["latency"] == pytest.approx(0.3, rel=0.1)


@FULL
@pytest.mark.alone
def test_a_search_that_had_to_end_while_gaining_is_invalid(bed, suite):
    job = suite(SEARCHED + 'engine = "sync"')
    result = sb.qualify(bed(distant_file(0.3)), job, iops=5000, duration=2)
    assert (result.verdict, result.valid) == ("invalid", False)
    assert "INVALID under-loaded: The rate was still rising at a depth of 1,024" in str(result)


@pytest.mark.alone
def test_a_distant_store_gets_as_many_requests_as_it_needs(faulty, bed, suite):
    def delay(request, forward):
        time.sleep(0.3 if request.method == "GET" and "?" not in request.target else 0)
        return forward(request)

    url = bed(meddling_proxy(faulty.endpoint_url, delay))
    job = suite(f'kind = "s3"\n{READS}object_size = "4k"\nobjects = 16')
    result = sb.qualify(faulty.url, job, iops=140, duration=1, endpoint_url=url)
    assert result.verdict == "pass"
    assert result.jobs["reads"].workload["concurrency"] > 32


@FULL
@pytest.mark.alone
def test_small_files_get_as_many_threads_as_they_need(bed, suite):
    mount = bed(fuse_mount())
    job = suite(f'kind = "files"\n{READS}files = 64')
    with mount.faults(read=0.05):
        result = sb.qualify(mount, job, iops=60, duration=1)
    assert result.verdict == "pass"
    assert result.jobs["reads"].workload["threads"] >= 4


def test_a_promise_that_the_jobs_own_cap_misses_is_invalid(loop, suite):
    result = sb.qualify(loop.path, suite(READS), iops=1000, duration=0.5, max_rate=200, threads=1)
    assert [finding.code for finding in result.invalidating()] == ["under-loaded"]


@pytest.mark.alone
@pytest.mark.parametrize("command", ["block", pytest.param("qualify", marks=FULL)])
def test_a_rate_missed_by_a_starved_client_is_invalid(loop, cap, suite, command):
    cap.set(read_iops=40_000)
    on_one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    limit = {
        "block": ["--require=iops >= 38k"],
        "qualify": ["--iops=40k", f"--suite={suite(SEARCHED)}"],
    }[command]
    # Its threads alone are niced, since starting Python at that priority takes a minute.
    suite(SEARCHED + "nice = 19")
    job = [command, loop, "--duration=1", *limit, *(["--nice=19"] if command == "block" else [])]
    with subprocess.Popen([*on_one_core, sys.executable, "-c", "while True: pass"]) as hog:
        try:
            words = cap.command(*on_one_core, VENV_BIN / "storbench", *job)
            done = subprocess.run(words, capture_output=True, text=True)
        finally:
            hog.kill()
    assert done.returncode == 3, done.stdout
    assert "INVALID client-bound: " in done.stdout
    assert not re.search(r"(more|Add) --threads", done.stdout.partition("client-bound")[2][:250])


@pytest.mark.parametrize(("waited", "verdict"), [(0.7, "invalid"), (0.15, "fail")])
def test_a_client_that_mostly_waited_for_a_cpu_explains_any_miss(loop, waited, verdict):
    result = sb.run(sb.Block(loop.path, duration=0.6))
    threads = tuple(replace(t, run_delay=waited * t.seconds) for t in result.threads)
    starved = replace(result, threads=threads, findings=())
    assert starved.with_limits(f"iops >= {10 * result.iops:.0f}").verdict == verdict
    (met,) = result.with_limits("iops >= 1").limits
    assert starved.with_checks([replace(met, breach="downtime")]).verdict == verdict


@pytest.mark.alone
def test_a_pass_that_rests_on_unwritten_blocks_is_invalid(bed, suite):
    volume = bed((device := bed(loop_device(128 * MiB, fill=False))).mounted())
    with (volume / "image").open("wb") as image:
        write_random(image, 35 * MiB)
        image.truncate(64 * MiB)
    thin = bed(loop_over(volume / "image", direct=True))
    with bed(io_cap(thin, read_iops=1800)).inside():
        runs = [
            sb.qualify(thin.path, suite(READS), iops=iops, duration=1, queue_depth=4)
            for iops in (1500, 500)
        ]
    assert device.counters().reads
    assert [run.verdict for run in runs] == ["invalid", "pass"]
    assert [finding.code for finding in runs[0].invalidating()] == ["zeros"]


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_pass_on_small_files_that_a_cache_served_is_invalid(bed, suite, is_cached):
    volume = bed(bed(loop_device(64 * MiB, fill=False)).mounted())
    job = suite(f'kind = "files"\n{READS}files = 256\nthreads = 2')
    result = sb.qualify(bed(bindfs(volume)) if is_cached else volume, job, iops=100, duration=0.5)
    assert [finding.code for finding in result.invalidating()] == ["cached"] * is_cached
    assert result.verdict == ("invalid" if is_cached else "pass")


@FULL
def test_each_jobs_cap_is_quoted_and_the_advice_fits_the_command(loop, cap, suite, tmp_path):
    jobs = suite(READS + '[jobs.writes]\npattern = "randwrite"\npromise = "iops"')
    cap.set(read_iops=5000, write_iops=1500)
    outputs = [f"--save={tmp_path}/saved.json", f"--report={tmp_path}/page.md"]
    flags = [f"--suite={jobs}", "--iops=6000", "--duration=4", "--size=8M", "--destroy-data"]
    words = cap.command(VENV_BIN / "storbench", "qualify", loop, *flags, *outputs)
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 1
    saved = " ".join(
        f["message"] for f in json.loads((tmp_path / "saved.json").read_text())["findings"]
    )
    page = (tmp_path / "page.md").read_text().partition("<details>")[0]  # the folds list options
    for text in (done.stdout, page, saved):
        assert re.search(r"reads: The rate stayed flat at (5|4\.99)", text)
        assert re.search(r"writes: The rate stayed flat at 1.5", text)
        assert not re.search(r"Raise the limit|passes|warmup|`rate", text)
    assert "--size" in done.stdout


def test_what_one_job_shows_to_be_cached_is_not_called_unknown(bed, suite):
    volume = bed(bindfs(bed(bed(loop_device(64 * MiB, fill=False)).mounted())))
    syncs = '[jobs.syncs]\npattern = "write"\nengine = "sync"\ndirect = false\nfdatasync = 1'
    result = sb.qualify(volume, suite(READS + syncs), iops=100, duration=0.2, size="2M")
    assert "cached" in result.jobs["syncs"].unknown
    assert "INVALID cached" in str(result)
    assert "unknown whether" not in str(result)


def test_a_suites_own_choices_are_not_findings(disk_dir):
    result = sb.qualify(disk_dir, "etcd", duration=0.2)
    assert "buffered" not in codes(result) | codes(result.jobs["wal"])
