"""Every engine knows its data by identity, whatever becomes of the paths that led to it."""

import os
import random
import re
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from filestools import ext4, state_of, tmpfs

import storbench as sb
from beds import MiB
from beds.fuse import fuse_mount
from beds.host import VENV_BIN, need_root, run, stop_group, wait_until
from storbench.base.progress import Progress

PRECIOUS = b"precious "
STORBENCH = VENV_BIN / "storbench"


def in_full(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


def fio(directory, engine, more=""):
    words = f"--name=a --directory={directory} --nrfiles=6 --filesize=4k --ioengine={engine}"
    return sb.from_fio(f"{words} {more}")


def twice(work):
    (job,) = work.jobs.values() if isinstance(work, sb.Plan) else [work]
    return sb.Plan(job, job)


def outcome(running):
    """What the user is told, which is nothing if the run was complete."""
    try:
        running.result()
    except (sb.RunFailed, sb.Refused) as error:
        return str(error)
    return ""


@contextmanager
def started(*command, until):
    """Leaving kills it without a chance to clean up."""
    words = list(map(str, command))
    with subprocess.Popen(words, start_new_session=True) as process:
        try:
            wait_until(until, "its data")
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            stop_group(process)


def data_in(directory):
    return [path for path in directory.rglob("*") if path.is_file() and path.stat().st_size > 1000]


class Meddler(ExitStack):
    """A user who moves things about, and keeps files under the very names that a run gives."""

    def __init__(self, top, seed=0):
        super().__init__()
        self.top, self.random, self.written = top, random.Random(seed), set()
        self.work, self.link = top / "work", top / "link"
        self.work.mkdir()
        self.link.symlink_to(self.work)

    def fresh(self, beside):
        return beside.with_name(f"{beside.name}-{self.random.getrandbits(32):x}")

    def write(self, path):
        path.write_bytes(text := PRECIOUS + self.random.randbytes(4096 - len(PRECIOUS)))
        self.written.add(text)
        return path

    def lookalike(self, directory):
        (copy := self.fresh(self.top / "user")).mkdir()
        for parent, _, names in os.walk(directory):
            (mirror := copy / Path(parent).relative_to(directory)).mkdir(exist_ok=True)
            for name in names:
                self.write(mirror / name)
        return copy

    def rename(self, directory):
        directory.rename(moved := self.fresh(directory))
        self.work = moved if directory == self.work else self.work

    def swap(self, directory):
        copy = self.lookalike(directory)
        self.rename(directory)
        copy.rename(directory)

    def relink(self, directory):
        copy = self.lookalike(directory)
        if directory == self.work:
            directory = self.link
            directory.unlink()
        else:
            self.rename(directory)
        directory.symlink_to(copy)

    def mount_over(self, directory):
        mount = ["mount", "--bind", self.lookalike(directory), directory]
        if not subprocess.run(mount, capture_output=True).returncode:  # the run may have removed it
            self.callback(self._unmount, os.open(directory, os.O_PATH))

    def _unmount(self, mounted):
        run("umount", "--lazy", os.readlink(f"/proc/self/fd/{mounted}"))
        os.close(mounted)

    def replace_a_file(self, directory):
        files = [path for path in sorted(directory.iterdir()) if path.is_file()]
        if ours := [path for path in files if not path.read_bytes().startswith(PRECIOUS)]:
            self.write(self.fresh(self.top / "user")).rename(self.random.choice(ours))

    def meddle(self):
        act = self.random.choice(
            [self.rename, self.swap, self.relink, self.mount_over, self.replace_a_file]
        )
        with suppress(OSError):  # it is mounted over, or the run has removed it
            below = sorted(Path(parent) for parent, _, _ in os.walk(self.work))[1:]
            act(self.random.choice(below) if below and self.random.random() < 0.6 else self.work)

    def files(self):
        paths = (Path(parent, name) for parent, _, names in os.walk(self.top) for name in names)
        return {path: path.read_bytes() for path in paths if not path.is_symlink()}

    def assert_nothing_is_lost(self):
        assert self.written <= set(self.files().values())

    def left_by_the_run(self):
        return [path for path, data in self.files().items() if data not in self.written]


@pytest.fixture
def user(bed):
    return bed(Meddler(bed(tmpfs("size=64M"))))


def block(path, **options):
    paced = {"size": "16k", "direct": False, "max_rate": 100, "ops": 12, "warmup": 0}
    return sb.Block(path, pattern="write", **{**paced, **options})


def files(path, op):
    return sb.Files(path, op=op, files=12, files_per_dir=4, max_rate=100, ops=12, warmup=0)


NAMED = {"files": 3, "unlink": True}
REMADE = {"open_files": 1, "create_on_open": True, "unlink_each_pass": True, "size": "4k"}
WORK = {
    "scratch": lambda path: block(path, files=2, verify=True),
    "named": lambda path: block(path / "f", **NAMED),
    "remade": lambda path: block(path / "f", **NAMED, **REMADE),
    "read": lambda path: files(path, "read"),
    "delete": lambda path: files(path, "delete"),
    "mix": lambda path: files(path, "create=1,rename=1,delete=1"),
    "filedelete": lambda path: fio(path, "filedelete", "--rate_iops=50 --unlink=1"),
    "filestat": lambda path: fio(path, "filestat", "--rate_iops=50 --unlink=1"),
    "filecreate": lambda path: fio(path, "filecreate", "--rate_iops=50 --unlink=1"),
}
SEEDS = [0, 1, *in_full(*range(2, 25))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", WORK)
def test_meddling_loses_no_byte_of_the_users_and_hides_none_of_ours(kind, seed, bed, caplog):
    with Meddler(bed(tmpfs("size=64M")), f"{kind} {seed}") as user:
        running = sb.start(twice(WORK[kind](user.link)))
        for _ in range(user.random.randint(1, 4)):
            time.sleep(user.random.uniform(0, 0.05))
            user.meddle()
        told = outcome(running) + caplog.text
    user.assert_nothing_is_lost()
    for path in user.left_by_the_run():
        scratch = re.search(r"storbench-[0-9a-f]{12}", str(path))
        assert (scratch[0] if scratch else path.name) in told


def test_filedelete_keeps_to_the_directory_that_its_link_led_to(user):
    running = sb.start(fio(user.link, "filedelete", "--startdelay=500ms"))
    user.relink(user.work)
    assert running.result().ops == 6
    user.assert_nothing_is_lost()
    assert (len(user.written), user.left_by_the_run()) == (6, [])


@pytest.mark.parametrize("engine", ["filedelete", "files"])
def test_a_delete_spares_a_file_that_took_the_name_of_ours(engine, user):
    if engine == "files":
        running = sb.start(files(user.work, "delete").replace(delay=0.5))
    else:
        running = sb.start(fio(user.work, engine, "--startdelay=500ms"))
    user.replace_a_file(data_in(user.work)[0].parent)
    assert "another file has taken its name" in outcome(running)
    user.assert_nothing_is_lost()


def test_consent_to_destroy_a_file_does_not_pass_to_the_next_of_its_name(bed):
    (path := bed(ext4()) / "file").write_bytes(os.urandom(MiB))
    with sb.prepare(sb.Block(path, unlink=True, destroy_data=True)):
        path.unlink()  # ext4 gives its inode number to the next file
        path.write_bytes(PRECIOUS)
    assert path.read_bytes() == PRECIOUS


@pytest.mark.parametrize("op", ["read", "delete"])
@pytest.mark.parametrize("level", ["0/1", *in_full("0")])
def test_a_mount_in_a_tree_is_not_crossed(op, level, user):
    running = sb.start(files(user.work, op).replace(delay=0.5, max_error_rate=1))
    (tree,) = user.work.iterdir()
    user.mount_over(tree / level)
    (link := tree / level / "99").symlink_to("anywhere")
    assert f"{tree}: left in place" in outcome(running)
    assert link.is_symlink()
    user.close()
    user.assert_nothing_is_lost()
    sb.run(files(user.work, "stat"))
    assert os.listdir(user.work) == []


def test_a_reader_fills_no_empty_file_of_the_users(memory):
    (marker := memory / "__init__.py").touch()
    before = state_of(memory)
    stat = sb.from_fio(f"--name=a --ioengine=filestat --filesize=4k --filename={marker}")
    for work in (stat, sb.Block([memory / "new", marker], pattern="randread", size="8M")):
        with pytest.raises(sb.Refused, match=r"__init__\.py was not created by storbench"):
            sb.run(work)
    assert state_of(memory) == before


def test_a_reader_fills_the_empty_files_that_an_earlier_command_made(disk_dir, cli):
    job = ["--name=a", "--nrfiles=6", "--filesize=4k", "--ioengine=filecreate"]
    assert cli("fio", *job, cwd=disk_dir).returncode == 0
    assert [sb.run(fio(disk_dir, engine)).ops for engine in ("filestat", "filedelete")] == [6, 6]
    assert os.listdir(disk_dir) == []


@pytest.mark.parametrize("kind", WORK)
def test_a_run_follows_its_directory_to_a_new_name(kind, user):
    running = sb.start(twice(WORK[kind](user.work)))
    user.rename(old := user.work)
    assert outcome(running) == ""
    assert (old.exists(), os.listdir(user.work)) == (False, [])


def test_so_does_one_in_the_working_directory(user, monkeypatch):
    monkeypatch.chdir(user.work)
    with sb.prepare(block(".")) as ready:
        user.rename(user.work)
        before = set(os.listdir())
        assert sb.run(ready).ops == 12
        assert set(os.listdir()) == before
    assert os.listdir() == []


class Between(Progress):
    """Acts once, as the first task with such a label ends."""

    def __init__(self, label, act):
        super().__init__()
        self.label, self.acts = label, [act]

    @contextmanager
    def task(self, label, total, announce=True):
        with super().task(label, total, announce) as task:
            yield task
        if self.label in label and self.acts:
            self.acts.pop()()


SUITES = {
    "a.toml": '[jobs.shared]\n[jobs.own]\nown_file = true\nsize = "1M"',
    "b.toml": 'kind = "files"\n[jobs.make]\nop = "create"\nfiles = 9',
}


def qualify(path, size="1M", **options):
    """Two kinds of job, and one with a file of its own."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in SUITES.items():
            Path(directory, name).write_text(f'description = "A test."\n{text}')
        suites = [Path(directory, name) for name in SUITES]
        return sb.qualify(path, suites, size=size, duration=0.1, warmup=0, **options)


LONGER = {
    "plan": lambda path, **how: sb.run(sb.Plan(block(path), block(path / "f", unlink=True)), **how),
    "repeat": lambda path, **how: sb.run(files(path, "delete"), repeat=2, **how),
    "sweep": lambda path, **how: sb.sweep(block(path), size=["16k", "32k"], **how),
    "qualify": qualify,
}


@pytest.mark.parametrize("kind", LONGER)
def test_later_jobs_fail_once_the_volume_is_unmounted(kind, disk_dir):
    need_root("a mount")
    run("mount", "-t", "tmpfs", "none", disk_dir)
    before = []

    def unmount():
        run("umount", "--lazy", disk_dir)
        before.append(disk_dir.stat().st_mtime_ns)

    try:
        with pytest.raises(sb.RunFailed, match="its volume was unmounted"):
            LONGER[kind](disk_dir, progress=Between("", unmount))
    finally:
        if not before:
            unmount()
    assert before == [disk_dir.stat().st_mtime_ns]


@pytest.mark.parametrize("kind", LONGER)
@pytest.mark.parametrize("act", ["rename", *in_full("relink", "mount_over")])
def test_later_jobs_stay_in_the_directory_where_the_first_began(kind, act, user):
    before = {}

    def meddle():
        getattr(user, act)(user.work)
        before.update({path: path.stat().st_mtime_ns for path in user.top.glob("user*")})

    LONGER[kind](user.link, progress=Between("", meddle))
    user.close()
    assert before == {path: path.stat().st_mtime_ns for path in user.top.glob("user*")}
    assert user.left_by_the_run() == []
    user.assert_nothing_is_lost()


def test_a_link_that_comes_to_name_another_volume_fails_the_run(bed, loop, tmp_path):
    other = bed(ext4())
    (other / "file").write_bytes(data := os.urandom(MiB))
    (link := tmp_path / "disk").symlink_to(loop)
    with sb.prepare(block(link, destroy_data=True)) as ready:
        link.unlink()
        link.symlink_to(other / "file")
        with pytest.raises(sb.RunFailed, match="another volume"):
            sb.run(ready)
    assert (other / "file").read_bytes() == data


@pytest.mark.parametrize("more", [*in_full(""), "--filename_format=d/$filenum"])
def test_unlink_holds_when_the_lay_out_is_stopped(more, memory):
    def stop():
        raise KeyboardInterrupt

    work = fio(memory, "filestat", f"--unlink=1 --nrfiles=1100 {more}")
    with pytest.raises(sb.Interrupted):
        sb.run(work, progress=Between("laying out", stop))
    assert os.listdir(memory) == []


@pytest.mark.parametrize("engine", ["dirstat", "dircreate", "filecreate", "filestat"])
def test_names_that_outnumber_the_inodes_are_refused_first(engine, bed):
    top = bed(tmpfs("nr_inodes=1200,size=64M"))
    with pytest.raises(sb.Refused, match="too few free inodes"):
        sb.run(fio(top, engine, "--nrfiles=1500"))
    assert os.listdir(top) == []


LASTING = {
    "block": ("block", "--no-direct", "--size=6M", "--max-rate=20", "--duration=60"),
    "files": ("files", "--files=6", "--file-size=1M", "--max-rate=20", "--duration=60"),
    "qualify": ("qualify", "--size=6M", "--duration=60"),
}


def lasting(kind, directory, *prefix):
    command, *flags = LASTING[kind]

    def is_laid_out():
        found = data_in(Path(directory))
        return sum(len(path.read_bytes().rstrip(b"\0")) for path in found) > 6 * MiB - 99

    return started(*prefix, STORBENCH, command, os.fspath(directory), *flags, until=is_laid_out)


@pytest.mark.parametrize(
    ("killed", "again"),
    [
        (
            "qualify",
            lambda top: qualify(top, size="6M"),
        ),
        ("block", lambda top: sb.run(sb.Files(top, files=6, file_size="1M", passes=1))),
        ("files", lambda top: sb.run(block(top / "named", size="6M", unlink=True))),
    ],
)
def test_an_orphan_of_any_kind_goes_before_the_room_is_checked(killed, again, bed):
    top = bed(tmpfs("size=8M"))
    with lasting(killed, top):
        pass
    assert data_in(top)
    again(top)
    assert os.listdir(top) == []


def test_qualify_takes_its_size_from_the_room_without_the_orphan(bed):
    top = bed(tmpfs("size=8M"))
    with lasting("block", top):
        pass
    assert qualify(top, size=None).jobs["a-shared"].workload["size"] == 4 * MiB


@pytest.mark.parametrize("kind", ["block", *in_full("files")])
def test_a_live_run_is_safe_from_another_mount_of_its_share(kind, memory):
    with fuse_mount(memory) as one, fuse_mount(memory) as other:
        sweepers = [block(path, ops=1) for path in (other, memory)]
        sweepers += [sb.Files(path, op="create", files=1) for path in (other, memory)]
        with lasting(kind, one):
            before = data_in(memory)
            for work in sweepers:
                sb.run(work)
            assert data_in(memory) == before
        sb.run(sweepers[0])
        assert os.listdir(memory) == []


@pytest.mark.parametrize("kind", ["files", *in_full("block")])
def test_a_live_run_is_safe_from_one_in_another_pid_namespace(kind, memory):
    need_root("a PID namespace")
    with fuse_mount(memory) as one, fuse_mount(memory) as other, lasting(kind, one):
        before, (command, *flags) = data_in(memory), LASTING[kind]
        apart = ("unshare", "--pid", "--fork", "--mount-proc")
        run(*apart, STORBENCH, command, other.path, *flags, "--duration=0.1", "--warmup=0")
        assert data_in(memory) == before


@pytest.mark.full
def test_the_orphan_of_another_pid_namespace_goes_from_a_local_volume(memory):
    need_root("a PID namespace")
    with lasting("block", memory, "unshare", "--pid", "--fork", "--mount-proc"):
        pass
    wait_until(lambda: sb.run(block(memory, ops=1)) and not os.listdir(memory), "it to go")


@pytest.mark.full
def test_all_of_a_killed_runs_many_files_go_where_locks_do_not_show(fuse):
    flags = ["--no-direct", "--files=40", "--size=4k", "--max-rate=20", "--duration=60"]
    with started(STORBENCH, "block", fuse, *flags, until=lambda: len(data_in(fuse.backing)) == 40):
        time.sleep(0.5)
    sb.run(block(fuse, ops=1))
    assert os.listdir(fuse.backing) == []


@pytest.mark.parametrize("op", ["read", *in_full("create")])
def test_one_large_file_does_not_keep_a_run_from_ending(op, fuse):
    large = {"file_size": "16M", "files": 1} if op == "create" else {"existing": True}
    if op == "read":
        (fuse.backing / "large").write_bytes(bytes(16 * MiB))
    work = sb.Files(fuse, op=op, block_size="4k", duration=0.2, warmup=0, **large)
    with fuse.faults(read=0.25, write=0.01):
        result = sb.run(work)
    (fuse.backing / "large").unlink(missing_ok=True)
    assert (result.ops, result.valid) == (0, False)
    assert any("1 operation had not finished" in finding.message for finding in result.findings)


SUITE = """
description = "Only a dataset."
kind = "s3"
dataset = "64k"
[jobs.small-put]
op = "put"
object_size = "4k"
objects = 2
concurrency = 1
max_rate = 5
"""


@pytest.mark.parametrize("by", ["clean", *in_full("qualify")])
def test_a_killed_qualifys_copy_in_tmpdir_is_removed(by, bucket, memory, tmp_path, cli):
    (suite := tmp_path / "suite.toml").write_text(SUITE)
    (memory / "storbench-0123456789ab").mkdir()
    (precious := memory / "storbench-0123456789ab/dataset").write_bytes(PRECIOUS)
    command = ("qualify", f"s3://{bucket}", f"--suite={suite}")
    clean, env = ("clean", f"s3://{bucket}"), {"TMPDIR": str(memory)}
    lasting = ("env", f"TMPDIR={memory}", STORBENCH, *command, "--duration=60")
    with started(*lasting, until=lambda: data_in(memory)):
        (copy,) = data_in(memory)
        cli(*clean, env=env)
        assert copy.exists(), "a live run keeps it"
    if by == "clean":
        assert f"{copy.parent}: left behind" in cli(*clean, "--dry-run", env=env).stdout
        assert f"{copy.parent}: removed" in cli(*clean, env=env).stdout
    else:
        cli(*command, "--duration=0.2", env=env)
    assert sorted(memory.rglob("*")) == [precious.parent, precious]
