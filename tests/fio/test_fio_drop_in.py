"""storbench in fio's place: many files, its other engines, and the wrappers that call it."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from test_fio_against_fio import assert_same, run_in

import storbench as sb
from beds.fuse import fuse_mount
from beds.host import VENV_BIN

FILES = "--nrfiles=12 --filesize=8k --openfiles=1 --fallocate=none"
COMMANDS = [
    f"--ioengine=filecreate {FILES} --create_on_open=1",
    "--rw=write --size=1B --bs=1B --loops=10 --unlink_each_loop=1 --create_on_open=1",
    "--rw=write --size=1m --loops=3 --verify=crc32c --verify_state_save=0",
    *(f"--ioengine={name} {FILES}" for name in ("filestat", "filedelete")),
    *(f"--ioengine={name} {FILES}" for name in ("dircreate", "dirstat", "dirdelete")),
    f"--ioengine=filecreate {FILES} --create_on_open=1 --unlink=1 --numjobs=2 --group_reporting",
    "--rw=write --nrfiles=4100 --filesize=512 --bs=512 --openfiles=1 --create_on_open=1",
    "--rw=randrw --nrfiles=8 --size=1m --openfiles=3 --ioengine=libaio --iodepth=8 --loops=2",
    "--rw=randrw --size=1m --ioengine=mmap --numjobs=2",
    "--rw=randread --size=1m --pre_read=1 --random_distribution=pareto:0.9",
    "--rw=randread --size=1m --random_distribution=normal:10:0.5",
    "--rw=randread --size=1m --random_distribution=zoned:50/5:30/15:20/",
    "--rw=randread --size=1m --ioengine=pvsync2 --direct=1 --hipri",
    "--rw=write --size=1m --dedupe_percentage=50",
    "--rw=randwrite --size=4m --bsrange=512:1m",
    "--rw=randwrite --size=1m --bsrange=4k-64k --verify=md5 --verify_state_save=0",
    "--rw=randrw --size=2m --rwmixwrite=95 --bs=128k --rate=,8m",
    "--rw=read:-8k --size=1m",
    f"--ioengine=filestat {FILES} --number_ios=4",
    "--ioengine=filecreate --nrfiles=20",
    "--rw=randread --size=1m --random_distribution=zoned:60/10:30/20:10",
    "--rw=write --size=1m --loops=3 --verify=md5 --verify_state_save=0 --unlink_each_loop=1",
    "--rw=write --size=1m --loops=3 --verify=md5 --verify_state_save=0 --rate=16m",
    f"--rw=randwrite {FILES} --create_on_open=1 --verify=md5 --verify_state_save=0",
    "--rw=write --size=1m --loops=3 --filename=f --numjobs=2 --zero_buffers",
]


@pytest.mark.parametrize(
    "line", [pytest.param(c, marks=[pytest.mark.full] * (i > 2)) for i, c in enumerate(COMMANDS)]
)
def test_same_files_jobs_and_bytes(disk_dir, peer, line):
    assert_same(disk_dir, peer, ["--name=a", *shlex.split(line)])


def test_the_file_engines_take_a_range_of_sizes(disk_dir):
    job = f"--name=a --directory={disk_dir} --nrfiles=40 --filesize=4k-64k --ioengine="
    assert sb.run(sb.from_fio(job + "filestat")).ops == 40
    assert {path.stat().st_size for path in disk_dir.iterdir()} == set(range(4096, 65537, 4096))
    assert sb.run(sb.from_fio(job + "filedelete")).ops == 40
    assert not list(disk_dir.iterdir())


@pytest.mark.full
def test_published_cases_run_in_silence(disk_dir, peer, shared):
    cases = map(json.loads, (shared / "data/fio-cases.jsonl").read_text().splitlines())
    for number, case in enumerate(cases):
        (directory := disk_dir / str(number)).mkdir()
        for name, text in case["files"].items():
            (directory / name).write_text(text)
        done = subprocess.run(
            ["storbench", *case["argv"], "--output-format=json"], cwd=directory, capture_output=True
        )
        assert (done.returncode, done.stderr) == (0, b""), case["like"]


@pytest.mark.full
def test_slow_creates_and_closes_count_as_in_fio(disk_dir, peer, bed):
    mount, rates = bed(fuse_mount()), []
    words = ["--rw=write", "--filesize=4k", "--nrfiles=300", "--openfiles=1", "--create_on_open=1"]
    for name, program in (("theirs", [peer("fio")]), ("ours", ["storbench", "fio"])):
        job = [f"--name={name}", f"--directory={mount}", "--fallocate=none", *words]
        with mount.faults(create=0.01, close=0.01):
            rates.append(run_in(disk_dir / name, program, job)[0]["jobs"][0]["write"]["iops"])
    assert rates[1] == pytest.approx(rates[0], rel=0.2)


def test_trims_are_reported_as_in_fio(disk_dir, peer, loop):
    words = [
        "--name=a",
        f"--filename={loop}",
        "--rw=randtrimwrite",
        "--size=1m",
        "--bs=64k",
        "--direct=1",
    ]
    theirs, _ = run_in(disk_dir / "fio", [peer("fio")], words)
    ours, _ = run_in(disk_dir / "ours", ["storbench", "fio", "--destroy-data"], words)
    for way in ("read", "write", "trim"):
        assert ours["jobs"][0][way]["io_bytes"] == theirs["jobs"][0][way]["io_bytes"]
    (disk,) = ours["disk_util"]
    assert (disk["name"], disk["write_sectors"]) == (loop.path.name, 2048)
    assert all(disk.keys() == their.keys() for their in theirs.get("disk_util", ()))


def test_only_a_run_that_is_not_valid_writes_to_standard_error(disk_dir, cli, loop):
    job = ["fio", "--name=a", "--size=1MiB", "--time_based"]  # two warnings, and a finding
    good = cli(*job, f"--filename={disk_dir}/f", "--output-format=json", "--require", "iops > 1")
    assert (good.returncode, good.stderr) == (0, "")
    own = json.loads(good.stdout)["storbench"]
    assert len(own["warnings"]) == 2
    assert "buffered" in [finding["code"] for finding in own["findings"]]
    terse = cli(*job, f"--filename={loop}", "--minimal")
    fields = terse.stdout.strip().split(";")
    assert (terse.stderr, len(fields), fields[121]) == ("", 130, loop.path.name)
    once_trimmed = ["--name=t", f"--filename={loop}", "--rw=trim", "--size=2m", "--destroy-data"]
    assert cli("fio", *once_trimmed, "--minimal").returncode == 0
    bad = cli(*job, f"--filename={loop}", "--minimal")
    assert bad.returncode == 3
    assert "INVALID zeros" in bad.stderr
    assert "warning" in bad.stderr


def test_showcmd_and_help(disk_dir, cli, peer):
    (path := disk_dir / "j.fio").write_text(
        "[global]\nbs=4k\n[a]\nsize=1m\nthread\n[b]\nrw=write\n"
    )
    theirs = subprocess.run([peer("fio"), "--showcmd", path], capture_output=True, text=True)
    assert cli("fio", "--showcmd", path).stdout == theirs.stdout
    assert "json+" in cli("fio", "--help").stdout


def test_a_later_command_verifies_what_an_earlier_one_wrote(disk_dir, monkeypatch):
    monkeypatch.chdir(disk_dir)
    job = "--name=a --size=4m --io_size=1m --rw=randwrite --bsrange=4k-16k --verify=crc32c"
    written = sb.run(sb.from_fio(f"{job} --do_verify=0"))
    before = (disk_dir / "a.0.0").read_bytes()
    assert sb.run(sb.from_fio(f"{job} --verify_only"))["read"].ops == written.ops
    assert (disk_dir / "a.0.0").read_bytes() == before
    (disk_dir / "a.0.0").write_bytes(bytes(len(before)))
    with pytest.raises(sb.RunFailed, match="no verifiable block"):
        sb.run(sb.from_fio(f"{job} --verify_only"))
    (disk_dir / "a.0.0").write_bytes(os.urandom(len(before)))
    with pytest.raises(sb.Refused, match="no data that storbench wrote"):
        sb.run(sb.from_fio(f"{job} --verify_only"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "jobs",
    [
        "--rw=randwrite --bs=4k,16k --name=w --name=r --stonewall --verify_only",
        "--name=w --rw=write --io_size=256k --name=r --stonewall",
        "--name=w --rw=write:4k --do_verify=0 --name=r --stonewall",
        "--name=w --rw=write --do_verify=0 --buffer_compress_percentage=50 --name=r --stonewall",
        "--name=w --rw=randwrite --unlink_each_loop=1 --loops=3 --verify_backlog=100",
        "--name=w --rw=write --filename=a:b:c --loops=2 --number_ios=20",
        "--name=w --rw=write --bs=12k --verify_interval=8k",
        "--verify=0 --rw=write --create_on_open=1 --name=a --name=b --offset=1m",
    ],
)
def test_sound_storage_is_never_called_corrupt(disk_dir, monkeypatch, jobs):
    monkeypatch.chdir(disk_dir)
    assert sb.run(sb.from_fio(f"--filename={disk_dir}/f --size=1m --verify=md5 {jobs}")).valid


@pytest.mark.parametrize("between", ["--rw=write --size=8k --verify=0", "--rw=trim"])
def test_a_reader_does_not_pass_by_rewriting_what_another_job_spoiled(disk_dir, between):
    jobs = f"--name=w --rw=write --name=x --stonewall {between} --name=r --stonewall"
    with pytest.raises(sb.Refused, match="fails in fio too"):
        sb.from_fio(f"--filename={disk_dir}/f --size=1m --verify=md5 {jobs}")


@pytest.mark.parametrize(("more", "ops"), [("--rate_iops=500", 48), ("--io_size=32k", 24)])
def test_every_write_of_each_loop_is_verified(disk_dir, more, ops):
    job = f"--name=a --directory={disk_dir} --size=64k --rw=write --verify=md5 --loops=3"
    result = sb.run(sb.from_fio(f"{job} {more}"))
    assert (result["write"].ops, result["read"].ops) == (ops, ops)


def test_files_that_stay_open_still_lose_their_cache_after_each_pass(disk_dir):
    job = f"--name=a --directory={disk_dir} --nrfiles=4 --filesize=64k --rw=randread --time_based"
    result = sb.run(sb.from_fio(f"{job} --runtime=300ms --rate_iops=2000"))
    assert result.ops > 64
    assert sum(thread.device_read for thread in result.jobs["a"].threads) >= 0.9 * result.bytes


@pytest.mark.parametrize("files", [1, 70])
def test_clones_share_files_whose_data_has_no_stamps(disk_dir, files):
    job = f"--name=a --directory={disk_dir} --filename_format=f$filenum --nrfiles={files}"
    job += " --filesize=8k --rw=write --loops=2 --zero_buffers --numjobs=3"
    assert [sb.run(sb.from_fio(job)).ops for _ in range(2)] == [12 * files] * 2


def test_a_job_that_reopens_its_file_keeps_a_verifying_run_away(disk_dir):
    job = f"--name=a --filename={disk_dir}/f --size=64k --rw=write"
    looping = sb.from_fio(f"{job} --loops=100000 --rate_iops=100")
    with sb.start(looping), pytest.raises(sb.Refused, match="is writing to the blocks"):
        sb.run(sb.from_fio(f"{job} --verify=md5"))


def test_a_later_check_needs_no_file_that_was_never_created_and_few_descriptors(disk_dir):
    job = "--name=a --nrfiles=300 --filesize=4k --openfiles=1 --rw=write --verify=md5"
    job += f" --directory={disk_dir} --create_on_open=1 --number_ios=150"
    sb.run(sb.from_fio(job)).save(disk_dir / "r.json")
    script = "import storbench as sb; print(sb.verify(sb.load('r.json')).ops)"
    command = ["prlimit", "--nofile=100", sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=disk_dir, text=True) == "150\n"


def calls_in(directory, peer, program, words):
    """Each thread's opens, closes, deletes and I/Os, as "open 0" and so on."""
    directory.mkdir()
    strace = [peer("strace"), "-f", "-qq", "-y", "--seccomp-bpf", "-o", "calls"]
    strace += ["--trace=openat,close,unlink,unlinkat,pread64,pwrite64"]
    command = [*strace, *program, "--name=a", "--bs=512", "--ioengine=psync", *words.split()]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    pattern = r'(?m)^(\d+) +(open|close|unlink|pread|pwrite)\w*\(.*?a\.0\.(\d+)[">](.*)'
    threads = {}
    for thread, call, file, rest in re.findall(pattern, (directory / "calls").read_text()):
        if not call.startswith("p") or ", 512, " in rest:
            threads.setdefault(thread, []).append(f"{call} {file}")
    return list(threads.values())


TIMED = "--filesize=1k --nrfiles=3 --time_based --runtime=1 --number_ios=0 --rate_iops=50"


@pytest.mark.parametrize(
    ("words", "calls"),
    [
        ("--rw=write --size=1k --loops=3", 12),
        (f"--rw=randwrite {TIMED}", 12),
        (f"--rw=randwrite {TIMED} --openfiles=2", 12),
        ("--rw=write --filesize=1k --nrfiles=2 --openfiles=1 --create_on_open=1 --verify=md5", 8),
    ],
)
@pytest.mark.full
def test_files_are_opened_and_closed_when_fio_does(disk_dir, peer, words, calls):
    theirs = calls_in(disk_dir / "fio", peer, [peer("fio")], words)[-1][:calls]
    assert len(theirs) == calls
    ours = calls_in(disk_dir / "ours", peer, ["storbench", "fio"], words)
    assert theirs in [thread[:calls] for thread in ours]


def test_directories_that_one_command_made_the_next_removes_unless_they_are_used(disk_dir):
    job = f"--name=a --directory={disk_dir} --nrfiles=3 --filesize=4k --ioengine="
    sb.run(sb.from_fio(job + "dircreate"))
    (precious := disk_dir / "a.0.1/precious").touch()
    with pytest.raises(sb.Refused, match="not an empty directory"):
        sb.run(sb.from_fio(job + "dirdelete"))
    precious.unlink()
    assert sb.run(sb.from_fio(job + "dirdelete")).ops == 3
    assert not list(disk_dir.iterdir())


def test_file_engines_take_no_device_for_a_file(disk_dir, loop):
    (link := disk_dir / "link").symlink_to(loop)
    with pytest.raises(sb.Refused, match="not a regular file"):
        sb.run(sb.from_fio(f"--name=a --ioengine=filedelete --filesize=4k --filename={link}"))
    assert link.is_symlink()


@pytest.mark.parametrize("more", ["", "--verify=md5", "--verify=md5 --create_on_open=1"])
def test_there_may_be_more_files_than_descriptors(disk_dir, more):
    jobs = "--nrfiles=150 --filesize=4k --openfiles=1 --name=w --rw=write --name=r --stonewall"
    jobs = f"{more} {jobs}"
    script = f"ulimit -n 100; storbench fio --filename_format='f$filenum' {jobs} --unlink=1"
    done = subprocess.run(["sh", "-c", script], cwd=disk_dir, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not list(disk_dir.iterdir())


@pytest.mark.parametrize("engine", ["filedelete", "filecreate --unlink=1"])
def test_file_engines_remove_no_file_of_the_users(disk_dir, monkeypatch, engine):
    monkeypatch.chdir(disk_dir)
    (disk_dir / "a.0.1").write_bytes(precious := os.urandom(8192))
    with pytest.raises(sb.Refused, match="not created by storbench"):
        sb.run(sb.from_fio(f"--name=a --ioengine={engine} {FILES}"))
    assert [path.read_bytes() for path in disk_dir.iterdir()] == [precious]


@pytest.mark.full
def test_bench_fio_and_fio_plot_work_through_a_shim(disk_dir):
    (shims := disk_dir / "bin").mkdir()
    (shims / "fio").write_text(f'#!/bin/sh\nexec {VENV_BIN}/storbench fio "$@"\n')
    (shims / "fio").chmod(0o755)
    (disk_dir / "data").mkdir()
    env = {**os.environ, "PATH": f"{shims}:{os.environ['PATH']}", "MPLBACKEND": "Agg"}

    def run(module, line):
        program = [sys.executable, "-c", f"import {module}; {module}.main()", *line.split()]
        done = subprocess.run(program, cwd=disk_dir, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    run(
        "bench_fio",
        "--target data --type directory --size 8m --mode randread --iodepth 1 4 --numjobs 1 "
        "--runtime 2 --time-based --loginterval 250 --output out",
    )
    (found,) = {path.parent for path in disk_dir.glob("out/**/*.json")}
    assert "storbench" in json.loads((found / "randread-4-1.json").read_text())
    for name, chart in (("bars", "-l"), ("logs", "-g -t iops lat"), ("spread", "-H")):
        depths = "4" if name == "spread" else "1 4"
        run("fio_plot", f"-i {found} -T t -r randread -d {depths} -n 1 {chart} -o {name}.png")
        assert (disk_dir / f"{name}.png").stat().st_size > 10_000
