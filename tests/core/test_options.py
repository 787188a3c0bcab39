import dataclasses
import json
import pickle
import subprocess
import sys

import pytest

import storbench as sb


def test_a_workload_is_frozen_and_holds_parsed_values():
    disk = sb.Block("f", block_size="4k", duration="2m", accept="cached,merged", cpus="0-2,5")
    assert (disk.block_size, disk.duration) == (4096, 120)
    assert (disk.accept, disk.cpus) == (("cached", "merged"), (0, 1, 2, 5))
    with pytest.raises(dataclasses.FrozenInstanceError):
        disk.threads = 2


def test_a_workload_survives_pickle_json_and_its_repr():
    disk = sb.Block(["a", "b"], pattern="write", block_size="4k=70,64k=30", data=b"\xde\xad")
    options = json.loads(json.dumps(disk.describe()))
    assert options.pop("kind") == "block"
    assert sb.Block(**options) == disk
    assert pickle.loads(pickle.dumps(disk)) == disk
    assert eval(repr(disk), {"Block": sb.Block}) == disk


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queue_dept": 4}, "did you mean queue_depth"),
        ({"pattern": "randred"}, "did you mean randread"),
        ({"threads": 0}, "threads: 0 is out of range"),
        ({"destroy_data": "false"}, "not True or False"),
        ({"accept": "cache"}, "did you mean cached"),
        ({"rate": 10, "max_rate": 10}, "only one"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(sb.Refused, match=message):
        sb.Block("f", **options)
    with pytest.raises(sb.Refused, match=message):
        sb.Block("f").replace(**options)


@pytest.mark.parametrize(
    ("options", "until_stopped", "duration", "warmup"),
    [
        ({}, False, 10, 1),
        ({"duration": 2}, False, 2, 0.2),
        ({"duration": 120, "warmup": 0}, False, 120, 0),
        ({"passes": 1}, False, None, 0),
        ({"passes": 1, "duration": 5}, False, 5, 0),
        ({}, True, None, 0),
    ],
)
def test_default_timing(options, until_stopped, duration, warmup):
    timed = sb.Block("f", **options).with_timing(until_stopped)
    assert (timed.duration, timed.warmup) == (duration, warmup)


def test_every_public_name_loads():
    assert all(callable(getattr(sb, name)) for name in sb.__all__)


@pytest.mark.parametrize("command", [[], ["block"], ["s3"]])
def test_help_loads_nothing_heavy(command):
    run = [sys.executable, "-X", "importtime", "-m", "storbench", *command, "--help"]
    done = subprocess.run(run, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "rich", "boto3", "botocore"}
