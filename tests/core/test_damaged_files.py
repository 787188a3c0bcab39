"""A file that is no result, or a damaged one, is refused at once and in one line."""

import base64
import json
import re
import subprocess
import sys
import tracemalloc
import zlib

import pytest

import storbench as sb
from storbench.results.file import dumps


@pytest.fixture(scope="module")
def saved():
    return dumps(sb.run(sb.Block("nowhere", engine="null", duration=0.2, rate=1000)))


@pytest.mark.parametrize("command", ["show", "report -o page.html", "compare big"])
@pytest.mark.parametrize("size", [2**29, 100 * 2**30])
def test_a_test_file_is_not_read(tmp_path, cli, command, size):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(size)
    done = cli(*command.split(), "big", cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.startswith("storbench: big is")
    assert done.stderr.count("\n") == 1


def test_a_small_file_can_not_expand_to_a_large_one(saved, tmp_path):
    data = json.loads(saved)
    track = data["timeline"]["series"]["read"]
    bomb = base64.b64encode(zlib.compress(bytes(32 * 2**20))).decode()
    track |= {"histogram_keys": bomb, "histogram_counts": bomb}
    data["timeline"] |= {"edges": list(range(1001)), "series": dict.fromkeys("abcdefghij", track)}
    (path := tmp_path / "crafted.json").write_text(json.dumps(data))
    assert path.stat().st_size < 2**20
    tracemalloc.start()
    try:
        with pytest.raises(sb.Refused, match="histograms expand"):
            sb.load(path)
        assert tracemalloc.get_traced_memory()[1] < 128 * 2**20
    finally:
        tracemalloc.stop()


def fields(value, path=()):
    """The path of every field, with one item standing for each list."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            yield (*path, key)
            yield from fields(item, (*path, key))


@pytest.mark.parametrize("wrong", ["text", None, [1], {"a": 1}, -1], ids=str)
def test_any_field_of_the_wrong_type_is_refused_or_harmless(saved, tmp_path, wrong):
    refused = set()
    for *parents, name in fields(json.loads(saved)):
        holder = data = json.loads(saved)
        for key in parents:
            holder = holder[key]
        holder[name] = wrong
        (path := tmp_path / "damaged.json").write_text(json.dumps(data))
        try:
            result = sb.load(path)
        except sb.Refused:
            refused.add(name)
        else:
            assert str(result)
            assert result._repr_html_()
    assert "cpu_seconds" in refused or wrong in (None, -1)
    assert "timeline" in refused


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_that_an_editor_saved_again_opens(saved, tmp_path, encoding):
    text = json.dumps(json.loads(saved), indent=2).replace("\n", "\r\n")
    (path := tmp_path / "edited.json").write_text(text, encoding=encoding)
    assert sb.load(path).ops == json.loads(saved)["total"]["ops"]


def test_details_that_are_not_whole_are_refused(tmp_path):
    work = sb.Block("nowhere", engine="null", ops=5, op_log=tmp_path / "ops")
    data = json.loads(dumps(sb.run(work)))
    log = data["details"]["op_log"]
    steady = {"reached": True, "start": 0, "end": 1, "rounds": {}}
    damaged = [
        {name: {key: value for key, value in whole.items() if key != missing}}
        for name, whole in (("op_log", log), ("steady", steady))
        for missing in whole
    ]
    damaged += [{"op_log": log | wrong} for wrong in ({"started": ""}, {"series": []})]
    damaged += [{"stalls": [stall]} for stall in ({"seconds": 1}, {"time": "", "seconds": 1})]
    for details in damaged:
        (path := tmp_path / "damaged.json").write_text(json.dumps(data | {"details": details}))
        with pytest.raises(sb.Refused, match=r"damaged: (details\.|a stall)"):
            sb.load(path)


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ("cpu_seconds", "x", 'cpu_seconds is "x", not a number or null'),
        ("workload/queue_depth", 1.5, "workload.queue_depth is 1.5, not a whole number or null"),
        ("environment/cpus", [], "environment.cpus is [], not a whole number"),
        ("details/issued/read/ops", None, "details.issued.read.ops is null, not a whole number"),
        ("timeline/series/read.service/ops/0", True, "timeline.series.read.service.ops.0 is true"),
        ("timeline/series/read.service", {}, "timeline.series.read.service has no 'ops'"),
        ("threads/0/user", {}, "threads.0.user is {}, not a number"),
        ("status", "done", 'status is "done", and such a status is not known'),
        (
            "timeline/series/read/errors/0",
            -1,
            "timeline.series.*.errors.0 is wrong (Expected `int` >=",
        ),
    ],
)
def test_the_error_names_the_field(saved, tmp_path, place, value, cause):
    holder = data = json.loads(saved)
    *parents, name = (int(key) if key.isdigit() else key for key in place.split("/"))
    for key in parents:
        holder = holder[key]
    holder[name] = value
    (path := tmp_path / "damaged.json").write_text(json.dumps(data))
    with pytest.raises(sb.Refused, match=re.escape(f"is damaged: {cause}")):
        sb.load(path)


def test_a_tool_may_write_whole_numbers_with_a_point(saved, tmp_path):
    (path := tmp_path / "floats.json").write_text(json.dumps(json.loads(saved, parse_int=float)))
    assert sb.load(path).ops == json.loads(saved)["total"]["ops"]


def test_a_name_that_is_not_utf8_and_an_unknown_detail_are_kept(tmp_path):
    odd = {"caf\udce9": "\udcff"}
    result = sb.Result(workload={"path": "caf\udce9"}, details={"error_examples": odd, "new": odd})
    result.save(tmp_path / "r.json")
    loaded = sb.load(tmp_path / "r.json")
    assert (loaded.workload, loaded.details) == (result.workload, result.details)


def test_a_run_that_saves_nothing_does_not_import_msgspec(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "storbench", "block", "nowhere"]
    flags = ["--engine", "null", "--ops", "5"]
    done = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert "storbench.results.result" in done.stderr
    assert "msgspec" not in done.stderr
