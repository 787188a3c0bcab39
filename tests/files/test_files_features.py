"""The files workload through the command, gates, sweeps, reports, suites and clusters."""

import json
import os

import pytest
from filestools import own_files

import storbench as sb
from beds.cluster import dask_cluster


def test_the_command_gates_saves_and_streams(cli, memory, tmp_path):
    saved, live = tmp_path / "result.json", tmp_path / "live.jsonl"
    load = ("--op=create=1,stat=1", "--files=100", "--file-size=1k-8k", "--ops=50")
    done = cli("files", memory, *load, "--require=stat.p99<1ns", "--save", saved, "--live", live)
    assert done.returncode == 1, done.stderr
    assert f"create=1,stat=1, {memory}, 1 KiB to 8 KiB, 100 files" in done.stdout
    assert sum(json.loads(line)["ops"] for line in live.read_text().splitlines()) == 50
    result = sb.load(saved)
    assert (result.ops, result.verdict) == (50, "fail")
    sb.report(result, tmp_path / "report.md")
    assert "| stat |" in (tmp_path / "report.md").read_text()
    assert os.listdir(memory) == []


def test_a_limit_on_an_operation_outside_the_mix_is_refused_first(memory):
    with pytest.raises(sb.Refused, match="has no create"):
        sb.find_limit(sb.Files(memory), "create.p99 < 1s")


def test_prepared_files_serve_until_the_options_need_others(memory):
    with sb.prepare(sb.Files(memory, files=10, passes=1)) as ready:
        os.truncate(own_files(memory)[0], 1)
        with pytest.raises(sb.RunFailed, match="its size is not what was written"):
            sb.run(ready.replace(threads=2, op="stat"))
        assert sb.run(ready.replace(file_size=7)).bytes == 70
    assert sb.run(ready).bytes == 40_960


def test_a_sweep(memory):
    work = sb.Files(memory, files=10, passes=1)
    sweep = sb.sweep(work, op=["create", "read"], file_size=[1, 20], repeat=2)
    assert [result.bytes for result in sweep] == [20, 400, 20, 400]
    assert os.listdir(memory) == []


@pytest.mark.full
def test_a_search_stays_under_what_the_storage_can_do(fuse):
    with fuse.faults(create=0.01):
        search = sb.find_limit(sb.Files(fuse, op="create", duration=1), "p50 <= 1s", precision=0.3)
    assert 0 < search.rate < 110


def test_the_suite_runs_every_job_and_gives_a_verdict(memory):
    options = {"size": "200k", "duration": 0.05, "threads": 2, "accept": "cached"}
    result = sb.qualify(memory, "filesystem", iops=1, **options)
    assert result.verdict == "pass"
    assert {job.workload["files"] for job in result.jobs.values()} == {50}
    assert len(result.jobs) == 7
    assert all(job.ops for job in result.jobs.values())
    assert result.with_limits("file-read.iops >= 1e12").verdict == "fail"
    assert os.listdir(memory) == []


def test_the_suite_needs_a_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(sb.Refused, match="needs a directory"):
        sb.qualify(tmp_path / "file", "filesystem")


@pytest.mark.full
def test_a_report_has_plots(memory, tmp_path):
    work = sb.Files(memory, op="stat=1,read=1", files=100, duration=0.5)
    for shown in (sb.run(work), sb.sweep(work, threads=[1, 2]), sb.sweep(work, file_size=[1, 99])):
        sb.report(shown, tmp_path / "report.html")
        assert any(tag in (tmp_path / "report.html").read_text() for tag in ("<svg", "<img"))


@pytest.mark.full
def test_the_plugin_gates_it_and_keeps_a_baseline(pytester, memory):
    pytester.makepyfile("""
        import storbench as sb

        def test_met(storage_benchmark, storage_dir):
            work = sb.Files(storage_dir, op="create", duration=0.2, max_rate=500)
            storage_benchmark(work).require("create.iops >= 1")

        def test_missed(storage_benchmark, storage_dir):
            storage_benchmark(sb.Files(storage_dir, files=50, ops=99)).require("p50 < 1ns")
    """)

    def run(*flags):
        return pytester.runpytest_subprocess(f"--storbench-dir={memory}", *flags)

    run("--storbench-smoke").assert_outcomes(passed=2)
    run("--storbench-save=main", "--storbench-repeat=2").assert_outcomes(passed=1, failed=1)
    compared = run("--storbench-compare=main", "--storbench-tolerance=99%", "-k", "test_met")
    compared.assert_outcomes(passed=1)
    assert os.listdir(memory) == []


@pytest.mark.full
def test_hosts_share_a_mount_and_add_up(fuse):
    with dask_cluster() as cluster:
        for name in "ab":
            cluster.add_worker(name)
        cluster.wait()
        for op in ("create", "read", "delete"):
            work = sb.Files(fuse, op=op, files=30, passes=1, verify=op != "delete")
            result = sb.run(work, cluster=cluster.client)
            assert [host.ops for host in result.hosts.values()] == [30, 30]
            assert result.ops == 60
        with sb.prepare(sb.Files(fuse, files=30, passes=1), cluster=cluster.client) as ready:
            assert len(own_files(fuse.backing)) == 60
            assert sb.run(ready.replace(op="stat")).ops == 60
