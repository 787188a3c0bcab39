"""A suite as a script for fio or DiskSpd, and the verdict from the reports that it leaves."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest

import storbench as sb
from beds import MiB, io_cap, loop_device
from beds.host import wait_until

AWKWARD = "-a b'c\"d$HOME`id`%PATH%&!x:y\\:z;$jobname\n\N{SNOWMAN}"
SMALL = {"size": "4M", "duration": "50ms"}
MIXED = """
[jobs.mixed]
pattern = "randrw"
read_percent = 70
block_size = "8k"
promise = "iops"

[jobs.-log]
pattern = "write"
size = "64k"
engine = "sync"
direct = false
fdatasync = 1
own_file = true
limits = ["sync.p99 < 10s"]
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    (path := tmp_path_factory.mktemp("suite") / "app.toml").write_text(MIXED)
    return path


@pytest.fixture(scope="module")
def with_fio(peer):
    return {**os.environ, "PATH": f"{os.path.dirname(peer('fio'))}:{os.environ['PATH']}"}


def run_script(text, cwd, env, wrap=lambda *words: words):
    return subprocess.run(
        wrap("sh", "-c", text), cwd=cwd, env=env, capture_output=True, text=True, timeout=200
    )


@pytest.fixture(scope="module")
def fio_reports(suite, with_fio, tmp_path_factory):
    """Real fio has run the script, on a directory with an awkward name and a user's file."""
    reports = tmp_path_factory.mktemp("reports")
    text = sb.qualify(AWKWARD, suite, script="fio", queue_depth=1, **SMALL)
    (reports / AWKWARD).mkdir()
    (reports / AWKWARD / "data").write_text("precious")
    done = run_script(text, reports, with_fio)
    assert done.returncode == 0, done.stderr
    return reports


@pytest.fixture
def reports(fio_reports, tmp_path):
    return shutil.copytree(fio_reports, tmp_path / "reports")


def change(path, **options):
    report = json.loads(path.read_text())
    report["jobs"][0]["job options"] |= options
    path.write_text(json.dumps(report))


def diskspd_jobs(text):
    """Each job's command, by the name of its report."""
    found = re.findall(r'(?m)^(diskspd\.exe .*) >"%reports%\\(.*)\.xml"', text)
    return {name: command for command, name in found}


def test_fio_leaves_its_reports_and_nothing_else(fio_reports):
    assert {p.name for p in fio_reports.iterdir()} == {AWKWARD, "mixed.json", "-log.json"}
    left = {p.name: p.read_text() for p in (fio_reports / AWKWARD).iterdir()}
    assert left == {"data": "precious"}


def test_reports_get_a_verdict_that_says_what_it_rests_on(reports, suite, cli, tmp_path):
    result = sb.qualify(from_=reports, suites=suite, iops=1, require="mixed.p99.7 < 9s", title="v1")
    assert (result.verdict, len(result.limits), result.details["title"]) == ("pass", 3, "v1")
    shown = {name: result.jobs["mixed"].workload[name] for name in ("size", "duration")}
    assert shown == {"size": 4 * MiB, "duration": 0.05}
    page, saved = tmp_path / "page.html", tmp_path / "saved.json"
    flags = "--suite", suite, "--iops", "500M", "--report", page, "--save", saved
    done = cli("qualify", "--from", reports, *flags)
    assert (done.returncode, done.stdout[:4], sb.load(saved).verdict) == (1, "FAIL", "fail")
    for text in (done.stdout, page.read_text()):
        assert "judged on their means" in " ".join(text.split())


@pytest.mark.parametrize(
    ("job", "options", "aspect"),
    [
        ("mixed", {"rw": "rw"}, "pattern"),
        ("mixed", {"percentage_random": "0"}, "pattern"),
        ("mixed", {"random_distribution": "zipf:1.2"}, "pattern"),
        ("-log", {"rw": "write:4k"}, "pattern"),
        ("mixed", {"bs": "4k"}, "block size"),
        ("mixed", {"bs": "8k,4k"}, "block size"),
        ("mixed", {"bsrange": "8k-16k"}, "block size"),
        ("mixed", {"bssplit": "8k/50:4k/50"}, "block size"),
        ("mixed", {"rwmixread": "90"}, "mix"),
        ("mixed", {"direct": "0"}, "caching"),
        ("mixed", {"ioengine": "mmap"}, "caching"),
        ("mixed", {"sync": "1"}, "syncs"),
        ("-log", {"fdatasync": "0"}, "syncs"),
        ("-log", {"fdatasync": "32"}, "syncs"),
    ],
    ids=str,
)
def test_a_report_of_another_load_is_refused(reports, suite, job, options, aspect):
    change(reports / f"{job}.json", **options)
    with pytest.raises(sb.Refused, match=f"{job}.json differs .* in its {aspect}:"):
        sb.qualify(from_=reports, suites=suite)


@pytest.mark.parametrize("sizes", ["--bsrange=4k-8k", "--bssplit=4k/50:8k/50"])
def test_a_report_with_several_block_sizes_opens(sizes, with_fio, tmp_path):
    command = f"fio --name=a --size=64k {sizes} --output-format=json --output=a.json"
    assert run_script(command, tmp_path, with_fio).returncode == 0
    assert "4 KiB/8 KiB" in str(sb.load(tmp_path / "a.json"))


def test_size_duration_and_depth_are_shown_and_not_compared(reports, suite):
    change(reports / "mixed.json", size="1G", iodepth="7")
    result = sb.qualify(from_=reports, suites=suite, size="2G", duration="1h")
    assert result.verdict == "pass"
    assert re.search("1 GiB.*depth 7", " ".join(result._repr_html_().split()))


def test_what_the_reports_cannot_answer_is_refused(reports, suite):
    with pytest.raises(sb.Refused, match=r"sustain: .*mixed\.json covers only"):
        sb.qualify(from_=reports, suites=suite, iops=1, sustain="1h")
    with pytest.raises(sb.Refused, match="downtime"):
        sb.qualify(from_=reports, suites=suite, require="mixed.downtime < 1s")
    with pytest.raises(sb.Refused, match="no report of random-read"):
        sb.qualify(from_=reports)
    (reports / "-log.json").unlink()
    with pytest.raises(sb.Refused, match="no report of -log"):
        sb.qualify(from_=reports, suites=suite)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rate_iops": "50"}, "100 operations per second"),
        ({"rate_iops": "50,"}, "50 reads per second"),
        ({"rate": ",80k"}, "10 writes per second"),
        ({"rate_iops": "50", "numjobs": "2"}, "200 operations per second"),
        ({"thinktime": "10ms", "thinktime_blocks": "3"}, "300 operations per second"),
    ],
    ids=str,
)
def test_a_throttled_report_neither_fails_nor_passes_the_storage(reports, suite, options, cause):
    change(reports / "mixed.json", **options)
    for promise in (1, "100M"):
        result = sb.qualify(from_=reports, suites=suite, iops=promise)
        assert result.verdict == "invalid"
        assert f"rate limit or think time, of {cause}" in result.find("under-loaded").message
    assert sb.qualify(from_=reports, suites=suite, iops=1, accept="under-loaded").verdict == "pass"


def test_a_suites_own_rate_limit_can_pass_but_not_fail_the_storage(with_fio, tmp_path):
    (suite := tmp_path / "paced.toml").write_text(
        '[jobs.a]\nqueue_depth = 1\nmax_rate = 100\npromise = "iops"'
    )
    text = sb.qualify(".", suite, script="fio", **SMALL)
    assert run_script(text, tmp_path, with_fio).returncode == 0
    report = json.loads((tmp_path / "a.json").read_text())
    report["jobs"][0]["read"]["iops"] = 100  # as on an idle machine
    report["jobs"][0]["read"]["total_ios"] = 5
    (tmp_path / "a.json").write_text(json.dumps(report))
    verdicts = [sb.qualify(from_=tmp_path, suites=suite, iops=n).verdict for n in (50, 5000)]
    assert verdicts == ["pass", "invalid"]


def test_a_job_that_was_cut_short_passes_nothing(reports, suite):
    change(reports / "mixed.json", runtime="60s")
    assert sb.qualify(from_=reports, suites=suite, iops=1).verdict == "invalid"


def test_no_output_replaces_a_report(reports, suite, cli):
    before = (report := reports / "mixed.json").read_bytes()
    done = cli("qualify", "--from", reports, "--suite", suite, "--save", report)
    assert (done.returncode, report.read_bytes()) == (2, before)


def test_the_script_replaces_no_report_and_makes_no_missing_directory(suite, with_fio, tmp_path):
    text = sb.qualify(tmp_path / "unmounted", suite, script="fio", **SMALL)
    assert run_script(text, tmp_path, with_fio).returncode
    assert not list(tmp_path.iterdir())
    (tmp_path / "unmounted").mkdir()
    (tmp_path / "-log.json").symlink_to("elsewhere")
    assert "-log.json exists" in run_script(text, tmp_path, with_fio).stderr
    assert {path.name for path in tmp_path.rglob("*")} == {"unmounted", "-log.json"}


def test_a_script_that_fails_removes_its_scratch_files(suite, with_fio, tmp_path):
    (volume := tmp_path / "volume").mkdir()
    text = sb.qualify(volume, suite, script="fio", **SMALL)
    done = run_script(text.replace("--rw=randrw", "--rw=wrong"), tmp_path, with_fio)
    assert (done.returncode, list(volume.iterdir())) == (1, [])


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_signal_ends_fio_and_removes_the_scratch_files(suite, with_fio, tmp_path, number, kill):
    (volume := tmp_path / "volume").mkdir()
    text = sb.qualify(volume, suite, script="fio", size="4M", duration=60, max_rate=80, threads=2)
    shell = subprocess.Popen(["sh", "-c", text], cwd=tmp_path, env=with_fio, start_new_session=True)
    wait_until((tmp_path / "mixed.json").exists, "the first job")
    with pytest.raises(subprocess.TimeoutExpired):
        shell.wait(1)
    kill(shell.pid, number)
    assert (shell.wait(20), list(volume.iterdir())) == (130, [])


@pytest.mark.parametrize("tool", ["fio", "diskspd"])
def test_a_script_takes_only_a_directory_and_does_not_touch_it(tool, tmp_path):
    os.utime(tmp_path, (1, 1))
    assert sb.qualify(tmp_path, script=tool)
    assert (tmp_path.stat().st_mtime, tmp_path.stat().st_atime) == (1, 1)
    (tmp_path / "file").touch()
    for target in (tmp_path / "file", "/dev/not-on-this-machine", "//dev/../dev/nor-this"):
        with pytest.raises(sb.Refused, match="not a directory"):
            sb.qualify(target, script=tool)
    with pytest.raises(sb.Refused, match="need a directory"):
        sb.qualify("s3://bucket", script=tool)
    with pytest.raises(sb.Refused, match="do not hold a block"):
        sb.qualify(tmp_path, script=tool, size="512k")
    with pytest.raises(sb.Refused, match="can run no job"):
        sb.qualify(tmp_path, "filesystem", script=tool)


@pytest.mark.parametrize("target", ["#1", r"\\.\PhysicalDrive1", 'E:\\a" & del b', "E:\\a\r\nb"])
def test_diskspd_gets_no_device_and_no_impossible_path(target):
    with pytest.raises(sb.Refused, match="give a directory"):
        sb.qualify(target, script="diskspd")


def test_a_windows_path_reaches_only_pushd_with_its_percent_signs_doubled():
    lines = sb.qualify("-50% a&b!OS!^(\N{SNOWMAN})", script="diskspd").split("\r\n")
    (line,) = (line for line in lines if "a&b" in line)
    assert line == 'pushd "-50%% a&b!OS!^(\N{SNOWMAN})"'
    before = lines[: lines.index(line)]
    assert {"setlocal EnableExtensions DisableDelayedExpansion", "chcp 65001 >nul"} <= set(before)


@pytest.mark.full
def test_diskspds_fill_starts_where_it_is_told_and_counts_its_blocks(cli, tmp_path):
    text = sb.qualify("E:", script="diskspd", size="3500k")
    assert "call :fill data 4M 1 4M" in text
    create, fill = re.findall(r"(?m)^diskspd\.exe (.*%1) >", text)
    for old, new in {"%1": "data", "%2": "4M", "%4": "1M", "%written%": "3", "-d5": "-d1"}.items():
        create, fill = create.replace(old, new), fill.replace(old, new)
    assert cli("diskspd", *create.split(), cwd=tmp_path).returncode == 0
    before = (tmp_path / "data").read_bytes()
    report = cli("diskspd", "-g5i", *fill.split(), cwd=tmp_path).stdout
    after = (tmp_path / "data").read_bytes()
    assert (after[: 3 * MiB] == before[: 3 * MiB], after[-MiB:] == before[-MiB:]) == (True, False)
    assert re.search(r"(?m)^ *<WriteCount>[1-9]\d*<", report)


def test_elastic_san_gives_the_guides_two_commands(cli):
    done = cli("qualify", "E:", "--suite", "elastic-san", "--script", "diskspd", text=False)
    text = done.stdout.decode()
    assert text == sb.qualify("E:", "elastic-san", script="diskspd")
    guide = {
        "random-read": "diskspd.exe -c100G -b4K -r -o64 -t8 -w0 -d120 -Sh -L",
        "sequential-read": "diskspd.exe -c100G -b1M -si -o32 -t4 -w0 -d120 -Sh -L",
    }
    ours = diskspd_jobs(text)
    # -c would replace the file that the script has just written in full.
    assert ours == {n: f"{c.replace('-c', '-f')} -Rxml data" for n, c in guide.items()}
    for name, command in guide.items():
        assert sb.from_diskspd(ours[name]).jobs == sb.from_diskspd(f"{command} data").jobs


@pytest.mark.parametrize(
    "options",
    [
        {"pattern": "randrw", "read_percent": 70, "align": 8192, "threads": 2, "max_rate": 400},
        {"pattern": "write", "block_size": 2300, "direct": False, "write_through": "dsync"},
        {"pattern": "write", "threads": 4, "cursor": "shared", "data": "zeros", "stride": 8192},
        {"pattern": "read", "threads": 2, "cursor": "independent", "start_increment": 2**20},
        {"random_percent": 80, "offset": 2**20, "think_time": 0.002, "burst": 4, "cooldown": 2},
    ],
    ids=str,
)
def test_a_diskspd_command_reads_back_as_its_job(options, tmp_path):
    options = {"size": 2**23, "duration": 20, "warmup": 3, "queue_depth": 4, **options}
    lines = (f"{name} = {json.dumps(value)}" for name, value in options.items())
    (suite := tmp_path / "one.toml").write_text("\n".join(["[jobs.one]", *lines]))
    command = diskspd_jobs(sb.qualify("E:", suite, script="diskspd"))["one"]
    (back,) = sb.from_diskspd(command).jobs.values()
    assert {name: getattr(back, name) for name in options} == options


@pytest.mark.parametrize("tool", ["fio", "diskspd"])
def test_a_search_becomes_a_generous_depth(tool):
    text = sb.qualify("volume", script=tool)
    if tool == "fio":
        commands = re.findall(r"run (fio .*) --output-format", text)
        plans = map(sb.from_fio, commands[:5])
    else:
        plans = map(sb.from_diskspd, diskspd_jobs(text).values())
    assert [job.depth for plan in plans for job in plan.jobs.values()] == [512, 512, 128, 128, 1]


def test_a_job_that_diskspd_cannot_run_is_named_and_its_limit_is_not_passed(suite, cli, tmp_path):
    done = cli(
        "qualify", "E:", "--suite", suite, "--script", "diskspd", "--size", "1M", "--duration", 1
    )
    note = "-log is left out: DiskSpd issues no syncs."
    assert (done.returncode, note in done.stdout, note in done.stderr) == (0, True, True)
    ((name, command),) = diskspd_jobs(done.stdout).items()
    report = cli("diskspd", "-c1M", "-g20i", *command.split()[1:], cwd=tmp_path).stdout
    # As DiskSpd writes it, and PowerShell saves it.
    report = re.sub(r"(?s)<Storbench>.*</Storbench>", "", report)

    def judged(**options):
        return sb.qualify(from_=tmp_path, suites=suite, **options)

    throttle = '<Throughput unit="IOPS">20</Throughput>'
    assert throttle in report
    for same in (throttle, "<Throughput>164</Throughput>", "<ThinkTime>50</ThinkTime>"):
        (tmp_path / f"{name}.xml").write_text(report.replace(throttle, same))
        assert judged(iops="1M").verdict == "invalid"
        assert judged(iops="1M").find("under-loaded")
    report = report.replace(throttle, "<Throughput>0</Throughput>")
    (tmp_path / f"{name}.xml").write_text(report, encoding="utf-16")
    assert "DiskSpd issues no syncs" in " ".join(str(judged(iops=1)).split())
    assert (judged(iops=1).verdict, judged(iops="1M").verdict) == ("invalid", "fail")
    assert judged(iops=1, accept="left-out").verdict == "pass"
    changes = {
        "mix": ("<WriteRatio>30", "<WriteRatio>50"),
        "caching": ("<DisableOSCache>true", "<DisableOSCache>false"),
        "syncs": ("<WriteThrough>false", "<WriteThrough>true"),
    }
    for aspect, (old, new) in changes.items():
        (tmp_path / f"{name}.xml").write_text(report.replace(old, new))
        with pytest.raises(sb.Refused, match=f"in its {aspect}:"):
            judged()


@pytest.mark.parametrize(
    "words",
    [
        ("volume", "--from", "."),
        ("--from", ".", "--script", "fio"),
        ("--script", "fio"),
        ("volume", "--script", "warp"),
        ("volume", "--script", "fio", "--save", "x.json"),
        ("volume", "--script", "fio", "--destroy-data"),
    ],
    ids=" ".join,
)
def test_flags_that_make_no_sense_together_are_refused(words, cli, tmp_path):
    done = cli("qualify", *words, cwd=tmp_path)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])


@pytest.mark.full
@pytest.mark.alone
def test_fio_and_storbench_agree_on_a_capped_volume(bed, with_fio, tmp_path):
    device = bed(loop_device(128 * MiB))
    volume = bed(device.mounted())
    cap = bed(io_cap(device, read_iops=2000, write_iops=600, read_bytes=40e6, write_bytes=40e6))
    options = {"size": "64M", "duration": 3}
    promise = {"iops": 2000, "throughput": "36MB/s", "latency": "5ms"}
    done = run_script(sb.qualify(volume, script="fio", **options), tmp_path, with_fio, cap.command)
    assert (done.returncode, os.listdir(volume)) == (0, ["lost+found"])
    with cap.inside():
        own = sb.qualify(volume, **promise, **options)
    theirs = sb.qualify(from_=tmp_path, **promise)
    outcomes = [{check.limit: check.holds for check in each.limits} for each in (own, theirs)]
    assert (own.verdict, theirs.verdict, outcomes[0]) == ("fail", "fail", outcomes[1])
    assert [limit for limit, holds in outcomes[1].items() if not holds] == [
        "random-write.iops >= 1900"
    ]
    rates = [theirs.jobs[name].iops for name in ("random-read", "random-write")]
    assert rates == pytest.approx([2000, 600], rel=0.05)
    assert sb.qualify(from_=tmp_path, write_iops=600, **promise).verdict == "pass"


@pytest.mark.parametrize("script", ["fio", "diskspd", None])
def test_a_servers_address_is_no_directory_and_its_secret_is_not_repeated(script):
    with pytest.raises(sb.Refused, match="s3://BUCKET") as refusal:
        sb.qualify("http://key:hunter2@127.0.0.1:1/bucket", script=script)
    assert "hunter2" not in str(refusal.value)
