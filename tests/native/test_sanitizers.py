"""The C under sanitizers, each built apart from the normal extension."""

import re
import subprocess
import textwrap

import pytest

from beds import ROOT, find_program

WORKOUT = ROOT / "tests/native/workout.py"
ENGINES = ("io_uring", "libaio", "sync", "null", "files")
KINDS = ["address", pytest.param("thread", marks=pytest.mark.full)]

pytestmark = pytest.mark.timeout(600)


def sanitize(kind, *arguments):
    command = [ROOT / "scripts/sanitize", kind, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("kind", KINDS)
def test_the_block_and_files_engines_are_clean(kind, disk_dir):
    done = sanitize(kind, WORKOUT, disk_dir, *ENGINES)
    assert done.returncode == 0, done.stderr
    assert f"sanitize-{kind}/" in done.stdout


@pytest.mark.parametrize("kind", KINDS)
def test_the_s3_engine_is_clean(kind, disk_dir, bucket):
    done = sanitize(kind, WORKOUT, disk_dir, f"s3://{bucket}")
    assert done.returncode == 0, done.stderr


RISKIEST = {
    "abandoned": ["stress/test_queue_failure.py", "-k", "keeps_its_device or last_sync"],
    "transfers": ["s3/test_s3_transfers.py", "s3/test_s3_local_work.py"],
    "retries": ["s3/test_s3_faults.py", "s3/test_s3_timeouts.py"],
    "boto3": ["boto3_side/test_boto3_client.py", "-k", "same_work or by_kind"],
    "large bodies": ["s3/test_s3_large_bodies.py", "-k", "whole or slowly"],
    "listings": ["s3/test_s3_store.py"],
    "renewal": ["s3/test_s3_access.py", "s3/test_s3_messages.py", "-k", "renewed or echoed"],
}


@pytest.mark.full
@pytest.mark.parametrize("kind", ["address", "thread"])
@pytest.mark.parametrize("topic", RISKIEST)
def test_the_riskiest_paths_are_clean(kind, topic, tmp_path):
    words = [ROOT / "tests" / word if word.endswith(".py") else word for word in RISKIEST[topic]]
    # A root of its own, so that it does not wait for this session's locks.
    options = ["-q", "-p", "no:cacheprovider", f"--rootdir={tmp_path}", "--tb=short"]
    done = sanitize(kind, ROOT / ".venv/bin/pytest", *options, *words)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-8000:]


@pytest.mark.full
def test_no_reply_upsets_the_code_that_reads_it():
    find_program("clang")
    command = [ROOT / "scripts/fuzz", "-seed=1", "-runs=300000", "-max_total_time=120"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert re.search(r"^Done \d{4,} runs", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("_engine.count_stamps((c_char * 4096).from_address(malloc(8)), 0)", "buffer-overflow"),
        ("leak(start_load(work, files, regions))", "leak of"),
    ],
    ids=["overflow", "leak"],
)
def test_a_planted_fault_is_reported(tmp_path, fault, report):
    program = """
        from ctypes import CDLL, c_char, c_void_p, py_object, pythonapi
        from storbench import Block, _engine
        from storbench.local.block_engine import start_load
        from storbench.local.regions import Region
        from storbench.runner.engine import abort_and_wait

        malloc = CDLL(None).malloc
        malloc.restype = c_void_p
        work = Block("nothing", engine="null", queue_depth=1)
        files, regions = [("nothing", 0)], [Region(0, 0, 0, 4096)]

        def leak(load):
            abort_and_wait(load)
            pythonapi.Py_IncRef(py_object(load.run))
    """
    (tmp_path / "fault.py").write_text(textwrap.dedent(program) + fault)
    done = sanitize("address", tmp_path / "fault.py")
    assert done.returncode != 0
    assert report in done.stderr
