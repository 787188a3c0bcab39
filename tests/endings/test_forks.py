"""Only the process that began a run ends it, and a child holds none of its locks."""

import signal

import pytest
from programs import left, said, script, wait_for_file

import storbench as sb
from beds.access import remains
from beds.host import wait_until

FORK = """
def fork():
    if (child := os.fork()) == 0:
        sys.exit(5)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
"""


def test_a_child_that_exits_leaves_prepared_data_alone(disk_dir, minio, bucket):
    text = f"""
store = sb.S3("s3://{bucket}", object_size=1, objects=4, concurrency=2, ops=8)
unexited = sb.prepare(store)
more = unexited.__enter__()
with sb.prepare(dict(disk=disk.replace(duration=0.05), store=store)) as ready:
    fork()
    assert len(os.listdir("data")) == 1
    sb.run(ready)
    sb.run(more)
"""
    with script(disk_dir, FORK + text) as process:
        assert process.wait(60) == 0, said(disk_dir)
    assert not left(disk_dir)
    assert remains(minio, bucket) == []


def test_a_child_neither_waits_for_a_background_run_nor_ends_it(disk_dir):
    text = """
import multiprocessing
def stop():
    try:
        running.stop()
    except sb.Refused as refusal:
        print(refusal)
with sb.start(disk) as running:
    fork()
    context = multiprocessing.get_context("fork")
    for target in (stop, signal.pause):
        (child := context.Process(target=target)).start()
        if target is signal.pause:
            child.terminate()
        child.join()
    assert child.exitcode == -signal.SIGTERM
    assert os.listdir("data") and not running.done
print(running.result().status)
"""
    with script(disk_dir, FORK + text) as process:
        assert process.wait(60) == 0, said(disk_dir)
    assert "belongs to the parent process" in said(disk_dir)
    assert said(disk_dir).endswith("complete\n")
    assert not left(disk_dir)


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_childs_own_run_is_cleaned_up(disk_dir, method):
    text = f"""
    import multiprocessing
    def leave_running():
        sb.start(disk)
    def load():
        sb.run(disk, progress=Loaded())
    if __name__ == "__main__":
        sb.run(disk.replace(duration=0.01))
        context = multiprocessing.get_context("{method}")
        children = [context.Process(target=target) for target in (leave_running, load)]
        for child in children:
            child.start()
        while not os.path.exists("loaded"):
            time.sleep(0.01)
        children[1].terminate()
        for child in children:
            child.join()
        assert [child.exitcode for child in children] == [0, -signal.SIGTERM]
    """
    with script(disk_dir, text) as process:
        assert process.wait(90) == 0, said(disk_dir)
    assert not left(disk_dir)


def test_a_child_neither_stops_a_minio_nor_keeps_it_up(disk_dir):
    text = """
from storbench.minio import MinioServer
with MinioServer(parent="data") as server:
    fork()
    server.client().list_buckets()
    if os.fork() == 0:
        say_loaded()
    time.sleep(100)
"""
    with script(disk_dir, FORK + text) as process:
        wait_for_file(disk_dir, process)
        process.kill()
        wait_until(lambda: not left(disk_dir), "the server to end")


def test_a_child_that_outlives_its_parent_holds_no_lock(disk_dir, minio, bucket, cli):
    text = f"""
    with sb.prepare(dict(a=disk, b=sb.S3("s3://{bucket}", object_size=1, objects=4))):
        if os.fork() == 0:
            say_loaded()
        time.sleep(100)
    """
    with script(disk_dir, text) as process:
        wait_for_file(disk_dir, process)
        process.send_signal(signal.SIGKILL)
        process.wait()
        cli("clean", check=True)
        sb.run(sb.Block(disk_dir / "data", size="1M", ops=1))
    assert remains(minio, bucket) == []
    assert not left(disk_dir)


def test_a_child_does_not_keep_a_device_claimed(disk_dir, loop):
    text = f"""
    writer = sb.Block("{loop}", pattern="randwrite", rate=100, destroy_data=True)
    with sb.start(writer):
        if os.fork() == 0:
            say_loaded()
            time.sleep(100)
        while not os.path.exists("loaded"):
            time.sleep(0.01)
    sb.run(writer.replace(ops=1))
    """
    with script(disk_dir, text) as process:
        assert process.wait(60) == 0, said(disk_dir)
