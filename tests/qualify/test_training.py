"""The training suites and checkpoint: in a directory, in a bucket and on a cluster."""

import math
import re
import threading
import time
from contextlib import contextmanager

import pytest

import storbench as sb
from beds import MiB, io_cap, loop_device, memory_file_system
from beds.cluster import dask_cluster
from beds.fuse import bindfs
from storbench.qualification.run import Qualification
from storbench.views.capacity import capacity_sentence

NOISE = "client-stalled"
# From MLPerf Storage 2.0: a sample's bytes, the batch, an H100's step in seconds, and the mark.
MODELS = {
    "training-resnet50": (114_660, 400, 0.224, 0.9),
    "training-unet3d": (146_600_628, 7, 0.323, 0.9),
    "training-cosmoflow": (2_828_486, 1, 0.0035, 0.7),
}
SMALL = """
kind = "objects"
unit = "cards"
whole_units = true
model = "Tiny"
[jobs.samples]
object_size = "{size}"
unit_rate = {rate}
concurrency = 2
prefetch = "100ms"
mark = "90%"
"""


def appetite(suite):
    """The bytes per second of an H100 that is always busy."""
    sample, batch, step, _ = MODELS[suite]
    return sample * batch / step


def answer(result):
    return " ".join(str(result).split())


def small_suite(directory, size="1M", rate=10):
    (path := directory / "small.toml").write_text(SMALL.format(size=size, rate=rate))
    return path


def keys(minio, bucket):
    client = minio.client()
    uploads = client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])
    return [*client.list_objects_v2(Bucket=bucket).get("Contents", []), *uploads]


@pytest.fixture
def volume(bed):
    device = bed(loop_device(2**30, fill=False))
    return device, bed(device.mounted())


@pytest.mark.parametrize("suite", MODELS)
def test_a_directory_and_a_bucket_get_the_published_load(tmp_path, suite):
    sample, _, _, mark = MODELS[suite]
    for target in (tmp_path, "s3://bucket"):
        qualification = Qualification(target, suite, load=2, size="1G")
        (job,) = qualification.plan.jobs.values()
        (size,) = job.sizes
        assert size % sample == 0
        assert size * job.max_rate == pytest.approx(2 * appetite(suite), rel=1e-4)
        assert qualification._rules["samples"].mark == mark
        assert job.prefetch < 0.5
        assert getattr(job, "direct", True)


def test_the_readers_grow_with_the_load_up_to_a_bound(tmp_path):
    def readers(suite, load):
        return Qualification(tmp_path, suite, load=load, size="1G").plan.jobs["samples"].threads

    assert [readers("training-resnet50", load) for load in (1, 8, 10_000)] == [8, 64, 256]
    assert [readers("training-unet3d", load) for load in (1, 2, 10_000)] == [4, 8, 29]


def test_the_default_size_leaves_room_for_every_suite(volume):
    jobs = Qualification(
        volume[1], ["training-cosmoflow", "training-resnet50", "checkpoint"]
    )._jobs_by_name
    sizes = [job.files * job.sizes[0] for name, job in jobs.items() if name != "checkpoint-read"]
    assert 400 * MiB < sum(sizes) < 512 * MiB


@pytest.mark.parametrize(
    ("suite", "options", "message"),
    [
        ("training-unet3d", {"size": "100M"}, "100 MiB is too small.* need 140 MiB"),
        ("checkpoint", {"size": "4k"}, "too small"),
        ("checkpoint", {"size": "300T"}, "free; give a smaller `size`"),
        ("training-resnet50", {"load": 1.5}, "not a whole number"),
        ("checkpoint", {"require": "checkpoint-write.create.seconds < 1s"}, "only a whole job"),
        ("volume", {"cluster": "tcp://127.0.0.1:1"}, "measures one client"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(disk_dir, suite, options, message):
    with pytest.raises(sb.Refused, match=message):
        sb.qualify(disk_dir, suite, **options)
    assert not any(disk_dir.iterdir())


def test_a_load_that_would_run_out_of_files_is_refused(tmp_path):
    suite = small_suite(tmp_path)
    suite.write_text(f'{suite.read_text()}op = "put"')
    with pytest.raises(sb.Refused, match="can't hold a load"):
        Qualification(tmp_path, suite, size="4M")
    assert Qualification("s3://bucket", suite, size="4M").finds_capacity
    suite.write_text('kind = "files"\nunit = "jobs"\n[jobs.make]\nop = "create"\nunit_rate = 1')
    with pytest.raises(sb.Refused, match="can't hold a load"):
        Qualification(tmp_path, suite)
    assert Qualification(tmp_path, suite, duration=1).finds_capacity


def test_a_device_is_refused(loop):
    with pytest.raises(sb.Refused, match="needs a directory or an s3:// URL"):
        sb.qualify(loop.path, "checkpoint", destroy_data=True)


def test_a_checkpoint_is_written_once_synced_and_read_from_the_device(volume, tmp_path):
    device, directory = volume
    before = device.counters()
    limits = ["checkpoint-write.seconds <= 10min", "checkpoint-read.seconds <= 1us"]
    result = sb.qualify(directory, "checkpoint", size="32M", require=limits, accept=NOISE)
    moved = device.counters() - before
    assert 32 * MiB <= moved.write_bytes < 40 * MiB
    assert 32 * MiB <= moved.read_bytes < 40 * MiB
    write = result.jobs["checkpoint-write"]
    assert (write.ops, write.options.threads, write.options.fsync) == (8, 8, True)
    assert moved.flushes
    assert [check.holds for check in result.limits] == [True, False]
    scaled = r"A 105 GB checkpoint would take (\S+) (s|min|h) to write and .* scaled up from 32 MiB"
    amount, unit = re.search(scaled, answer(result)).groups()
    seconds = float(amount) * {"s": 1, "min": 60, "h": 3600}[unit]
    assert seconds == pytest.approx(write.seconds * 105e9 / (32 * MiB), rel=0.05)
    assert "Limits on seconds apply to the 32 MiB" in answer(result)
    assert "was held for" not in answer(result)
    is_brief = min(job.seconds for job in result.jobs.values()) < 1
    assert ("a burst or a cache" in answer(result)) == is_brief
    result.save(tmp_path / "saved.json")
    assert str(sb.load(tmp_path / "saved.json")) == str(result)
    assert [path.name for path in directory.iterdir()] == ["lost+found"]


def test_a_checkpoint_keeps_its_names_beside_other_suites(tmp_path):
    plan = Qualification(
        tmp_path, ["etcd", "checkpoint"], require="checkpoint-read.seconds < 1s"
    ).plan
    assert {"checkpoint-write", "checkpoint-read"} < plan.jobs.keys()


def test_memory_gives_no_times_and_no_capacity(bed, tmp_path):
    suites = [small_suite(tmp_path), "checkpoint"]
    result = sb.qualify(bed(memory_file_system("tmpfs")), suites, load=1, size="8M", duration=0.3)
    assert (result.verdict, result.capacity["small"]["carries"]) == ("invalid", None)
    assert all(job.find("cached") for job in result.jobs.values())
    assert "would take" not in answer(result)


@pytest.mark.full
@pytest.mark.alone
def test_a_mount_that_ignores_direct_io_gives_no_times_and_no_capacity(volume, bed):
    suites, directory = ["training-resnet50", "checkpoint"], bed(bindfs(volume[1]))
    result = sb.qualify(directory, suites, load=1, size="64M", duration=0.3, accept=NOISE)
    assert (result.verdict, result.capacity[suites[0]]["carries"]) == ("invalid", None)
    assert result.jobs["checkpoint-read"].find("cached")
    assert "would take" not in answer(result)


@pytest.mark.parametrize(
    "suite",
    ["training-cosmoflow", *(pytest.param(s, marks=pytest.mark.full) for s in list(MODELS)[:2])],
)
def test_each_model_runs_in_a_directory_and_leaves_nothing(volume, bed, tmp_path, suite):
    device, directory = volume
    with bed(io_cap(device, read_bytes=300e6 if "unet" in suite else 50e6)).inside():
        size = "140M" if "unet" in suite else "12M"
        result = sb.qualify(directory, suite, size=size, duration=0.3, accept=NOISE)
    assert result.valid
    assert device.counters().read_bytes >= result.bytes > 0
    assert "latency sets the limit" not in answer(result)
    assert re.search("[Aa]n estimate.* not an MLPerf result", " ".join(str(result).split()))
    result.save(tmp_path / "saved.json")
    assert str(sb.load(tmp_path / "saved.json")) == str(result)
    assert [path.name for path in directory.iterdir()] == ["lost+found"]


@pytest.mark.parametrize(
    ("unit", "one"),
    [("H100s", "H100"), ("jobs per day", "job per day"), ("IOPS", "IOPS"), ("queries", "queries")],
)
def test_one_unit_is_named_in_the_singular_if_its_plural_is_regular(unit, one):
    capacity = {"unit": unit, "asked": None, "carries": 1, "at_least": True, "gives_way": ""}
    result = sb.Result(workload={}, capacity={"small": capacity})
    assert capacity_sentence(result, "small") == f"carries at least 1 {one}."


@pytest.mark.alone
def test_a_checkpoint_is_not_read_from_a_cache_that_ignores_direct_io(volume, bed):
    result = sb.qualify(bed(bindfs(volume[1])), "checkpoint", size="64M", accept=NOISE)
    assert result.jobs["checkpoint-read"].find("cached")
    assert "would take" not in answer(result)


def test_a_checkpoint_in_a_bucket_is_read_where_it_was_put(minio, bucket):
    result = sb.qualify(f"s3://{bucket}/runs/", "checkpoint", size="8M", accept=NOISE)
    write, read = result.jobs.values()
    assert write.bytes == read.bytes == 8 * MiB
    assert write.details["prefixes"]["written"] == read.details["prefixes"]["read"]
    assert str(result).startswith("A 105 GB checkpoint would take")
    assert not keys(minio, bucket)


def test_a_checkpoint_that_fails_part_way_leaves_no_upload(faulty):
    faulty.inject("part", lambda exchange: exchange.error(403, "AccessDenied"), turns={4})
    with pytest.raises(sb.RunFailed) as failure:
        sb.qualify("s3://faulty", "checkpoint", size="136M")
    assert "would take" not in answer(failure.value.result)
    assert (faulty.objects, faulty.uploads) == ({}, {})


@pytest.mark.alone
def test_storage_too_slow_for_one_says_how_busy_it_would_be(volume, bed, tmp_path):
    device, directory = volume
    with bed(io_cap(device, read_bytes=20 * MiB)).inside():
        suite = small_suite(tmp_path, "256k", 160)
        result = sb.qualify(directory, suite, load=1, size="8M", duration=1, accept=NOISE)
    assert (result.verdict, result.capacity["small"]["carries"]) == ("fail", 0)
    busy = re.search(r"at Tiny's 90% mark.* One would be busy (\d+)% of the time", answer(result))
    assert 35 <= int(busy[1]) <= 60


@contextmanager
def pausing(store, seconds, period):
    """Its gets hang for the last `seconds` of each period."""
    began, over = time.monotonic(), threading.Event()

    def serve(exchange):
        left = period - (time.monotonic() - began) % period
        over.wait(left if left < seconds else 0)
        exchange.serve()

    store.inject("get", serve)
    yield
    over.set()


@pytest.mark.full
@pytest.mark.alone
def test_storage_that_pauses_and_then_races_does_not_make_up_for_it(faulty, tmp_path):
    with pausing(faulty, 2, 5):
        suite = small_suite(tmp_path, "1k", 100)
        result = sb.qualify("s3://faulty", suite, load=2, size="16k", duration=5, accept=NOISE)
    assert result.iops / 200 == pytest.approx(0.62, abs=0.04)
    assert (result.verdict, result.capacity["small"]["carries"]) == ("fail", 0)
    assert "pauses outlast the prefetch" in answer(result)


def check_against_cap(result, suite, cap):
    """Where the client ran out of CPU first, the answer must say so, and must not be too high."""
    capacity, implied = result.capacity[suite], cap / appetite(suite)
    busy = re.search(r"One would be busy (\d+)%", answer(result))
    print(f"{suite} at {cap / 1e6:,.0f} MB/s: {capacity}, {busy and busy[0]}")
    expected = math.floor(implied / MODELS[suite][-1])
    if capacity["at_least"] or capacity["carries"] is None:
        assert "client" in capacity["gives_way"]
        assert (capacity["carries"] or 0) <= expected
    elif not expected:
        assert capacity["carries"] == 0
        assert int(busy[1]) == pytest.approx(100 * implied, abs=5)
    else:
        assert capacity["carries"] == expected


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize("suite", MODELS)
@pytest.mark.parametrize("cap", [450e6, 1000e6, 1950e6])
def test_it_feeds_as_many_as_the_cap_implies(volume, bed, suite, cap):
    device, directory = volume
    with bed(io_cap(device, read_bytes=cap)).inside():
        result = sb.qualify(directory, suite, duration=10, accept=NOISE)
    check_against_cap(result, suite, cap)


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize("suite", MODELS)
def test_each_model_runs_on_a_store(minio, bucket, suite):
    result = sb.qualify(f"s3://{bucket}", suite, load=1, size="150M", duration=2, accept=NOISE)
    job = result.jobs["samples"]
    assert job.ops
    assert job.bytes % MODELS[suite][0] == 0
    assert job.throughput < 1.3 * appetite(suite)
    assert result.capacity[suite]["asked"] == 1
    assert not keys(minio, bucket)


@pytest.mark.full
@pytest.mark.alone
def test_a_cluster_shares_the_load(volume, bed, cli, minio, bucket, tmp_path):
    device, directory = volume
    cap, cluster = bed(io_cap(device, read_bytes=650e6)), bed(dask_cluster())
    for name in "ab":
        cluster.add_worker(name, prefix=cap.command(), env=minio.env)
    cluster.wait()
    flags = ["--suite=training-resnet50", "--suite=checkpoint", "--load=2", "--size=160M"]
    flags += ["--duration=4", f"--accept={NOISE}", f"--cluster={cluster.address}"]
    done = cli("qualify", directory, *flags, "--save", tmp_path / "saved.json")
    assert done.returncode == 0, done.stdout + done.stderr
    result = sb.load(tmp_path / "saved.json")
    hosts = result.jobs["training-resnet50-samples"].hosts.values()
    one = pytest.approx(appetite("training-resnet50"), rel=0.1)
    assert [host.throughput for host in hosts] == [one, one]
    check_against_cap(result, "training-resnet50", 650e6)
    assert "scaled up from 320 MiB" in answer(result)
    assert [path.name for path in directory.iterdir()] == ["lost+found"]

    suites = [small_suite(tmp_path, "16M", 20), "checkpoint"]
    options = {"load": 2, "size": "136M", "duration": 2, "accept": NOISE}
    result = sb.qualify(f"s3://{bucket}", suites, cluster=cluster.client, **options)
    assert result.jobs["checkpoint-read"].bytes == 2 * 136 * MiB
    assert all(list(job.hosts) == ["a", "b"] for job in result.jobs.values())
    assert not keys(minio, bucket)


@pytest.mark.full
@pytest.mark.alone
def test_one_slow_host_fails_a_cluster_whose_sum_would_pass(volume, bed, tmp_path):
    device, directory = volume
    cap, cluster = bed(io_cap(device, read_bytes=8 * MiB)), bed(dask_cluster())
    cluster.add_worker("slow", prefix=cap.command())
    cluster.add_worker("fast")
    cluster.wait()
    suite = small_suite(tmp_path, "256k", 80)
    suite.write_text(suite.read_text().replace("90%", "55%"))
    options = {"load": 2, "size": "4M", "duration": 1, "accept": NOISE}
    result = sb.qualify(directory, suite, cluster=cluster.client, **options)
    assert (result.verdict, result.capacity["small"]["carries"]) == ("fail", 1)
    assert result.limits[0].breach == "host slow is below the mark"
