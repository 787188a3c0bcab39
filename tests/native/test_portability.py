"""The C on aarch64, on every vector width, and against the oldest libraries."""

import os
import subprocess
import sys

import pytest

from beds import ROOT, find_program
from beds.host import run

pytestmark = pytest.mark.full


def payloads(directory, compiler, *emulator):
    flags = ["-std=c11", "-O2", "-D_GNU_SOURCE", "-static", f"-I{ROOT}/csrc"]
    run(compiler, *flags, ROOT / "tests/native/payload_widths.c", "-o", directory / compiler)
    return run(*emulator, directory / compiler).split()


def test_a_seed_gives_the_same_payload_on_every_cpu(tmp_path):
    here = payloads(tmp_path, "gcc")
    (arm,) = payloads(tmp_path, "aarch64-linux-gnu-gcc", "qemu-aarch64")
    assert set(here) == {arm}
    assert len(set(bytes.fromhex(arm))) > 200


@pytest.fixture(scope="module")
def arm64(user_env):
    """arm64(*arguments) runs Python there, and returns its output."""
    find_program("qemu-aarch64")
    script = ROOT / "scripts/arm64"
    run(script, "-c", "import storbench._engine", env=user_env)
    return lambda *arguments: run(script, *arguments)


def test_the_engines_run_on_aarch64_with_64k_pages(arm64, disk_dir, monkeypatch):
    monkeypatch.setenv("QEMU_PAGESIZE", "65536")
    ask = "import storbench as sb, storbench.local.preflight as p; "
    assert arm64("-c", ask + "print(p.buffer_bytes(sb.Block('.', queue_depth=2)))") == "131072"
    workout = [ROOT / "tests/native/workout.py", disk_dir, "sync", "null", "files"]
    assert arm64(*workout).startswith("aarch64")


def test_minio_takes_what_is_signed_on_aarch64(arm64, disk_dir, bucket):
    assert arm64(ROOT / "tests/native/workout.py", disk_dir, f"s3://{bucket}").startswith("aarch64")


def test_what_this_cpu_wrote_verifies_on_aarch64(arm64, disk_dir, cli):
    saved = disk_dir / "written.json"
    flags = ["--pattern=randwrite", "--size=1M", "--passes=2", "--verify", "--save", saved]
    assert cli("block", disk_dir / "data", *flags).returncode == 0
    check = "import sys, storbench as sb; print(sb.verify(sb.load(sys.argv[1])).ops)"
    assert arm64("-c", check, saved) == "256"


def test_the_s3_engine_runs_on_the_oldest_libcurl(user_env, tmp_path, disk_dir, bucket):
    prefix = run(ROOT / "scripts/conda-prefix", "libcurl=7.81.0", env=user_env)
    # Only curl's files: the directory has another OpenSSL's too.
    (tmp_path / "curl").symlink_to(f"{prefix}/include/curl")
    (tmp_path / "libcurl.so").symlink_to(f"{prefix}/lib/libcurl.so")
    flags = {"CFLAGS": f"-I{tmp_path}", "LDFLAGS": f"-L{tmp_path} -Wl,-rpath,{prefix}/lib"}
    flags |= {"STORBENCH_LIBRARIES": "system", "STORBENCH_WERROR": "1"}
    env = {**os.environ, **flags, "PYTHONPATH": f"{tmp_path}/package"}
    run(ROOT / "scripts/build", tmp_path / "package", env=env)
    ask = "from storbench import _engine; print(_engine.s3_versions()['libcurl'])"
    assert run(sys.executable, "-Pc", ask, env=env) == "7.81.0"
    workout = [ROOT / "tests/native/workout.py", disk_dir, f"s3://{bucket}"]
    assert f"{tmp_path}/package" in run(sys.executable, *workout, env=env)


@pytest.mark.parametrize(
    ("header", "text", "advice"),
    [
        ("libaio.h", "#include <absent.h>", "apt-get install libaio-dev"),
        ("curl/curl.h", "#define CURL_AT_LEAST_VERSION(...) 0", "at least libcurl 7.81,"),
        ("liburing.h", "", "at least liburing 2.1,"),
    ],
)
def test_a_missing_or_old_library_stops_the_build_with_advice(tmp_path, header, text, advice):
    (tmp_path / "curl").mkdir()
    (tmp_path / header).write_text(f"{text}\n")
    command = [ROOT / "scripts/build", tmp_path / "package"]
    env = {**os.environ, "CFLAGS": f"-I{tmp_path}", "STORBENCH_LIBRARIES": "system"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode
    assert advice in done.stderr.splitlines()[-1]
