"""What a command loads before its load starts, and what reading a log takes."""

import json
import subprocess
import sys
import tracemalloc
from datetime import datetime

import pandas
import pytest

import storbench as sb

# Runs the command, and prints when each module began to load.
WATCHED = """
import atexit, json, sys, time
loaded = {}

class Watcher:
    def find_spec(name, *_):
        loaded.setdefault(name, time.time())

sys.meta_path.insert(0, Watcher)
atexit.register(lambda: print(json.dumps(loaded), file=sys.stderr))
from storbench.cli import main
main()
"""


def loaded_by(*args):
    """The modules that loaded before the run began to measure, and all that did."""
    command = [sys.executable, "-P", "-c", WATCHED, *map(str, args), "--save=-"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    started = datetime.fromisoformat(json.loads(done.stdout)["started"]).timestamp()
    loaded = json.loads(done.stderr.splitlines()[-1])
    return {name for name, when in loaded.items() if when < started}, loaded.keys()


NULL = ("block", "nowhere", "--engine=null")


def test_a_load_of_a_few_operations_starts_before_numpy_loads():
    before, ever = loaded_by(*NULL, "--ops=1")
    assert "numpy" in ever - before
    assert not before & {"rich", "botocore", "msgspec"}


@pytest.mark.parametrize("end", ["--duration=0.5", "--ops=1M", "--duration=0.5 --passes=1000"])
def test_numpy_does_not_load_while_a_rate_is_timed(end):
    before, _ = loaded_by(*NULL, *end.split(), "--warmup=0")
    assert "numpy.linalg" in before  # one of its last parts


def test_numpy_does_not_take_the_gil_from_boto3(minio, bucket, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    put = ("--op=put", "--object-size=1", "--ops=1", "--client=boto3")
    before, _ = loaded_by("s3", f"s3://{bucket}", *put)
    assert "numpy.linalg" in before


@pytest.mark.parametrize("keys_in", ["variables", "a file"])
def test_static_keys_need_no_session_of_botocore(minio, bucket, tmp_path, monkeypatch, keys_in):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    if keys_in == "a file":
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
        lines = [f"{name.lower()} = {minio.env[name]}" for name in names]
        (tmp_path / "keys").write_text("\n".join(["[default]", *lines]))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
        for name in names:
            monkeypatch.delenv(name)
    _, ever = loaded_by("s3", f"s3://{bucket}", "--op=put", "--object-size=1", "--ops=1")
    assert not ever & {"botocore.session", "boto3", "urllib3"}


@pytest.mark.parametrize("jobs", [1, 2])
def test_reading_a_log_takes_little_more_memory_than_its_size(tmp_path, jobs):
    log = tmp_path / "log"
    job = sb.Block("nowhere", engine="null", ops=500_000 // jobs, op_log=log)
    result = sb.run({str(number): job for number in range(jobs)})
    pandas.DataFrame({"text": ["loads what pandas needs"]})
    tracemalloc.start()
    try:
        operations = result.operations()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(operations) == 500_000
    assert peak < 1.8 * log.stat().st_size
