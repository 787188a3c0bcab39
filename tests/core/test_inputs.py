"""Each workload and dialect says what it reads, and no output replaces that."""

import os
from pathlib import Path

import pytest

import storbench as sb
from beds.host import need_root, run

FILESTAT = "fio --name=s --ioengine=filestat --filesize=4k --filename=data/labels.csv"
EXISTING = "files data --existing --op=stat --ops=5"


@pytest.fixture
def unchanged(disk_dir, monkeypatch):
    """A dataset in the current directory, with a check that it is still as it was."""
    monkeypatch.chdir(disk_dir)
    (disk_dir / "data/deep").mkdir(parents=True)
    files = {name: name * 400 for name in ("data/labels.csv", "data/deep/more.csv", "s.0.1")}
    files["hosts.txt"] = "127.0.0.1:9\n"
    for name, text in files.items():
        (disk_dir / name).write_text(text)
    (disk_dir / "link.csv").symlink_to("data/labels.csv")
    (disk_dir / "linked").symlink_to("data")
    (disk_dir / "hard.csv").hardlink_to(disk_dir / "data/deep/more.csv")
    return lambda: all((disk_dir / name).read_text() == text for name, text in files.items())


@pytest.mark.parametrize(
    "words",
    [
        f"{EXISTING} --save data/labels.csv",
        f"{EXISTING} --live data/deep/more.csv",
        f"{EXISTING} --op-log link.csv",
        f"{EXISTING} --save hard.csv",
        "sweep files linked --existing --ops=5 --threads=1,2 --save data/labels.csv",
        f"{FILESTAT} --output=data/labels.csv",
        f"{FILESTAT} --save link.csv",
        "fio --name=s --ioengine=filestat --filesize=1k --bs=1k --nrfiles=2 --output=s.0.1",
        "warp get --host file:hosts.txt --access-key a --secret-key b --save hosts.txt",
    ],
)
def test_a_command_replaces_no_file_that_it_reads(unchanged, cli, words):
    done = cli(*words.split())
    assert unchanged()
    assert (done.returncode, "can't write" in done.stderr) == (2, True), done.stderr


def test_no_call_replaces_a_file_that_its_run_read(unchanged, disk_dir):
    tree = sb.Files(disk_dir / "data", existing=True, op="stat", ops=5)
    sb.run(tree).save("saved.json")
    results = [
        sb.load("saved.json"),
        sb.run({"a": tree.replace(path="data")}, repeat=2),
        sb.sweep(tree, threads=[1]),
        sb.run(sb.from_fio(FILESTAT)),
    ]
    os.chdir("data")
    for result in results:
        for write in (result.save, result.to_csv, lambda path, r=result: sb.report(r, path)):
            with pytest.raises(sb.Refused, match="the job itself uses that file"):
                write("labels.csv")
    assert unchanged()


def test_a_list_of_hosts_is_not_replaced_from_python(unchanged):
    sb.from_warp("get --host file:hosts.txt --access-key a --secret-key b")
    with pytest.raises(sb.Refused, match="a list of hosts"):
        sb.run(sb.Block("nowhere", engine="null", ops=1)).save("hosts.txt")
    assert unchanged()


def test_a_new_output_in_a_tree_can_be_written_again(unchanged):
    """As a checkpoint is, before the final result."""
    result = sb.run(sb.Files("data", existing=True, op="stat", ops=5, op_log="data/ops"))
    for _ in range(2):
        result.save("data/result.json")
    assert (sb.load("data/result.json").ops, len(result.operations())) == (5, 5)
    assert unchanged()


@pytest.mark.parametrize("is_log", [False, True])
def test_a_log_replaces_only_the_name_that_it_was_given(tmp_path, is_log):
    log, other = tmp_path / "ops", tmp_path / "kept"
    job = sb.Block("nowhere", engine="null", ops=3, op_log=log)
    log.write_text("precious")
    if is_log:
        sb.run(job)
    log.chmod(0o640)
    other.hardlink_to(log)
    before = other.read_bytes()
    result = sb.run(job.replace(ops=5))
    assert other.read_bytes() == before
    assert (len(result.operations()), log.stat().st_mode & 0o777) == (5, 0o640)


@pytest.mark.parametrize(
    ("source", "point", "output"),
    [
        ("data/deep", "an alias", "an alias/only.csv"),
        ("data/labels.csv", "hosts.txt", "hosts.txt"),
        ("an alias", "data/deep", "an alias/only.csv"),
    ],
)
def test_a_bind_mount_does_not_hide_that_a_file_is_in_a_tree(unchanged, source, point, output):
    need_root("a mount")
    os.mkdir("an alias")
    for directory in ("an alias", "data/deep"):
        Path(directory, "only.csv").write_text("precious")
    run("mount", "--bind", source, point)
    try:
        result = sb.run(sb.Files("data", existing=True, op="stat", ops=5))
        with pytest.raises(sb.Refused, match="the job itself uses that file"):
            result.save(output)
    finally:
        run("umount", point)
    assert unchanged()
