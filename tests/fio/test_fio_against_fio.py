"""The same commands under real fio and under storbench."""

import json
import os
import re
import shlex
import subprocess

import pytest

from beds import io_cap, loop_device

MiB = 2**20

# Each is bound by size, so that the bytes must agree too.
COMMANDS = [
    "--name=a --size=1000000 --nrfiles=3 --rw=write",
    "--name=a --size=1000000 --nrfiles=3 --numjobs=2 --group_reporting",
    "--name=a --size=1m --number_ios=10 --loops=2 --numjobs=2 --group_reporting",
    "--name=a --size=1m --number_ios=1000",
    "--name=a --size=1m --io_size=512k --loops=3",
    "--name=a --size=1m --io_size=3m --rw=randread --norandommap",
    "--name=a --size=1m --io_size=50% --rw=randread --random_distribution=zipf:1.2",
    "--name=a --size=1m --filesize=2m --nrfiles=2",
    "--name=a --size=4m --filesize=1m --offset=256k",
    "--name=a --size=1m --offset_increment=25% --numjobs=2 --filename=f",
    "--name=a --size=1m --offset_increment=1m --numjobs=3 --group_reporting",
    "--name=a --size=1m --filename=a:b\\\\:c --offset=1m",
    "--name=a --size=1m --rw=write:4k",
    "--name=a --size=1m --rw=write --fallocate=none --io_size=512k",
    "--name=a --size=1m --rw=write --unlink=1 --numjobs=2",
    "--name=a --size=1MiB --bs=1KiB --rw=write --name=b --kb_base=1000 --size=1m --bs=1KiB",
    "--size=64k --name=a --group_reporting --name=b --name=c --new_group --numjobs=2",
    "--size=64k --stonewall --name=a --name=a --numjobs=2",
    "--size=64k --filename=g --name=a --filename=h",
    "--filename=f --name=a --rw=write --size=1m --name=b --stonewall --name=c --size=50%",
    "--filename=f --name=a --rw=write --size=1m --name=b --stonewall --offset=25%",
    "--name=global --size=64k --name=a -numjob=2 -bs 8k,16k -rw=write --rate=,8m",
    "--name=a --filesize=64k --nrfiles=5 --file_service_type=random --rw=write",
    "--name=a --filesize=64k --nrfiles=5 --file_service_type=random:4",
    "--name=a --filesize=64k --nrfiles=5 --file_service_type=roundrobin:3 --openfiles=2",
    "--name=a --filesize=64k --nrfiles=5 --openfiles=1 --thinktime=100 --thinktime_blocks=8",
    "--name=a --size=1m --rw=write --create_only=1 --numjobs=2",
    "--name=a --size=1m --rw=randread --random_distribution=zoned:50/5:30/15:20/80 --ba=8k",
    "--size=1m --filename=f --group_reporting --name=a --rw=write --name=b --wait_for=a",
    "--name=a --size=1m --rw=write --create_on_open=1 --io_size=256k",
    "--name=a --size=64k --directory=. --filename_format=d/$jobnum/f --numjobs=2",
    "--name=70/30 --size=64k --rw=write",
    "--size=1m --bs=300k --name=a --io_size=400k --name=b --io_size=1000k --name=c --io_size=1300k",
    "--name=a --size=1m --bs=12k --io_size=100k --loops=2",
    "--name=a --size=1m --rw=randwrite --verify=crc32c --verify_state_save=0",
    "--name=a --size=1m --rw=write --verify=md5 --verify_backlog=24 --verify_state_save=0",
    "--name=a --size=1m --rw=write --file_append=1 --loops=2",
    "--name=a --filesize=4m --size=25% --offset_increment=1m --numjobs=2 --rw=write",
]


def run_in(directory, command, words, files=None, env=None):
    """The JSON report, and the size of each file that is left."""
    directory.mkdir()
    for name, text in (files or {}).items():
        (directory / name).write_text(text)
    done = subprocess.run(
        [*command, *words, "--output-format=json", "--output=../report.json"],
        cwd=directory,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    text = (directory.parent / "report.json").read_text()
    sizes = {path.relative_to(directory): path.stat().st_size for path in directory.rglob("*")}
    return json.loads(text[text.index("{") :]), sizes


def assert_same(directory, peer, words, files=None, env=None):
    theirs, their_files = run_in(directory / "fio", [peer("fio")], words, files, env)
    ours, our_files = run_in(directory / "ours", ["storbench", "fio"], words, files, env)
    assert our_files == their_files
    assert ours.get("global options") == theirs.get("global options")
    assert len(ours["jobs"]) == len(theirs["jobs"])
    timed = "time_based" in f"{words}{files}"
    for our, their in zip(ours["jobs"], theirs["jobs"], strict=True):
        for key in ("jobname", "groupid", "error", "job options"):
            assert our.get(key) == their.get(key)
        moved = [[job[way]["io_bytes"] for way in ("read", "write")] for job in (our, their)]
        assert list(map(bool, moved[0])) == list(map(bool, moved[1]))
        assert timed or sum(moved[0]) == sum(moved[1])


@pytest.mark.parametrize(
    "line",
    [pytest.param(c, marks=[pytest.mark.full] * bool(i % 2)) for i, c in enumerate(COMMANDS)],
)
def test_same_files_jobs_and_bytes(disk_dir, peer, line):
    assert_same(disk_dir, peer, shlex.split(line))


@pytest.mark.full
def test_published_recipes(disk_dir, peer, shared):
    recipes = map(json.loads, (shared / "data/recipes.jsonl").read_text().splitlines())
    for number, recipe in enumerate(r for r in recipes if r["argv"][0] == "fio"):
        print(recipe["like"])
        (directory := disk_dir / str(number)).mkdir()
        assert_same(directory, peer, recipe["argv"][1:], recipe.get("files"), recipe.get("env"))


def test_job_file_with_includes_variables_and_a_chosen_section(disk_dir, peer):
    files = {
        "j.fio": "[global]\nsize=${PAGES}*$pagesize ; comment\n[a]\nname=renamed\ninclude more\n"
        "[skipped]\nioengine=rbd\npool=x\n[b]\nstonewall\nrw=randrw\nnumjobs=2\n",
        "more": "# shared\nreadwrite=write\nblocksize=8k\n",
    }
    words = ["--size=1m", "--section=a", "--section=b", "j.fio"]
    assert_same(disk_dir, peer, words, files, {"PAGES": "64"})


@pytest.mark.parametrize("words", ["--size=1t", "--filesize=1t --offset=1m", "--fill_device=1"])
def test_a_job_ends_at_the_end_of_its_device(disk_dir, peer, loop, words):
    assert_same(disk_dir, peer, ["--name=a", f"--filename={loop}", "--bs=1m", *words.split()])


def test_each_verifies_the_pattern_that_the_other_wrote(disk_dir, peer, cli):
    job = ["--name=a", "--size=64k", "--rw=write", "--verify=pattern", '--verify_pattern=0xa5"bc"']
    subprocess.run([peer("fio"), *job, "--filename=theirs"], cwd=disk_dir, check=True)
    assert cli("fio", *job, "--filename=theirs", "--verify_only", cwd=disk_dir).returncode == 0
    assert cli("fio", *job, "--filename=ours", cwd=disk_dir).returncode == 0
    subprocess.run([peer("fio"), *job, "--filename=ours", "--rw=read"], cwd=disk_dir, check=True)


MIXED = ["--name=a", "--size=1m", "--rw=randrw", "--fsync=32", "--lat_percentiles=1"]


def shape(value):
    if isinstance(value, dict):
        return {key: key if key == "bins" else shape(item) for key, item in value.items()}
    return type(value)


@pytest.mark.parametrize(("form", "unified"), [("json", "none"), ("json+", "both")])
def test_json_has_fios_keys_and_types(disk_dir, peer, cli, form, unified):
    words = [*MIXED, f"--output-format={form}", f"--unified_rw_reporting={unified}"]
    ours = json.loads(cli("fio", *words, cwd=disk_dir).stdout)
    theirs = json.loads(subprocess.check_output([peer("fio"), *words], cwd=disk_dir))
    assert ours.keys() >= theirs.keys()
    theirs["jobs"][0] |= {"iodepth_submit": {}, "iodepth_complete": {}}
    assert shape(ours["jobs"][0]) == shape(theirs["jobs"][0])


def test_a_falling_slope_keeps_its_sign_and_is_not_steady(disk_dir, cli):
    """Thinking for good after 50 I/Os makes the first second the only busy one."""
    words = ["--name=a", "--size=1m", "--time_based", "--runtime=3500ms", "--thinktime=1m"]
    words += ["--thinktime_blocks=50", "--ss=iops_slope:1", "--ss_dur=3", "--output-format=json"]
    steady = json.loads(cli("fio", *words, cwd=disk_dir).stdout)["jobs"][0]["steadystate"]
    assert steady["slope"] < -1
    assert float(steady["criterion"]) == pytest.approx(steady["slope"])
    assert not steady["attained"]


@pytest.mark.parametrize("version", [2, 3, 4, 5])
def test_terse_has_fios_fields(disk_dir, peer, cli, version):
    words = ["--name=a", "--size=1m", "--minimal", f"--terse-version={version}", "--disk_util=0"]
    words.append("--description=the first job")
    lines = [
        cli("fio", *words, cwd=disk_dir).stdout,
        subprocess.check_output([peer("fio"), *words], cwd=disk_dir, text=True),
    ]
    ours, theirs = (re.sub(r"fio-[^;]*|\d+", "0", line) for line in lines)
    assert ours == theirs
    assert lines[0].split(";")[4 + (version > 2)] == "1024"


@pytest.mark.alone
@pytest.mark.full
@pytest.mark.parametrize(
    ("words", "figure", "cap"),
    [
        ("--name=randread --rw=randread --bs=4k --iodepth=64 --numjobs=8", "iops", 80_000),
        ("--name=readseq --rw=read --bs=1M --iodepth=32 --numjobs=4", "bw_bytes", 1500e6),
    ],
)
def test_elastic_san_commands_read_the_cap(bed, words, figure, cap):
    device = bed(loop_device(512 * MiB, fill=False))
    directory = bed(device.mounted())
    command = (
        f"storbench fio {words} --size=256M --time_based --runtime=15 --direct=1 --ioengine=libaio "
        f"--group_reporting --filename={directory}/testfile --output-format=json"
    )
    with io_cap(device, read_iops=80_000, read_bytes=1500e6) as limit:
        report = json.loads(subprocess.check_output(limit.command(*command.split())))
    assert report["jobs"][0]["read"][figure] == pytest.approx(cap, rel=0.02)
