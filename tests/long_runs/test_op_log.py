"""The log of every operation, and fio's logs beside those of real fio."""

import json
import subprocess

import numpy as np
import pytest

import storbench as sb
from beds import MiB, loop_device


def null(log, **options):
    return sb.Block("nowhere", engine="null", size="1M", op_log=log, **options)


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize("engine", ["io_uring", "libaio", "sync"])
def test_the_rows_are_the_operations_and_give_the_results_percentiles(disk_dir, engine):
    work = sb.Block(disk_dir, size="4M", pattern="randrw", threads=2, engine=engine, duration=0.3)
    result = sb.run(work.replace(op_log=disk_dir / "ops"))
    rows = result.operations()
    assert (len(rows), rows["size"].sum()) == (result.ops, result.bytes)
    assert (rows["kind"] == "write").sum() == result["write"].ops
    for percent in (0, 50, 99, 100):
        exact = np.percentile(rows["latency"], percent, method="inverted_cdf")
        assert exact == pytest.approx(result.latency.percentile(percent), rel=0.004)
    assert rows["time"].is_monotonic_increasing
    assert 0 <= rows["time"].min() < rows["time"].max() <= result.seconds
    assert "log-on-target" in codes(result)


def test_jobs_and_repeats_share_a_file_and_a_later_run_replaces_it(tmp_path):
    log = tmp_path / "ops"
    plan = sb.Plan({"a": null(log, passes=1), "b": null(log, ops=10)}, {"c": null(log, ops=5)})
    result = sb.run(plan, repeat=2)
    assert result.operations()["job"].value_counts().to_dict() == {"a": 512, "b": 20, "c": 10}
    offsets = result.runs[0].jobs["a"].operations()["offset"]
    assert sorted(offsets) == list(range(0, MiB, 4096))
    assert "log-on-target" not in codes(result)
    copy = tmp_path / "copy"
    copy.write_bytes(log.read_bytes())
    assert len(sb.run(null(log, ops=3)).operations()) == 3
    with pytest.raises(sb.Refused, match="a later run replaced it"):
        result.operations()
    result.save(tmp_path / "result.json")
    assert len(sb.load(tmp_path / "result.json").operations(copy)) == result.ops


def test_each_run_of_a_sweep_or_comparison_keeps_its_log(tmp_path):
    sweep = sb.sweep(null(tmp_path / "ops"), ops=[3, 5])
    assert [len(run.operations()) for run in sweep] == [3, 5]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ops.run1", "ops.run2"]
    both = sb.compare(null(tmp_path / "ops", ops=3), null(tmp_path / "ops", ops=5), repeat=2)
    assert (len(both.old.operations()), len(both.new.operations())) == (both.old.ops, both.new.ops)
    assert both.differences == ("ops 3 -> 5",)


def test_a_store_logs_key_numbers_and_errors(faulty, tmp_path):
    faulty.inject("get", lambda exchange: exchange.error(503, "SlowDown"), [3])
    work = sb.S3(faulty.url, object_size=9, objects=8, passes=1, concurrency=1)
    rows = sb.run(work.replace(max_error_rate=0.5, op_log=tmp_path / "ops")).operations()
    assert sorted(rows["offset"]) == list(range(8))
    assert rows["error"].dropna().tolist() == ["503 SlowDown"]
    assert set(rows["kind"]) == {"get"}


def test_a_log_on_a_full_disk_says_how_many_records_it_lacks(bed):
    volume = bed(bed(loop_device(8 * MiB, fill=False)).mounted())
    result = sb.run(null(volume / "ops", ops=400_000))
    assert (volume / "ops").stat().st_size == 40 * (1 + result.details["op_log"]["rows"])
    log = result.details["op_log"]
    assert (result.status, result.ops) == ("complete", 400_000)
    assert 0 < log["dropped"] == result.ops - len(result.operations())
    (message,) = (finding.message for finding in result.findings if finding.code == "log-dropped")
    assert f"{log['dropped']:,} records" in message
    assert "No space left" in message
    assert "faster" not in message


@pytest.mark.full
def test_a_later_job_can_add_to_a_log_that_was_full(bed):
    volume = bed(bed(loop_device(8 * MiB, fill=False)).mounted())
    (volume / "other").write_bytes(bytes(MiB))
    log = volume / "ops"
    plan = sb.Plan({"a": null(log, ops=400_000)}, {"b": null(log, ops=10, delay=0.7)})
    result = sb.run(plan, live=lambda interval: (volume / "other").unlink(missing_ok=True))
    assert result.jobs["a"].details["op_log"]["dropped"] > 0
    assert len(result.jobs["b"].operations()) == 10


def test_fios_logs_on_the_target_are_moved_with_tmpdir(cli, disk_dir):
    words = ["--name=j", "--size=1m", "--direct=1", "--write_lat_log=x"]
    done = cli("fio", *words, cwd=disk_dir, env={"TMPDIR": str(disk_dir)})
    assert "Set TMPDIR to a directory on another volume" in done.stdout


def test_a_log_replaces_no_data_target_or_other_output(cli, disk_dir):
    (data := disk_dir / "data").write_bytes(bytes(4096))
    with pytest.raises(sb.Refused, match="holds data"):
        sb.run(null(data, ops=1))
    with pytest.raises(sb.Refused, match="the job itself uses"):
        sb.run(sb.Block(disk_dir / "new", size="1M", op_log=disk_dir / "new"))
    done = cli("block", ".", "--size=1M", "--op-log=out", "--save=out", cwd=disk_dir)
    assert done.returncode == 2
    assert [(file.name, file.stat().st_size) for file in disk_dir.iterdir()] == [("data", 4096)]
    with pytest.raises(sb.Refused, match="give its workload an `op_log`"):
        sb.run(null(None, ops=1)).operations()


JOB = "--name=j --size=2m --direct=1 --ioengine=libaio --output=/dev/null"
ALL = "--write_lat_log=x --write_bw_log=x --write_iops_log=x"
TIMED = "--rw=randrw --time_based --runtime=1 --rate_iops=400"


def logs_of(command, directory, words):
    directory.mkdir()
    subprocess.run([*command, *f"{JOB} {words}".split()], cwd=directory, check=True)
    return {
        file.name: [line.split(", ") for line in file.read_text().splitlines()]
        for file in directory.glob("*.log")
    }


@pytest.mark.parametrize(
    ("words", "slack"),
    [
        (f"{ALL} --rw=randrw --numjobs=2 --fsync=9", 0),
        (f"{ALL} --ioengine=psync --per_job_logs=0 --numjobs=2 --log_offset=1", 0),
        (f"{ALL} --log_offset=1 --log_issue_time=1 --log_prio=1", 0),
        (f"{ALL} {TIMED} --log_avg_msec=300 --log_window_value=both", 2),
        (f"{ALL} {TIMED} --log_avg_msec=250 --log_max_value=1 --log_offset=1", 2),
        # fio's windows start at each direction's first I/O, so the run ends in mid-window.
        (f"{TIMED} --runtime=2 --write_hist_log=x --log_hist_msec=800 --log_hist_coarseness=3", 0),
    ],
)
def test_fios_logs_have_the_columns_and_rows_of_real_fios(peer, disk_dir, words, slack):
    """A last window is whole or not by a millisecond's chance, in each direction."""
    theirs = logs_of([peer("fio")], disk_dir / "theirs", words)
    ours = logs_of(["storbench", "fio"], disk_dir / "ours", words)
    assert ours.keys() == theirs.keys()
    for name, rows in theirs.items():
        assert abs(len(ours[name]) - len(rows)) <= slack, name
        assert {len(row) for row in ours[name]} == {len(row) for row in rows}, name


def test_a_window_has_exactly_the_width_asked_for_and_the_logs_agree(disk_dir):
    words = f"{ALL} --time_based --runtime=1 --log_avg_msec=10 --log_window_value=both --save=r"
    words += " --write_hist_log=x --log_hist_msec=400"
    logs = logs_of(["storbench", "fio"], disk_dir / "ours", words)
    result = sb.load(disk_dir / "ours/r")
    iops, latency, bins = (
        np.array(logs[f"x_{kind}.1.log"], int) for kind in ("iops", "lat", "clat_hist")
    )
    assert len(iops) > 50
    assert not (iops[:, 0] % 10).any()
    assert iops[:, 1].sum() / 100 == pytest.approx(result.ops, rel=0.02)
    assert latency[:, 2].max() == round(result.latency.max * 1e9)
    assert bins[:, 0].tolist() == [400, 800]
    assert bins[0, 3:].sum() == iops[iops[:, 0] <= 400, 1].sum() / 100
    middle = np.searchsorted(bins[:, 3:].sum(0).cumsum(), bins[:, 3:].sum() / 2)
    assert (64 + middle % 64) << (middle // 64 - 1) == pytest.approx(result.latency.p50 * 1e9, 0.5)


def reports_in(text):
    return [json.loads("{\n" + part) for part in ("\n" + text).split("\n{\n")[1:]]


def test_fios_status_interval_and_steadystate_have_fios_json(peer, cli, disk_dir):
    words = "--name=j --size=1m --ioengine=null --time_based --runtime=60 --rate_iops=500"
    words += " --numjobs=2 --group_reporting --ss=iops:20% --ss_dur=2 --output-format=json"
    with subprocess.Popen([peer("fio"), *words.split()], stdout=subprocess.PIPE) as real:
        done = cli("fio", *words.split(), "--status-interval=1", "--output=out", cwd=disk_dir)
        theirs = json.load(real.stdout)["jobs"][0]["steadystate"]
    jobs = [report["jobs"][0] for report in reports_in((disk_dir / "out").read_text())]
    assert done.returncode == 0
    assert len(jobs) >= 2
    assert [job["error"] for job in jobs] == [0] * len(jobs)
    assert 0 < jobs[0]["read"]["total_ios"] < jobs[-1]["read"]["total_ios"] < 20_000
    ours = jobs[-1]["steadystate"]
    assert (ours.keys(), ours["data"].keys()) == (theirs.keys(), theirs["data"].keys())
    assert [ours[key] for key in ("ss", "duration", "attained")] == ["iops:20.000000%", 2, 1]
    assert ours["data"]["iops"] == pytest.approx([1000, 1000], rel=0.2)
