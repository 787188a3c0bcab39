"""A signal that would end a script cleans up first, whatever the script is doing."""

import os
import pty
import signal
import subprocess
import threading

import pytest
from programs import left, said, script, signal_when_loaded

import storbench as sb
from beds.access import remains
from beds.host import wait_until
from storbench.s3 import journal

SAVING = """
def measure(how):
    try:
        how()
    except sb.Interrupted as error:
        error.result.save("partial.json")
        raise
"""
RUNS = {
    "run": "measure(lambda: sb.run(disk, progress=Loaded()))",
    "sweep": "measure(lambda: sb.sweep(disk, queue_depth=[1, 2], progress=Loaded()))",
    "find_limit": "measure(lambda: sb.find_limit(disk, 'p99 < 1s', progress=Loaded()))",
    "compare": "measure(lambda: sb.compare(disk, disk, progress=Loaded()))",
    "start": "measure(sb.start(disk, progress=Loaded()).result)",
    "thread": (
        "run = lambda: sb.run(disk, progress=Loaded())\n"
        "threading.Thread(target=measure, args=[run]).start()"
    ),
}
full = pytest.mark.full


@pytest.mark.parametrize(
    ("how", "number"),
    [
        ("run", signal.SIGTERM),
        ("sweep", signal.SIGHUP),
        ("start", signal.SIGUSR1),
        ("thread", signal.SIGTERM),
        pytest.param("find_limit", signal.SIGALRM, marks=full),
        pytest.param("compare", signal.SIGRTMIN + 3, marks=full),
        pytest.param("run", signal.SIGQUIT, marks=full),
        pytest.param("run", signal.SIGXCPU, marks=full),
    ],
)
def test_a_script_cleans_up_saves_and_ends_by_the_signal(disk_dir, how, number):
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    with script(disk_dir, no_core + SAVING + RUNS[how]) as process:
        assert signal_when_loaded(disk_dir, process, number) == -number
    assert not left(disk_dir)
    assert sb.load(disk_dir / "partial.json").status == "interrupted"


@pytest.mark.parametrize(
    "text",
    [
        "with sb.prepare(disk): say_loaded(); time.sleep(100)",
        "sb.start(disk); say_loaded(); time.sleep(100)",
        "with sb.start(disk): say_loaded(); time.sleep(100)",
    ],
)
def test_a_signal_reaches_a_script_in_its_own_code(disk_dir, text):
    with script(disk_dir, f"try:\n {text}\nfinally:\n print('unwound')") as process:
        assert signal_when_loaded(disk_dir, process, signal.SIGTERM) == -signal.SIGTERM
    assert not left(disk_dir)
    assert "unwound" in said(disk_dir)


@pytest.mark.parametrize(
    "text",
    [
        """
        with sb.prepare(disk):
            while True:
                with contextlib.suppress(KeyboardInterrupt):
                    say_loaded()
                    time.sleep(100)
        """,
        pytest.param(
            """
            while True:
                with contextlib.suppress(KeyboardInterrupt):
                    sb.run(disk, progress=Loaded())
                time.sleep(0.5)
            """,
            marks=full,
        ),
        pytest.param(
            """
            def hold():
                with sb.prepare(disk):
                    say_loaded()
                    time.sleep(100)
            threading.Thread(target=hold).start()
            """,
            marks=full,
        ),
    ],
    ids=["swallowed", "retried", "thread"],
)
def test_a_script_that_goes_on_is_still_ended(disk_dir, text):
    with script(disk_dir, text) as process:
        assert signal_when_loaded(disk_dir, process, signal.SIGTERM) == -signal.SIGTERM
    assert not left(disk_dir)


def test_a_signal_during_the_lay_out(disk_dir):
    text = """
    class Signalling(Progress):
        def task(self, *args, **options):
            os.kill(os.getpid(), signal.SIGTERM)
            return super().task(*args, **options)
    sb.run(disk, progress=Signalling())
    """
    with script(disk_dir, text) as process:
        assert process.wait(60) == -signal.SIGTERM
    assert not left(disk_dir)


@pytest.mark.parametrize("duration", ["1h", "0.2s"], ids=["again", "first"])
def test_signals_do_not_cut_the_clean_up_short(disk_dir, minio, bucket, duration):
    text = f"""
    class Noting(Loaded):
        def task(self, label, *args, **options):
            if label == "cleaning up":
                for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGTERM):
                    signal.raise_signal(number)
            return super().task(label, *args, **options)
    work = sb.S3("s3://{bucket}", op="put", object_size=1, duration="{duration}", rate=50)
    measure(lambda: sb.run(work, progress=Noting()))
    """.replace("\n    ", "\n")
    with script(disk_dir, SAVING + text) as process:
        if duration == "1h":
            signal_when_loaded(disk_dir, process, signal.SIGTERM)
        assert process.wait(60) == -signal.SIGTERM
    assert remains(minio, bucket) == []
    assert sb.load(disk_dir / "partial.json").ops > 0


@pytest.mark.parametrize("handler", ["signal.SIG_IGN", "lambda *_: print('mine')"])
def test_the_programs_own_choice_is_respected(disk_dir, handler):
    text = f"""
    signal.signal(signal.SIGTERM, {handler})
    with sb.prepare(disk) as ready, sb.start(ready) as running:
        signal.signal(signal.SIGHUP, {handler})
        os.kill(os.getpid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGHUP)
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)
    os.kill(os.getpid(), signal.SIGHUP)
    print(running.result().status)
    """
    with script(disk_dir, text) as process:
        assert process.wait(60) == 0
    assert said(disk_dir) == ("complete\n" if "IGN" in handler else "mine\n" * 4 + "complete\n")


def test_nothing_is_caught_once_the_runs_are_over(disk_dir):
    text = """
    def state():
        caught = [line for line in open("/proc/self/status") if line.startswith("SigCgt")]
        return int(caught[0].split()[1], 16) % 2**31, signal.getsignal(signal.SIGTERM)
    before = state()
    sb.run(disk.replace(duration=0.05))
    assert state() == before
    sb.start(disk).stop()
    assert state() == before
    assert "storbench-ending" not in [thread.name for thread in threading.enumerate()]
    """
    with script(disk_dir, text) as process:
        assert process.wait(60) == 0, said(disk_dir)


@pytest.mark.parametrize(("last", "status"), [("sys.exit(7)", 7), ("1 / 0", 1)])
def test_what_a_script_leaves_open_is_cleaned_up_at_exit(disk_dir, minio, bucket, last, status):
    text = f"""
    def hold():
        with sb.prepare(sb.S3("s3://{bucket}", object_size=1, objects=4, concurrency=2)) as ready:
            held.set()
            time.sleep(100)
    held = threading.Event()
    threading.Thread(target=hold, daemon=True).start()
    held.wait()
    stack = contextlib.ExitStack()
    sb.start(stack.enter_context(sb.prepare(disk)))
    threading.Thread(target=lambda: sb.run(disk, progress=Loaded()), daemon=True).start()
    while not os.path.exists("loaded"):
        time.sleep(0.01)
    {last}
    """
    with script(disk_dir, text) as process:
        assert process.wait(60) == status
    assert not left(disk_dir)
    assert remains(minio, bucket) == []
    assert list(journal.directory().iterdir()) == []


def test_a_script_whose_terminal_hangs_up(disk_dir, minio, bucket):
    master, terminal = pty.openpty()
    text = f"""
import fcntl, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
measure(lambda: sb.run(sb.S3("s3://{bucket}", op="put", object_size=1, duration="1h", rate=50)))
"""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with script(disk_dir, SAVING + text, env={**os.environ, "TERM": "xterm"}, **streams) as process:
        os.close(terminal)
        shown = b""
        while b"ops/s" not in shown:
            shown += os.read(master, 4096)
        os.close(master)
        assert process.wait(60) == -signal.SIGHUP
    assert remains(minio, bucket) == []
    assert sb.load(disk_dir / "partial.json").ops > 0


def test_every_file_that_could_not_be_removed_is_named(disk_dir, caplog):
    directories = [disk_dir / name for name in "ab"]
    for directory in directories:
        directory.mkdir()

    def block_removal_and_interrupt():
        with sb.prepare(sb.Block(directories, size="1M")):
            for scratch in list(disk_dir.glob("*/*")):
                scratch.unlink()
                scratch.mkdir()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        block_removal_and_interrupt()
    assert [str(scratch) in caplog.text for scratch in disk_dir.glob("*/*")] == [True, True]


def test_a_clean_up_that_hangs_is_named_and_not_waited_for(disk_dir, monkeypatch, caplog):
    answered, unlink = threading.Event(), os.unlink

    def hanging(*args, **options):
        answered.wait(20)
        unlink(*args, **options)

    with sb.prepare(sb.Block(disk_dir, size="1M", timeout="2s")):
        monkeypatch.setattr(os, "unlink", hanging)
    assert os.listdir(disk_dir)
    assert f"clean-up of {disk_dir} will finish only" in caplog.text
    answered.set()
    wait_until(lambda: not os.listdir(disk_dir), "the clean-up")


@full
@pytest.mark.parametrize("how", ["restart", "shutdown", "terminate"])
@pytest.mark.parametrize("busy", [False, True])
def test_a_notebooks_kernel_cleans_up(disk_dir, minio, bucket, how, busy):
    from jupyter_client.manager import KernelManager
    from programs import PRELUDE

    (disk_dir / "data").mkdir()
    manager = KernelManager(transport="ipc", ip=str(disk_dir / "socket"))
    manager.shutdown_wait_time = 60  # for a busy machine
    manager.start_kernel(cwd=str(disk_dir), stderr=subprocess.DEVNULL)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(90)
        cell = f"""
stack = contextlib.ExitStack()
stack.enter_context(sb.prepare(sb.S3("s3://{bucket}", object_size=1, objects=4, concurrency=2)))
running = sb.start(disk)
"""
        reply = client.execute(PRELUDE + cell, reply=True, timeout=90)
        assert reply["content"]["status"] == "ok"
        if busy:
            client.execute("sb.run(disk, progress=Loaded())")
            wait_until((disk_dir / "loaded").exists, "the load", 90)
        assert left(disk_dir)
        if how == "terminate":
            manager.signal_kernel(signal.SIGTERM)
            wait_until(lambda: not manager.is_alive(), "the kernel to end", 60)
        else:
            getattr(manager, f"{how}_kernel")()
        assert not left(disk_dir)
        assert remains(minio, bucket) == []
    finally:
        client.stop_channels()
        if manager.has_kernel:
            manager.shutdown_kernel(now=True)
