"""Tests for the users' projects that the `suite` fixture writes."""

import json

PLAIN = "def test_plain(): pass"
GATE = "def test_gate(storage_benchmark, brief): storage_benchmark(brief)"
PASSES = "def test_passes(storage_benchmark, brief): storage_benchmark(brief).require('iops > 1')"
FAILS = "def test_fails(storage_benchmark, brief): storage_benchmark(brief).require('iops > 1G')"
# Every run does the same number of operations, so a gate on that has no noise.
EXACT = "@pytest.mark.storbench(metrics='ops')\n" + GATE


def stored(file):
    return json.loads(file.read_text())["tests"]
