"""`storbench fio` as scripts and people use it."""

import errno
import json
import os
import re
from functools import partial

import pytest

import storbench as sb

JOB = ("--name=a", "--filename=f", "--size=1m")


@pytest.fixture
def fio(cli, disk_dir):
    return partial(cli, "fio", cwd=disk_dir)


def test_version_is_one_that_fios_consumers_accept(fio):
    assert re.match(r"fio-3\.\d+", fio("--version").stdout)


def test_the_report_has_the_lines_that_scripts_grep(fio):
    done = fio(*JOB, "-thread", "--rw=rw", "--iodepth=8", "--fdatasync=16")
    assert done.returncode == 0
    for line in (
        r"depth-not-reached: iodepth=8",
        r"note buffered: ",
        r"^  read: IOPS=[\d.]+k?, BW=[\d.]+[KMG]iB/s \(",
        r"^     lat \(usec\): .*avg=[\d.]+",
        r"sync percentiles \(usec\):(\n.*){4}99\.00th=\[ *\d+\]",
        r"^   iops        : min= *\d+, max= *\d+, avg=[1-9]",
        r"^  cpu          : usr=[\d.]+%, sys=",
        r"^  IO depths    : 1=100\.0%, 2=0\.0%",
        r"^     issued rwts: total=[1-9]\d*,[1-9]\d*,0,[1-9]",
        r"^   READ: bw=[\d.]+[KMG]iB/s",
        r"^  WRITE: bw=",
    ):
        assert re.search(line, done.stdout, re.MULTILINE), line


def test_json_is_alone_on_standard_output_and_agrees_with_the_result(fio, disk_dir):
    words = ("--numjobs=2", "--group_reporting", "--time_based", "--percentile_list=50:99.9")
    done = fio(*JOB, *words, "--output-format=json+", "--save", "r.json", "--require", "iops < 1")
    assert done.returncode == 1
    assert "time_based has no runtime" in json.loads(done.stdout)["storbench"]["warnings"][0]
    read, result = json.loads(done.stdout)["jobs"][0]["read"], sb.load(disk_dir / "r.json")
    assert read["io_bytes"] == result.bytes == 2 * 2**20
    assert read["iops"] == pytest.approx(result.iops)
    assert read["bw"] == int(result.throughput / 1024)
    assert read["clat_ns"]["percentile"] == {
        "50.000000": round(result.latency.p50 * 1e9),
        "99.900000": round(result.latency.p99_9 * 1e9),
    }
    assert sum(read["clat_ns"]["bins"].values()) == 512


@pytest.mark.parametrize(("words", "level"), [((), "4"), (("--thinktime=1",), "1")])
def test_depth_shares_and_faults_are_measured(fio, words, level):
    queue = ("--ioengine=libaio", "--iodepth=7", "--direct=1", "--number_ios=7")
    done = fio(*JOB, *queue, *words, "--output-format=json", "--repeat=2")
    (job,) = json.loads(done.stdout)["jobs"]
    assert job["iodepth_level"][level] == pytest.approx(100 if words else 400 / 7)
    assert sum(job["iodepth_level"].values()) == pytest.approx(100)
    assert job["minf"] > 0


def test_iodepth_low_lets_the_queue_drain(disk_dir, monkeypatch):
    monkeypatch.chdir(disk_dir)
    queue = ["--ioengine=libaio", "--direct=1", "--iodepth=16", "--iodepth_low=1"]
    (result,) = sb.run(sb.from_fio([*JOB, *queue])).jobs.values()
    # Each refill starts from a depth of 0 or 1, so it passes through 2 and 3.
    assert result.ops == 256
    assert result.details["ios_by_depth"][1] >= 2 * 256 // 16


def test_a_job_that_ends_within_its_ramp_is_reported_whole(fio):
    done = fio(*JOB, "--ramp_time=1h", "--output-format=json")
    assert done.returncode == 0
    assert json.loads(done.stdout)["jobs"][0]["read"]["io_bytes"] == 2**20
    assert "unmeasured" in [f["code"] for f in json.loads(done.stdout)["storbench"]["findings"]]


def test_a_job_without_stats_runs_but_is_not_reported(fio):
    words = ("--size=64k", "--name=fill", "--stats=0", "--name=b", "--stonewall")
    jobs = json.loads(fio(*words, "--output-format=json").stdout)["jobs"]
    assert [(job["jobname"], job["groupid"]) for job in jobs] == [("b", 1)]


def test_several_formats_and_logs_go_to_their_files(fio, disk_dir):
    words = ("--output=out", "--output-format=normal,json,terse", "--numjobs=2")
    done = fio(*JOB, *words, "--write_iops_log=x", "--log_avg_msec=1000")
    assert (done.returncode, done.stdout) == (0, "")
    text = (disk_dir / "out").read_text()
    assert text.index("3;fio-") < text.index('"fio version"') < text.index("READ: bw=")
    for clone in (1, 2):
        assert re.match(r"\d+, [1-9]\d*, 0, 0, 0\n", (disk_dir / f"x_iops.{clone}.log").read_text())


def test_logs_in_unix_time_and_of_all_jobs(fio, disk_dir):
    words = ("--write_bw_log=x", "--log_unix_epoch=1", "--bandwidth-log", "--save=r.json")
    assert fio(*JOB, *words).returncode == 0
    result = sb.load(disk_dir / "r.json")
    end = int((disk_dir / "x_bw.1.log").read_text().splitlines()[-1].split(",")[0]) / 1000
    assert end - result.started.timestamp() == pytest.approx(result.seconds, abs=0.002)
    assert re.match(r"\d+, [1-9]\d*, 0, 0, 0\n", (disk_dir / "agg-read_bw.log").read_text())
    assert not (disk_dir / "agg-write_bw.log").read_text()


def test_a_unified_report_adds_reads_and_writes(fio):
    done = fio(*JOB, "--rw=rw", "--unified_rw_reporting=1", "--output-format=terse,normal")
    assert done.stdout.split(";")[5] == "1024"
    assert re.findall(r"(?m)^ +(\w+): (?:IOPS|bw)=", done.stdout) == ["mixed", "MIXED"]


def test_a_windows_job_file_names_the_same_file_in_any_locale(fio, disk_dir):
    name = "caf\N{LATIN SMALL LETTER E WITH ACUTE}"
    (disk_dir / "j.fio").write_bytes(f"[a]\r\nsize=4k\r\nfilename={name}\r\n".encode("utf-8-sig"))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert fio("j.fio", env=ascii_only).returncode == 0
    assert (disk_dir / name).stat().st_size == 4096


def test_a_job_file_on_standard_input(fio):
    assert "Block(path='b.0.0'" in fio("--parse-only", "-", input="[b]\nsize=1m\n").stdout


@pytest.mark.parametrize(
    "words",
    [
        ("--name=b", "--filename=precious", "--rw=write", "--size=4k"),
        ("--name=b", "--filename=precious", "--size=1m"),
        ("--name=b", "--filename=precious", "--unlink=1"),
        ("--name=b", "--filename=precious", "--output=precious"),
        ("--name=b", "--filename=precious", "--save=precious"),
        ("--output-format=xml",),
        ("--minimal", "--terse-version=9"),
        ("--exec_prerun=true",),
        ("--verify=md5", "--rw=write", "--numjobs=2"),
        ("--require=nonsense",),
    ],
    ids=" ".join,
)
def test_a_refusal_touches_nothing(fio, disk_dir, words):
    before = {"precious": b"p" * 4096, "out": b"an earlier report"}
    for name, content in before.items():
        (disk_dir / name).write_bytes(content)
    done = fio(*JOB, "--output=out", *words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert {path.name: path.read_bytes() for path in disk_dir.iterdir()} == before


def test_a_device_is_written_only_with_consent(fio, loop):
    words = (f"--name={loop}", "--rw=write", "--bs=1m", "--size=25%", "--direct=1")
    assert fio(*words, "--allow_mounted_write=1").returncode == 2
    assert loop.counters().writes == 0
    assert fio(*words, "--destroy-data").returncode == 0
    assert loop.counters().write_bytes == loop.size // 4


def test_a_failed_job_reports_its_errno(fio, bed, loop):
    words = ("--name=a", "--rw=write", "--bs=1m", "--size=1g", "--fallocate=none", "--direct=1")
    done = fio(*words, f"--directory={bed(loop.mounted())}", "--minimal")
    assert done.returncode == 3
    assert int(done.stdout.split(";")[4]) == errno.ENOSPC


@pytest.mark.parametrize("words", ["--filename={}/unmounted/f", "--directory={}/unmounted"])
def test_a_directory_that_may_be_a_missing_mount_is_not_made(disk_dir, words):
    with pytest.raises(sb.Refused, match="create or mount it"):
        sb.run(sb.from_fio(["--name=a", "--size=4k", words.format(disk_dir)]))
    assert list(disk_dir.iterdir()) == []


@pytest.mark.parametrize(
    ("hint", "advice"),
    [
        ("0", os.POSIX_FADV_NORMAL),
        ("1", os.POSIX_FADV_SEQUENTIAL),
        ("random", os.POSIX_FADV_RANDOM),
    ],
)
def test_the_cache_gets_the_hint(disk_dir, monkeypatch, hint, advice):
    given = []
    monkeypatch.chdir(disk_dir)
    monkeypatch.setattr(os, "posix_fadvise", lambda *args: given.append(args[-1]))
    sb.run(sb.from_fio([*JOB, f"--fadvise_hint={hint}"]))
    spot_check = os.POSIX_FADV_RANDOM  # of the new file's stamps, on another descriptor
    assert [each for each in given if each != os.POSIX_FADV_DONTNEED] == [spot_check, advice]


def test_verified_writes_then_reads(disk_dir, monkeypatch):
    monkeypatch.chdir(disk_dir)
    text = "[global]\nfilename=f\nsize=1m\nverify=crc32c\n[w]\nrw=randwrite\n[r]\nstonewall\n"
    result = sb.run(sb.from_fio(text))
    assert result.jobs["w"].counters["blocks_read_back"] == result.jobs["r"].ops == 256
