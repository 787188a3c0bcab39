from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from made_results import made, repeated

import storbench as sb
from storbench.gates import baselines
from storbench.gates.baselines import BaselineEntry, identity
from storbench.results.metrics import parse_metric
from storbench.results.result import join_jobs, pool_runs

DISK = sb.Block("/mnt/volume", size="1G", duration="5s")
RATES = [1000, 1010, 990]
FORMAT_1 = Path(__file__).with_name("baseline-format-1.json")


def test_a_baseline_of_format_1_still_opens_and_gates():
    entry = baselines.read_baseline(FORMAT_1)["test_volume.py::test_iops"]
    baselines.check_match(entry, sb.Block("/elsewhere", size="16M", duration="0.2s", max_rate=500))
    for factor, verdict in ((1, "pass"), (0.8, "fail")):
        runs = repeated([500 * factor] * 3)
        judged = baselines.compare_with(entry, DISK, runs, [parse_metric("iops")], 0.1)
        assert judged.verdict == verdict


def test_a_match_ignores_the_target_the_seed_and_the_spelling():
    same = sb.Block("/other", size=2**30, duration=5, seed=3, destroy_data=True, block_size="4KiB")
    assert identity(same) == identity(DISK) == {"kind": "block", "size": 2**30, "duration": 5}
    entry = BaselineEntry.of({"a": DISK}, repeated(RATES))
    baselines.check_match(entry, sb.Plan({"a": same}))
    with pytest.raises(sb.Refused, match=r"stages\.1\.a\.threads unset -> 2"):
        baselines.check_match(entry, {"a": same.replace(threads=2)})


def test_saving_keeps_other_tests_and_only_figures(tmp_path):
    file = baselines.baseline_path(tmp_path, "fix/cache", "san 1")
    assert file == tmp_path / "san%201" / "fix%2Fcache.json"
    result = repeated(RATES, workload={"path": "/mnt/volume"})
    baselines.update_baseline(
        file, {"b": BaselineEntry.of(DISK, result), "a": BaselineEntry.of(DISK, result)}
    )
    baselines.update_baseline(
        file, {"a": BaselineEntry.of(DISK, repeated([5, 6]), [parse_metric("max")])}
    )
    entries = baselines.read_baseline(file)
    assert (entries["a"].figures["iops"], entries["b"].figures["read.p99"]) == (
        (5, 6),
        (0.001,) * 3,
    )
    assert "max" in entries["a"].figures
    assert '"iops": [1000.0, 1010.0, 990.0]' in file.read_text()
    assert "/mnt/volume" not in file.read_text()
    assert file.stat().st_size < 3000


@pytest.mark.parametrize("name", ["", ".", "..", "../up", "x" * 300])
def test_a_name_cannot_leave_the_directory(name):
    with pytest.raises(sb.Refused, match="can't name a baseline"):
        baselines.baseline_path("directory", name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<<<<<< HEAD\n{}", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1}', "it has no 'tests'"),
        ('{"format": 2, "tests": {}}', "upgrade storbench"),
        (FORMAT_1.read_text().replace('"iops": [', '"iops": [NaN, '), "finite"),
    ],
    ids=range(5),
)
def test_a_file_that_is_not_a_baseline_is_neither_read_nor_overwritten(tmp_path, text, message):
    file = tmp_path / "main.json"
    file.write_text(text)
    with pytest.raises(sb.Refused, match=message):
        baselines.update_baseline(file, {})
    assert file.read_text() == text


def test_a_file_from_an_editor_on_windows_reads_the_same(tmp_path):
    (tmp_path / "main.json").write_text(FORMAT_1.read_text(), "utf-8-sig", newline="\r\n")
    assert baselines.read_baseline(tmp_path / "main.json") == baselines.read_baseline(FORMAT_1)


def test_age_a_stale_baseline_and_a_changed_host_are_pointed_out(tmp_path):
    entry = BaselineEntry.of(DISK, repeated(RATES, environment={"kernel": "6.8"}))
    baselines.update_baseline(tmp_path / "main.json", {"test": entry})
    entry = baselines.read_baseline(tmp_path / "main.json")["test"]
    entry = replace(entry, saved=entry.saved - timedelta(days=40))
    faster = repeated([2 * rate for rate in RATES], environment={"kernel": "6.9"})
    comparison = baselines.compare_with(entry, DISK, faster, [], 0.1)
    assert comparison.verdict == "pass"
    assert comparison.remarks() == [
        "differs: environment.kernel 6.8 -> 6.9",
        "The baseline is 40 days old.",
        "throughput is well ahead of the baseline, which could hide a loss. Save it again.",
    ]
    with pytest.raises(sb.Refused, match="does not hold p95"):
        baselines.compare_with(entry, DISK, faster, [parse_metric("p95")], 0.1)


def test_history_is_in_order_of_time(tmp_path):
    for name, day, rate in (("v1/0", 1, 100), ("b", 3, 300), ("c", 2, 200)):
        runs = repeated([rate] * 2, started=datetime(2030, 1, day, tzinfo=UTC))
        file = baselines.baseline_path(tmp_path, name)
        baselines.update_baseline(file, {"test": BaselineEntry.of(DISK, runs)})
    points = baselines.history(tmp_path, "iops")["test"]
    assert [(p.baseline, p.values[0]) for p in points] == [("v1/0", 100), ("c", 200), ("b", 300)]
    with pytest.raises(sb.Refused, match=r"no baseline in .* holds sync\.p99"):
        baselines.history(tmp_path, "sync.p99")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[499.803, 499.886, 499.819]", '"500"', "two or more runs"),
        ("[499.803, 499.886, 499.819]", "[500]", "two or more runs"),
        ("499.803", "true", "finite numbers"),
        ("499.803", "-1", "finite numbers"),
        ("499.803", "9" * 400, "damaged"),
        ("2026-12-31T11:55:22.126+00:00", "0001-01-01T00:00:00+05:00", "damaged"),
        ('"iops":', '"iops": [1, 1], "iops":', "'iops' twice"),
    ],
    ids=range(7),
)
def test_an_edit_that_would_blunt_the_gate_is_refused(tmp_path, old, new, message):
    (tmp_path / "main.json").write_text(FORMAT_1.read_text().replace(old, new))
    with pytest.raises(sb.Refused, match=message):
        baselines.read_baseline(tmp_path / "main.json")


def test_a_job_named_seed_must_match_too():
    entry = BaselineEntry.of({"seed": DISK, "read": DISK}, repeated(RATES))
    with pytest.raises(sb.Refused, match=r"seed\.threads unset -> 2"):
        baselines.check_match(entry, {"seed": DISK.replace(threads=2), "read": DISK})


def test_a_copy_of_other_files_is_pointed_out():
    upload = sb.Upload("dataset", "s3://bucket")
    old, new = (repeated([files] * 3, workload={"kind": "upload"}) for files in (10, 20))
    judged = baselines.compare_with(BaselineEntry.of(upload, old), upload, new, [], 0.1)
    assert "copied.files 10 -> 20" in judged.differences


def test_jobs_that_are_named_after_their_targets_match_in_a_new_directory():
    def measured(directory, rates):
        plan = sb.from_diskspd(f"-c1M {directory}/a {directory}/a.1")
        runs = [{name: made(rate) for name, rate in zip(plan.jobs, rates, strict=True)}] * 2
        return plan, pool_runs([join_jobs([run]) for run in runs])

    entry = BaselineEntry.of(*measured("old", (1000, 2000)))
    plan, result = measured("new", (1000, 1000))
    baselines.check_match(entry, plan)
    comparison = baselines.compare_with(entry, plan, result, (), 0.1)
    assert [change.change for change in comparison] == pytest.approx([0, -0.5])
    assert not comparison.differences
    assert "old/" not in str(entry)


@pytest.mark.parametrize("test", ["test_log", "test_plan"])
def test_options_that_a_release_lacked_are_no_difference_from_its_baseline(disk_dir, test):
    entries = baselines.read_baseline(FORMAT_1.with_name("baseline-0.1.0.dev0.json"))
    log = sb.Block(disk_dir, pattern="write", size="1M", engine="sync", fdatasync=1, ops=20)
    reader = sb.Block(disk_dir, size="1M", ops=20)
    work = log if test == "test_log" else {"log": log, "reader": reader}
    entry, result = entries[f"test_it.py::{test}"], sb.run(work, repeat=2)
    listed = baselines.compare_with(entry, work, result, (), 0.1).differences
    assert [line for line in listed if "unset" in line and "environment." not in line] == []


def test_an_option_that_one_result_lacks_differs_only_if_it_was_set():
    old = repeated(RATES, workload={"kind": "block"})
    for options, listed in (
        ({"catch_up": True, "polled": False, "cpus": []}, ()),
        ({"catch_up": False}, ("catch_up unset -> False",)),
    ):
        new = repeated(RATES, workload={"kind": "block", **options})
        assert sb.compare(old, new).differences == listed
        assert len(sb.compare(new, old).differences) == len(listed)


@pytest.mark.parametrize(("change", "count"), [(4096, 0), (-(2**24), 0), (2**30, 1)])
def test_memory_differs_only_by_more_than_a_reboot_changes_it(change, count):
    old, new = (repeated(RATES, environment={"memory": 2**34 + more}) for more in (0, change))
    assert (
        len(baselines.compare_with(BaselineEntry.of(DISK, old), DISK, new, (), 0.1).differences)
        == count
    )


@pytest.mark.parametrize("name", ["mount_source", "mount_options"])
@pytest.mark.parametrize(("host", "count"), [("same", 0), ("other", 1)])
def test_a_secret_that_an_earlier_release_saved_is_not_repeated(name, host, count):
    old, new = (
        repeated(RATES, environment={"storage": [{name: f"url=https://{rest}/,ro"}]})
        for rest in ("hunter2@same", f"***@{host}")
    )
    found = baselines.compare_with(BaselineEntry.of(DISK, old), DISK, new, (), 0.1).differences
    assert (len(found), "hunter2" in str(found)) == (count, False)


def test_a_report_does_not_repeat_such_a_secret_either(tmp_path):
    old = made(1000, environment={"storage": [{"mount_source": "https://hunter2@server/"}]})
    sb.report(old, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert ("https://***@server/" in page, "hunter2" in page) == (True, False)
