"""Every command works under any user id, with no home and a read-only root."""

import json
import os
import sys

import pytest
import yaml

from beds import ROOT, MiB, io_cap, loop_device
from beds.access import mc_host, remains
from beds.container import container

QUICK = "--duration 0.2s"
TEST = """
import storbench as sb

def test_volume(storage_benchmark, storage_dir):
    storage_benchmark(sb.Block(storage_dir, size="4M", duration=0.2)).require("iops > 1")

def test_store(storage_benchmark, storbench_minio):
    storage_benchmark(sb.S3(storbench_minio.url, objects=4, object_size="4k", duration=0.2))
"""
HOMES = {"missing": "/home/none", "read-only": "/", "unreadable": "/private"}
ON_A_VOLUME = [
    f"storbench block /data --size 4M {QUICK} --save /out/r.json --op-log /out/ops",
    "storbench show /out/r.json",
    "storbench compare /out/r.json /out/r.json || test $? -lt 2",
    "storbench report /out/r.json -o /out/r.html",
    f"storbench sweep block /data --size 4M {QUICK} --queue-depth 1,2",
    f"storbench files /data --files 20 {QUICK}",
    f"storbench files /data/tree --existing {QUICK}",
    "storbench fio --name=a --directory=/data --size=1m --direct=1 --write_lat_log=/out/a",
    "storbench diskspd -c4M -d1 -W0 -Sh /data/diskspd.dat",
    "storbench inspect /data",
    "storbench durability /data --size 1M >/out/witness & "
    "timeout 30 sh -c 'until test $(wc -l </out/witness) -gt 5; do sleep 0.2; done'",
    "storbench durability /data --check /out/witness",
    "storbench record /data --duration 1s -o /out/app.toml 2>&1 | grep -q 'idle\\|Wrote'",
    f"storbench find-limit block /data --size 4M {QUICK} --max-rate 200 --limit 'p99 < 10s'",
    "storbench qualify /data --suite checkpoint --size 4M",
    "storbench clean",
]
ON_A_STORE = [
    f"storbench s3 s3://$BUCKET --op put --object-size 4k {QUICK}",
    "storbench validate s3://$BUCKET",
    "storbench validate $AWS_ENDPOINT_URL",
    "storbench qualify s3://$BUCKET --suite checkpoint --size 4M",
    "storbench mc cp /data/tree/file local/$BUCKET/file",
    "storbench mc cp local/$BUCKET/file /out/file",
    "storbench warp get --host=${AWS_ENDPOINT_URL#*//} --access-key=$AWS_ACCESS_KEY_ID "
    "--secret-key=$AWS_SECRET_ACCESS_KEY --bucket=$BUCKET --objects=4 --obj.size=4k --duration=1s",
    "storbench clean s3://$BUCKET",
]


@pytest.fixture
def pod(bed, tmp_path):
    """pod(COMMAND...) runs a command that has a volume at /data and a directory at /out."""
    data = bed(bed(loop_device(128 * MiB, fill=False)).mounted())
    (data / "tree").mkdir()
    (data / "tree/file").write_bytes(os.urandom(20 * MiB))
    made = bed(container())

    def run(*command, **options):
        return made.run(*command, volumes={"/data": data, "/out": tmp_path}, **options)

    return run


@pytest.fixture
def store(minio, bucket):
    return {**minio.env, "BUCKET": bucket, "MC_HOST_local": mc_host(minio)}


def failures(pod, lines, env):
    done = ((line, pod("sh", "-c", line, env=env)) for line in lines)
    failed = ((line, run) for line, run in done if run.returncode or "atplotlib" in run.stderr)
    return "".join(f"{line}\n{run.stderr}\n" for line, run in failed)


def test_a_store_is_loaded_with_no_journal_and_nothing_is_left(pod, store, minio, bucket, tmp_path):
    """With no home, `~` would be a directory of that name, wherever the command is run."""
    done = pod("sh", "-c", ON_A_STORE[0], env=store, directory="/out")

    assert done.returncode == 0, done.stderr
    assert (remains(minio, bucket), os.listdir(tmp_path)) == ([], [])


def test_with_nowhere_for_temporary_files_a_page_is_refused_before_the_run(pod):
    done = pod("storbench", "block", "/data", "--report", "/out/page.html", shm=False)

    assert done.returncode == 2
    assert "set TMPDIR" in done.stderr


def test_the_demo_is_refused_in_a_read_only_directory(pod):
    done = pod("storbench", "demo")

    assert done.returncode == 2
    assert "choose a writable directory" in done.stderr


@pytest.mark.full
def test_every_command_works_with_no_home(pod, store, minio, bucket):
    assert failures(pod, [*ON_A_VOLUME, *ON_A_STORE], store) == ""
    assert remains(minio, bucket) == ["file"]


@pytest.mark.full
@pytest.mark.parametrize("home", HOMES.values(), ids=HOMES)
def test_what_would_use_a_home_works(pod, store, home):
    page = f"{ON_A_STORE[0]} --report /out/store.html"
    lines = [page, "storbench mc cp /out/store.html local/$BUCKET/", "storbench clean"]
    assert failures(pod, lines, store | {"HOME": home}) == ""


@pytest.mark.full
def test_a_store_is_qualified(pod, store):
    line = f"storbench qualify s3://$BUCKET --size 1M {QUICK} --report /out/store.html"
    assert failures(pod, [line], store) == ""


@pytest.mark.full
def test_the_lease_cleans_up_after_a_pod_that_was_killed(pod, store, minio, bucket):
    load = "storbench s3 s3://$BUCKET --op put --object-size 4k --rate 20 --duration 1m"
    # The rest of a container is killed when its first process ends.
    wait = "timeout 30 sh -c 'until test -s /out/live; do sleep 0.2; done'"
    pod("sh", "-c", f"{load} --live /out/live & {wait}", env=store)
    assert remains(minio, bucket)

    assert "storbench clean s3://" in pod("storbench", "clean").stderr
    done = pod("storbench", "clean", f"s3://{bucket}", "--older-than", "0s", env=store)

    assert (done.returncode, remains(minio, bucket)) == (0, [])


@pytest.mark.full
def test_the_plugin_works_in_a_read_only_project(pod, tmp_path):
    """pytest's own capture needs a temporary directory, and its cache a writable project."""
    (project := tmp_path / "project").mkdir()
    (project / "test_it.py").write_text(TEST)
    command = [sys.executable, "-m", "pytest", "--capture=sys", "-p", "no:cacheprovider"]

    outputs = ["--storbench-json=/out/r.json"]
    done = pod(*command, "--storbench-dir=/data", *outputs, directory="/out/project")
    assert "2 passed" in done.stdout, done.stdout + done.stderr
    assert json.loads((tmp_path / "r.json").read_text())

    done = pod(*command, "-k", "volume", directory="/out/project")
    assert "give --storbench-dir" in done.stdout


@pytest.mark.full
@pytest.mark.alone
def test_the_example_job_qualifies_its_claim(bed):
    """Its own arguments and user, on a volume a little faster than its promise, but briefly."""
    claim, job = yaml.safe_load_all((ROOT / "examples/qualify-job.yaml").read_text())
    spec = job["spec"]["template"]["spec"]
    (only,), (volume,) = spec["containers"], spec["volumes"]
    (mount,) = only["volumeMounts"]
    assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    assert volume["name"] == mount["name"]
    entry = (ROOT / "examples/Containerfile").read_text().rpartition("ENTRYPOINT")[2]
    device = bed(loop_device(256 * MiB, fill=False))
    data = bed(device.mounted())
    rates = {"read_bytes": 150e6, "write_bytes": 150e6, "read_iops": 3600, "write_iops": 3600}

    with bed(io_cap(device, **rates)).inside():
        done = bed(container()).run(
            *(*json.loads(entry), *only["args"], "--duration", "3s"),
            volumes={mount["mountPath"]: data},
            user=spec["securityContext"]["runAsUser"],
            env={"HOME": "/"},  # as container runtimes set it
        )

    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(os.listdir(data)) == ["lost+found", "report.html"]
    assert "svg" in (data / "report.html").read_text()
