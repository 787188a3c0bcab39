"""Other tools' reports open as results, with what they hold and nothing more."""

import json
import math
import re
import signal
import subprocess

import pytest
from gates.made_results import made

import storbench as sb
from beds.host import VENV_BIN, wait_until

MIXED = ["--name=db", "--rw=randrw", "--size=4M", "--number_ios=1000", "--ioengine=psync"]


@pytest.fixture(scope="module")
def fio(peer, tmp_path_factory):
    """fio(...) gives the file that real fio's standard output went to, and its last report."""

    def run(*options, form="json"):
        directory = tmp_path_factory.mktemp("fio")
        command = [peer("fio"), f"--output-format={form}", *options]
        text = subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout
        (directory / "fio.json").write_text(text)
        start = text.rindex('{\n  "fio version"')
        return directory / "fio.json", json.JSONDecoder().raw_decode(text, start)[0]

    return run


@pytest.fixture(scope="module")
def mixed(fio):
    """The depth makes fio print a note first."""
    return fio(*MIXED, "--iodepth=4", "--fdatasync=100", "--lat_percentiles=1")


def test_each_direction_has_fios_own_figures(mixed):
    result, job = sb.load(mixed[0]), mixed[1]["jobs"][0]
    for way in ("read", "write"):
        ours, theirs = result[way], job[way]
        assert (ours.ops, ours.bytes) == (theirs["total_ios"], theirs["io_bytes"])
        assert ours.iops == pytest.approx(theirs["iops"])
        assert ours.throughput == pytest.approx(theirs["bw_bytes"], abs=1)
        assert ours.latency.p99_9 == theirs["lat_ns"]["percentile"]["99.900000"] / 1e9
        assert ours.latency.stddev == theirs["lat_ns"]["stddev"] / 1e9
    assert result["sync"].latency.max == job["sync"]["lat_ns"]["max"] / 1e9
    assert result.ops == 1000
    assert result.latency.max == max(result[way].latency.max for way in ("read", "write"))
    assert [finding.code for finding in result.findings] == ["imported"]
    assert result.details == {"imported": mixed[1]["fio version"]}
    result.require("iops > 1", "read.p99 < 1h", "sync.p99 < 1h")


def test_what_the_report_lacks_is_absent_and_passes_no_limit(mixed):
    result = sb.load(mixed[0])
    assert math.isnan(result.latency.p99)  # those of reads and writes don't add up
    assert math.isnan(result["read"].latency.p42)
    with pytest.raises(
        sb.Refused, match="p99: the imported report lacks it; it has min, mean, max"
    ):
        result.require("p99 < 1h")
    with pytest.raises(sb.Refused, match="no timeline"):
        result.plot("iops")


def test_the_histograms_of_json_plus_add_up_over_clones_and_directions(fio):
    path, report = fio(*MIXED, "--numjobs=2", "--lat_percentiles=1", form="normal,json+")
    result = sb.load(path)
    bins = [job[way]["lat_ns"]["bins"] for job in report["jobs"] for way in ("read", "write")]
    latencies = sorted(int(ns) for each in bins for ns, n in each.items() for _ in range(n))
    assert (list(result.jobs), result.ops) == (["db"], 2000)
    assert result.latency.percentile(42) == pytest.approx(latencies[839] / 1e9, rel=0.004)


def test_stonewalls_make_stages_that_are_not_averaged(fio):
    path, _ = fio("--size=1M", "--name=a", "--rw=write", "--name=b", "--stonewall", "--bs=64k")
    result = sb.load(path)
    assert (result.jobs["a"].ops, result.jobs["b"].ops) == (256, 16)
    assert result.jobs["b"].workload["block_size"] == 65536
    with pytest.raises(sb.Refused, match="ran in turn"):
        result.require("iops > 1")


def test_a_report_without_latencies_or_real_io_passes_no_gate(fio):
    result = sb.load(fio("--name=n", "--ioengine=null", "--size=1M", "--gtod_reduce=1")[0])
    assert math.isnan(result.latency.mean)
    assert result.with_limits("iops > 1").verdict == "invalid"


def test_a_job_that_failed_in_fio_is_a_failed_result(mixed, tmp_path):
    report = json.loads(json.dumps(mixed[1]))
    report["jobs"][0]["error"] = 5
    (tmp_path / "failed.json").write_text(json.dumps(report, sort_keys=True))
    assert "Input/output error" in sb.load(tmp_path / "failed.json").objections()[0]


TIMED = ["--name=t", "--size=1M", "--rate_iops=200", "--time_based", "--runtime=60"]


@pytest.mark.parametrize(
    ("program", "number", "reason"),
    [
        ("storbench", signal.SIGKILL, "ended early"),
        ("fio", signal.SIGKILL, "of its runtime of 60 s"),
        ("fio", signal.SIGINT, "terminating on signal 2"),
    ],
)
def test_the_report_of_a_run_that_was_cut_short_passes_no_gate(
    peer, tmp_path, program, number, reason
):
    command = [peer("fio")] if program == "fio" else [VENV_BIN / "storbench", "fio"]
    command += [*TIMED, "--thread", "--status-interval=300ms", "--output-format=json"]
    with (path := tmp_path / "out").open("w") as out:
        run = subprocess.Popen(command, cwd=tmp_path, stdout=out)
    try:
        wait_until(lambda: path.read_text().endswith("\n}\n"), "a status report")
    finally:
        run.send_signal(number)
        run.wait(30)
    result = sb.load(path)
    assert (result.status, result.with_limits("ops >= 0").verdict) == ("interrupted", "invalid")
    assert reason in result.reason


def test_so_does_that_of_a_killed_job_with_a_size_and_no_runtime(peer, tmp_path):
    command = [peer("fio"), "--name=t", "--size=4M", "--rate_iops=20", "--thread"]
    command += ["--status-interval=3", "--output-format=json"]
    with (path := tmp_path / "out").open("w") as out:
        run = subprocess.Popen(command, cwd=tmp_path, stdout=out)
    try:
        wait_until(lambda: re.search(r'(?s)"eta" : \d\d,.*\n}\n$', path.read_text()), "an eta")
    finally:
        run.kill()
        run.wait(30)
    result = sb.load(path)
    assert result.status == "interrupted"
    assert "before its expected end" in result.reason


@pytest.mark.parametrize(
    ("options", "steady", "has_neighbour", "status"),
    [
        ({}, 0, True, "interrupted"),
        ({}, 1, False, "complete"),
        ({"exitall": ""}, 0, True, "complete"),
        ({"exitall": ""}, 0, False, "interrupted"),
    ],
)
def test_steadystate_and_exitall_end_a_job_early_rightly(
    mixed, tmp_path, options, steady, has_neighbour, status
):
    other = mixed[1]["jobs"][0]
    timed = other | {"jobname": "t", "steadystate": {"attained": steady}}
    timed["job options"] = {"time_based": "", "runtime": "1h", **options}
    jobs = [timed, other] if has_neighbour else [timed]
    (tmp_path / "r").write_text(json.dumps(mixed[1] | {"jobs": jobs}))
    assert sb.load(tmp_path / "r").status == status


@pytest.mark.parametrize(
    "more", [[], ["--numjobs=2", "--group_reporting"], ["--unified_rw_reporting=1"]], ids=str
)
def test_writes_and_their_verification_ran_in_turn(fio, more):
    path, report = fio("--name=v", "--rw=write", "--size=32M", "--verify=md5", *more)
    result, job = sb.load(path), report["jobs"][0]
    workload = result.jobs["v"].workload
    seconds = job["job_runtime"] / 1000
    if workload["threads"] > 1:  # their sum says little of the slowest, on a busy machine
        seconds = (job["write"]["runtime"] + job["read"]["runtime"]) / 1000
    assert result.iops == pytest.approx(result.ops / seconds, rel=0.25)
    assert workload["pattern"] == "write"
    for way in result.by_op:
        assert result[way].iops == pytest.approx(job[way]["iops"])


def test_a_job_that_waits_for_another_ran_in_turn(fio):
    path, _ = fio("--size=64k", "--name=a", "--name=b", "--wait_for=a", "--numjobs=2")
    assert [list(stage) for stage in sb.load(path).workload["stages"]] == [["a"], ["b"]]


def test_a_group_of_different_jobs_is_not_named_after_one(fio, tmp_path):
    (jobs := tmp_path / "jobs.fio").write_text(
        "[global]\nsize=1M\ngroup_reporting\n[r]\nrw=randread\n[w]\nrw=randwrite\n"
    )
    result = sb.load(fio(jobs)[0])
    assert (result["read"].ops, result["write"].ops) == (256, 256)
    assert "r: a group of jobs, psync" in str(result)


@pytest.mark.parametrize("wrong", [2**61, 1e-320, -1])
def test_any_number_out_of_range_is_refused_or_harmless(mixed, tmp_path, wrong):
    report, refused = json.loads(json.dumps(mixed[1])), set()
    job = report["jobs"][0]
    for holder in (report, job, job["read"], job["read"]["clat_ns"]):
        for key in [key for key, value in holder.items() if isinstance(value, int | float)]:
            right, holder[key] = holder[key], wrong
            (tmp_path / "r").write_text(json.dumps(report))
            holder[key] = right
            try:
                assert str(sb.load(tmp_path / "r"))
            except sb.Refused:
                refused.add(key)
    assert "total_ios" in refused


def test_a_diskspd_run_that_took_no_time_is_refused(shared, tmp_path):
    text = (shared / "data/results/diskspd.xml").read_text()
    (tmp_path / "disk.xml").write_text(text.replace(">30.02<", ">1e-320<"))
    with pytest.raises(sb.Refused, match="took no time"):
        sb.load(tmp_path / "disk.xml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_diskspds_report_opens_as_windows_saves_it(shared, tmp_path, encoding):
    text = (shared / "data/results/diskspd.xml").read_text().replace("scratch", "R&D")
    (tmp_path / "disk.xml").write_text(text, encoding, newline="\r\n")
    result = sb.load(tmp_path / "disk.xml")
    assert (result.ops, result.bytes, result.seconds) == (90970, 90970 * 65536, 30.02)
    assert result.iops == pytest.approx(90970 / 30.02)
    assert math.isnan(result.latency.mean)
    assert str(result.started) == "2018-10-18 21:39:04+00:00"
    assert "read, 64 KiB, 4 threads, depth 2, direct" in str(result)


@pytest.mark.parametrize("dialect", ["fio", "diskspd"])
def test_our_own_report_in_a_dialect_keeps_its_figures_and_stays_invalid(cli, tmp_path, dialect):
    target = f"/dev/shm/storbench-{tmp_path.name}"
    words = {
        "fio": [*MIXED, f"--filename={target}", "--direct=1", "--unlink=1", "--output-format=json"],
        "diskspd": ["-c4M", "-d1", "-W0", "-w50", "-Su", "-L", "-Rxml", target],
    }
    done = cli(dialect, *words[dialect], f"--save={tmp_path}/own.json")
    subprocess.run(["rm", "-f", target], check=True)
    (tmp_path / "report").write_text(done.stdout, "utf-16")
    own, imported = sb.load(tmp_path / "own.json"), sb.load(tmp_path / "report")
    assert (imported.ops, imported["write"].bytes) == (own.ops, own["write"].bytes)
    assert imported["read"].latency.p99 == pytest.approx(own["read"].latency.p99, abs=1e-6)
    assert [finding.code for finding in imported.invalidating()] == ["cached"]


def test_an_imported_result_is_saved_shown_compared_and_reported(mixed, cli, tmp_path):
    result = sb.load(mixed[0])
    result.save(tmp_path / "copy.json")
    assert sb.load(tmp_path / "copy.json").to_frame().equals(result.to_frame())
    assert cli("show", mixed[0], "--require=read.p99 < 1ns").returncode == 1
    compared = cli("compare", mixed[0], "copy.json", "--save=change.json", cwd=tmp_path)
    assert compared.stdout.startswith("inconclusive")
    done = cli("report", mixed[0], "copy.json", "change.json", "--unit=MB/s", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "report.html").read_text()
    assert "INCONCLUSIVE" in page
    assert "These are the figures of fio-3" in page
    assert "iB/s" not in page


def test_a_comparison_with_our_own_run_names_only_the_options_that_both_have(mixed):
    ours = made(workload={"kind": "block", "queue_depth": 8, "direct": False, "passes": 1})
    assert sb.compare(sb.load(mixed[0]), ours).differences == ("queue_depth 4 -> 8",)


def test_a_limit_that_a_result_holds_already_is_reported_once(mixed):
    with pytest.raises(AssertionError) as failure:
        sb.load(mixed[0]).with_limits("iops>1G").require("iops>1G")
    assert str(failure.value).count("FAIL") == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"fio version": "fio-2.2.10", "jobs": []}', "only the reports of fio 3"),
        ('{"fio version": "fio-3.1", "jobs": []}', "holds no job"),
        ('{"fio version": "fio-3.1", "jobs": [{"jobname": 7}]}', "jobname is 7"),
        ('{"fio version": "fio-3.1", "jobs": [{', "damaged"),
        ("<Results><TimeSpan>", "ends before"),
        ("<Results><TimeSpan></Results>", "mismatched tag"),
        ("<Results><TimeSpan/></Results>", "no 'TestTimeSeconds'"),
        ("<Results><TimeSpan><TestTimeSeconds>nan</TestTimeSeconds></TimeSpan></Results>", "time"),
    ],
)
def test_a_damaged_report_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "report").write_text(text)
    with pytest.raises(sb.Refused, match=cause):
        sb.load(tmp_path / "report")
