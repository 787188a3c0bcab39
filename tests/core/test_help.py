"""What a newcomer meets first: the help, answers to mistyped names, and shell completion."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

import storbench as sb
from storbench.cli import group

LEAVES = (
    "block files s3 demo qualify fio diskspd warp mc show compare report "
    "inspect record validate durability clean"
)
SEARCHES = ("sweep", "find-limit")
PATHS = ["", *LEAVES.split(), *SEARCHES]
PATHS += [f"{search} {kind}" for search in SEARCHES for kind in ("block", "files", "s3")]


@pytest.fixture
def printed(capsys, monkeypatch):
    """printed("sweep block --help"), in this process, since there are many."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(line):
        with pytest.raises(click.exceptions.Exit):
            parsed(line.split())
        return capsys.readouterr().out

    return run


def parsed(words):
    context = group.make_context("storbench", list(words))
    while isinstance(context.command, click.Group):
        name, command, words = context.command.resolve_command(context, words)
        context = command.make_context(name, list(words), parent=context)
    return context


def examples_in(text):
    return re.findall(r"(?m)^  (storbench (?:.*\\\n)*.*)", text)


def test_every_command_is_checked_here():
    assert set(group.list_commands(None)) == {path.split()[0] for path in PATHS if path}


@pytest.mark.parametrize("path", PATHS)
def test_help_fits_a_screen_and_has_examples_that_parse(printed, path):
    text = printed(f"{path} --help")
    assert len(text.splitlines()) <= 60
    assert max(map(len, text.splitlines())) <= 80
    examples = examples_in(text)
    assert len(examples) in (2, 3)
    for example in examples:
        assert example.startswith(f"storbench {path}")
        parsed(shlex.split(example.replace("\\\n", "").partition(" > witness")[0])[1:])


@pytest.mark.parametrize("kind", [sb.Block, sb.Files, sb.S3])
@pytest.mark.parametrize("before", ["", "sweep"])
def test_help_all_has_every_option_once_under_a_heading(printed, kind, before):
    usual, whole = (printed(f"{before} {kind.kind} {flag}") for flag in ("--help", "--help-all"))
    few, flags = (re.findall(r"(?m)^  --(?:\[no-\])?([\w-]+)", text) for text in (usual, whole))
    options = kind.options().keys() - {"path", "url", "credentials"}
    assert {name.replace("_", "-") for name in options} < set(flags)
    assert len(flags) == len(set(flags))
    assert f"--help-all lists {len(flags) - len(few)} more." in usual
    assert max(section.count("\n  --") for section in whole.split("\n\n")) <= 15
    assert max(map(len, whole.splitlines())) <= 80


SHORTER = {
    r"\b(100G|8G|1G)\b": "16M",
    r"--iops 5000 --throughput 200MB/s": "--iops 1 --throughput 1B/s --size 16M",
    r"--suite postgres": r"\g<0> --size 16M",
    r"-c(100G|1G)": "-c16M",
    r"-d\d+": "-d1 -W0",
    r"--runtime=30": "--runtime=1",
    r"--duration \d+s": "--duration 1s",
    r"(?=storbench (\S+ )?block)(?!.*--size).*": r"\g<0> --size 16M",
    r"storbench (\S+ )?s3 .*": r"\g<0> --objects 20",
    r"storbench (\S+ )?files (?!.*--files).*": r"\g<0> --files 100",
    r"storbench (block|files|s3|sweep|find-limit|qualify|validate .*--speed).*": (
        r"\g<0> --duration 0.2s"
    ),
}


@pytest.mark.full
# `durability` has no end, and test_record.py runs those of `record` on a busy device.
@pytest.mark.parametrize("path", [path for path in PATHS if path not in ("durability", "record")])
def test_the_examples_run(printed, path, disk_dir, minio, bucket):
    """A limit or a finding may fail on this machine, but nothing may be refused."""
    (disk_dir / "data/images").mkdir(parents=True)
    (disk_dir / "dataset").mkdir()
    for file in ("data/images/a", "data/testfile", "dataset/a"):
        (disk_dir / file).write_bytes(os.urandom(2**16))
    (disk_dir / "jobs.fio").write_text("[read]\nsize=1M\nrw=read\n")
    if path in ("show", "compare", "report"):
        result = sb.run(sb.Block(disk_dir, size="4M", duration=0.1), repeat=3)
        for name in ("result", "old", "new"):
            result.save(disk_dir / f"{name}.json")
    host = minio.endpoint_url.removeprefix("http://")
    places = {"/mnt/data": "data", "my-bucket": bucket, "localhost:9000": host}
    places |= {"nightly/*.json": "old.json new.json result.json"}
    places |= {"minio{1...4}:9000": host, " KEY": f" {minio.access_key}"}
    places |= {" SECRET": f" {minio.secret_key} --objects 20 --obj.size 4KiB --bucket {bucket}"}
    env = {**os.environ, "MC_HOST_local": f"http://{minio.access_key}:{minio.secret_key}@{host}"}
    for example in examples_in(printed(f"{path} --help")):
        line = example.replace("\\\n", "")
        if path == "warp" and " put " in line:
            line = line.replace(" SECRET", f" {minio.secret_key} --bucket {bucket}")
        for pattern, shorter in SHORTER.items():
            line = re.sub(pattern, shorter, line)
        for place, ours in places.items():
            line = line.replace(place, ours)
        assert not re.search("[ =]/", line), "an example would run outside the test's directory"
        done = subprocess.run(
            shlex.split(line), cwd=disk_dir, env=env, capture_output=True, text=True
        )
        assert done.returncode in (0, 1, 3), (line, done.stderr)
        assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("line", "answers"),
    [
        ("block f --bs 4k", ["for --bs use --block-size"]),
        (
            "block f --rw=read -iodepth=4 --numjobs=2 --runtime 5 --name=a --size=1G",
            ["--pattern", "--queue-depth", "--threads", "--duration", "leave out --name."],
        ),
        ("s3 s3://b --bs=4k --rw=read --iodepth=4", ["--object-size", "--op", "--concurrency"]),
        ("sweep files d --iodepth=1,2 --ioengine=x", ["use --threads", "leave out --ioengine"]),
        ("block --filename=f", ["for --filename use the argument"]),
        ("block f --buffered=1", ["use --direct, its opposite"]),
        ("block f --direct 0", ["give it alone, or --no-direct"]),
        ("block f --direct=1", ["give it alone, or --no-direct"]),
        ("blok f", ["did you mean block?"]),
        ("find-limit fils", ["did you mean files?"]),
    ],
)
def test_a_wrong_name_is_answered_with_ours(cli, tmp_path, line, answers):
    done = cli(*line.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert [answer for answer in answers if answer not in done.stderr] == []
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("workload", "theirs", "ours"),
    [
        (sb.Block("f"), "iodepth", "queue_depth"),
        (sb.Block("f"), "bs", "block_size"),
        (sb.Block("f"), "ramp_time", "warmup"),
        (sb.Files("d"), "rw", "op"),
        (sb.S3("s3://bucket"), "iodepth", "concurrency"),
        (sb.S3("s3://bucket"), "bs", "object_size"),
    ],
)
def test_python_and_suites_answer_fios_names_too(tmp_path, workload, theirs, ours):
    target = getattr(workload, "url", tmp_path)
    (suite := tmp_path / "s.toml").write_text(f'kind = "{workload.kind}"\n[jobs.a]\n{theirs} = 4')
    for attempt in (
        lambda: type(workload)(target, **{theirs: 4}),
        lambda: sb.Plan(workload).replace(**{theirs: 4}),
        lambda: sb.sweep(workload, **{theirs: [1, 2]}),
        lambda: sb.qualify(target, suite),
    ):
        with pytest.raises(sb.Refused, match=f"fio's name, so use {ours}$"):
            attempt()


def completed(line):
    """What bash is told for a Tab at the end of the line, and the imports that it took."""
    words = ["storbench", *line.replace("=", " = ").split()]
    env = {"COMP_WORDS": "\n".join(words), "COMP_CWORD": str(len(words) - 1)}
    env |= {"_STORBENCH_COMPLETE": "bash_complete", "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(
        Path(sys.executable).with_name("storbench"),
        env=os.environ | env,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "| click" in re.sub(" +", " ", done.stderr)
    return [line.removeprefix("plain,") for line in done.stdout.split()], done.stderr


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("fi", ["files", "find-limit", "fio"]),
        ("block /mn", ["file,/mn"]),
        ("block f --pattern randr", ["randread", "randrw"]),
        ("block f --pattern=randr", ["randread", "randrw"]),
        ("block f --write-through=", ["sync", "dsync"]),
        ("sweep s3 s3://b --op get,p", ["get,put"]),
        ("files d --save r", ["file,r"]),
        ("qualify d --suite e", ["elastic-san", "etcd"]),
        ("qualify d --suite ./m", ["file,./m"]),
        ("fio jo", ["file,jo"]),
        ("mc c", ["file,c"]),
        ("warp m", ["mixed"]),
    ],
)
def test_completion(line, expected):
    offered, imports = completed(line)
    assert offered == expected
    needs_numpy = "--suite" in line or "fio" in line
    assert needs_numpy or not re.search(r"(?m)\| +(numpy|rich|botocore)$", imports)
