"""What crosses into C: each bad length, index or divisor is refused before a thread starts."""

import subprocess
import sys
import tempfile
import time
import typing
from array import array

import pytest

import storbench as sb
from beds import ROOT
from storbench import _engine
from storbench.files.engine import Share
from storbench.local.regions import Region

HUGE = 2**64 - 2


def plan_of(work, monkeypatch):
    """The last plan that a real run hands to the engine."""
    plans, real = [], _engine.Run

    def keep(engine, plan):
        if not plan.get("untimed"):
            plans.append(plan)
        return real(engine, plan)

    with monkeypatch.context() as patch:
        patch.setattr(_engine, "Run", keep)
        sb.run(work)
    return plans[-1]


def region(**changes):
    return array("Q", Region(0, 0, 0, 2**20)._replace(**changes))


COMMON = [
    {"threads": 0},
    {"threads": HUGE},
    {"series": 0},
    {"op_series": 100},
    {"in_flight": 0},
    {"timeout": 0},
    {"rate": float("nan")},
    {"open_loop": True, "rate": 0.0},
    {"cpus": b"123"},
    {"cpus": array("Q", [HUGE])},
]
BLOCK = [
    {"series": 3},
    {"depth": 0},
    {"depth": 2**32 + 1},
    {"batch": 0},
    {"largest_batch": 0},
    {"largest_batch": 2**20},
    {"align": 0},
    {"burst": 0},
    {"smallest": 0},
    {"largest": 512},
    {"claims": 2},
    {"names": b""},
    {"op_limits": b""},
    {"file_order": 3},
    {"zeros_per_sector": 513},
    {"verify_backlog": 1},
    {"weights": array("Q", [2**32])},
    {"weights": array("Q", [1, 1, 1])},
    {"weights": array("Q", [0, 0, 0, 2**32])},
    {"weights": array("Q", [2**31, 0, 2**31])},
    {"trims_first": True},
    {"cap": 1.0},
    {"skew": 4},
    {"skew": 3, "skew_by": 2.0},
    {"is_device": b""},
    {"inodes": b""},
    {"open_files": 1},
    {"open_files": 1, "directories": array("Q", [1])},
    {"descriptors": array("i", [-1])},
    {"data_key": 1, "verify_unit": 0},
    {"verify_key": 1, "extents": b""},
    {"verify_key": 1, "extents": array("Q", [4096, 12288])},
    {"read_sizes": b""},
    {"read_sizes": array("Q", [4096, 1])},
    {"read_sizes": array("Q", [8192, 2**32])},
    {"zones": array("d", [0.5, 0, 1])},
    {"regions": region().tobytes()[:-8]},
    {"regions": region(thread=1)},
    {"regions": region(file=1)},
    {"regions": region(cursor=1)},
    {"regions": region(length=4095)},
    {"regions": region(start=HUGE)},
    {"regions": region(first_turn=256)},
    {"regions": region(turn_step=0)},
]
FILES = [
    {"series": 11},
    {"descriptors": array("i", [0, 0, -1])},
    {"descriptors": array("i", [-1, 0, -1, -1])},
    {"descriptors": array("i", [0, -1, -1, -1])},
    {"descriptors": array("i", [0, 0, 0, -1])},
    {"descriptors": array("i", [0, 0, 0, 0]), "weights": array("Q", [0, 0, 0, 0, 1, 0])},
    {"weights": array("Q", [1] * 5)},
    {"weights": array("Q", [0] * 6)},
    {"weights": array("Q", [2**63] * 6)},
    {"sizes": b""},
    {"sizes": bytes(9)},
    {"named": bytes(9)},
    {"named": array("Q", [0, 0, 0])},
    {"named": array("Q", [4, 0, 0] * 2), "fixed_directories": 0},
    {"shares": array("Q", Share() * 2)},
    {"shares": array("Q", Share(head=2, tail=1))},
    {"shares": array("Q", Share(tail=HUGE))},
    {"fixed_files": 0},
    {"fixed_files": HUGE},
    {"fixed_directories": 0},
    {"per_directory": 0},
    {"block_size": 0},
    {"block_size": 4097},
    {"block_size": 2**63},
]
S3 = [
    {"concurrency": 0},
    {"concurrency": 100},
    {"endpoint_count": 0},
    {"endpoint_count": 2},
    {"endpoint_series": 50},
    {"verbs": b""},
    {"verbs": array("Q", [0] * 25)},
    {"verbs": array("Q", [1, 99, 0, 0, 0] + [0] * 20)},
    {"objects": 0},
    {"sizes": b""},
    {"versions": array("I", [1])},
    {"files": True},
    {"listing": 3},
    {"tracked": True},
    {"names": b"a\0\0\0", "name_offsets": array("Q", [0, 4])},
    {"objects": 1, "names": b"a\0\0\0", "name_offsets": array("Q", [0, 5])},
    {"objects": 1, "names": b"a\0bc", "name_offsets": array("Q", [0, 4])},
    {  # a delete with no key is one of the bucket
        "objects": 1,
        "names": b"\0\0\0",
        "name_offsets": array("Q", [0, 3]),
        "verbs": array("Q", [0] * 20 + [1, 0, 0, 0, 0]),
    },
]


def assert_each_is_refused(engine, plan, changes):
    _engine.Run(engine, plan).stop(True)
    for change in COMMON + changes:
        with pytest.raises(ValueError, match=f"the {engine} engine requires"):
            _engine.Run(engine, plan | change)


def test_a_bad_block_plan_is_refused(monkeypatch):
    work = sb.Block("nothing", engine="null", size="1M", ops=10)
    assert_each_is_refused("block", plan_of(work, monkeypatch), BLOCK)


def test_a_bad_files_plan_is_refused(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        work = sb.Files(directory, op="create=1,stat=1,list=1", files=2, ops=2)
        assert_each_is_refused("files", plan_of(work, monkeypatch), FILES)


def test_a_bad_s3_plan_is_refused(faulty, monkeypatch):
    work = sb.S3(faulty.url, objects=2, object_size=10, ops=2, concurrency=2)
    assert_each_is_refused("s3", plan_of(work, monkeypatch), S3)


def test_only_an_external_transport_has_requests_to_take(monkeypatch):
    run = _engine.Run("block", plan_of(sb.Block("nothing", engine="null", ops=1), monkeypatch))
    with pytest.raises(ValueError, match="no external transport"):
        run.take_request()


def test_every_queue_refuses_an_operation_that_it_does_not_know(tmp_path):
    queues = [ROOT / f"csrc/block/{name}.c" for name in ("uring", "aio", "immediate")]
    sources = [ROOT / "tests/native/unknown_op.c", *queues]
    flags = ["-std=gnu11", "-D_GNU_SOURCE", f"-I{ROOT}/csrc", "-luring", "-laio"]
    subprocess.run(["cc", *sources, *flags, "-o", tmp_path / "unknown_op"], check=True)
    said = subprocess.run([tmp_path / "unknown_op"], capture_output=True, text=True).stdout
    assert said.splitlines() == [
        f"{name} took 0: EINVAL" for name in ("io_uring", "libaio", "sync")
    ]


def test_only_the_binding_needs_an_interpreter():
    sources = [path for path in ROOT.glob("csrc/**/*.[ch]") if path.parent.name != "python"]
    includes = ("<Python.h>", '"python/')
    assert sources
    assert not [path for path in sources if any(name in path.read_text() for name in includes)]


@pytest.mark.full
def test_the_type_stub_matches_the_module():
    command = [sys.executable, "-m", "mypy.stubtest", "storbench._engine"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_stubs_snapshot_has_the_modules_keys_and_widths(monkeypatch):
    run = _engine.Run("block", plan_of(sb.Block("nothing", engine="null", ops=9), monkeypatch))
    assert run.ready(30)
    run.release(time.monotonic_ns())
    assert run.wait(30)
    stub = (ROOT / "storbench/_engine.pyi").read_text().partition("@final")[0]
    types = {}
    exec(stub.replace(", type_check_only", "").replace("@type_check_only", ""), types)
    assert conforms(run.snapshot(), types["Snapshot"])


def conforms(value, kind):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        fields = kind.__annotations__
        return value.keys() == fields.keys() and all(conforms(value[n], fields[n]) for n in fields)
    if origin is list or ... in parts:
        return all(conforms(item, parts[0]) for item in value)
    if origin is tuple:
        return len(value) == len(parts) and all(map(conforms, value, parts))
    return isinstance(value, kind)


def test_a_tiny_share_of_a_mix_is_not_refused():
    mix = {"pattern": "randrw", "read_percent": 1e-9, "write_block_size": "8k"}
    assert sb.run(sb.Block("nothing", engine="null", size="1M", ops=10, **mix)).ops == 10
