"""Each way to install, in a clean environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from beds import ROOT
from beds.host import need_root, run

pytestmark = pytest.mark.full

BUNDLES = {
    "debian": "ssl/certs/ca-certificates.crt",
    "fedora": "pki/tls/certs/ca-bundle.crt",
    "suse": "ssl/ca-bundle.pem",
}


@pytest.fixture(scope="module")
def dist(tmp_path_factory, user_env):
    directory = tmp_path_factory.mktemp("dist")
    run(ROOT / "scripts/wheel", directory, env=user_env)
    (sdist,), (wheel,) = directory.glob("*.tar.gz"), directory.glob("*.whl")
    return {"sdist": sdist, "wheel": wheel, "git": f"git+file://{ROOT}"}


@pytest.fixture(scope="module")
def installed(dist, tmp_path_factory, user_env):
    """installed("wheel", "3.13") is the bin directory of an environment that has only that."""
    made = {}

    def install(kind, version=None):
        if (kind, version) not in made:
            python = sys.executable
            if version:
                prefix = run(ROOT / "scripts/conda-prefix", f"python={version}", env=user_env)
                python = f"{prefix}/bin/python"
            home = tmp_path_factory.mktemp(kind)
            run(python, "-m", "venv", home)
            run(home / "bin/pip", "install", "--no-compile", dist[kind], env=user_env, cwd=home)
            made[kind, version] = home / "bin"
        return made[kind, version]

    yield install
    for programs in made.values():
        shutil.rmtree(programs.parent)


@pytest.mark.parametrize(
    ("kind", "version"),
    [("sdist", None), ("git", None), ("wheel", "3.11"), ("wheel", "3.12"), ("wheel", "3.13")],
)
def test_an_install_runs_both_engines(installed, kind, version, disk_dir, bucket):
    programs = installed(kind, version)
    home, url = programs.parent, f"s3://{bucket}"
    workout = shutil.copy(ROOT / "tests/native/workout.py", home)
    loaded = run(programs / "python", workout, disk_dir, "io_uring", "libaio", url, cwd=home)
    assert f"{home}/lib/python{version or ''}" in loaded
    brief = ["--ops=50", "--require", "ops >= 50"]
    run(programs / "storbench", "block", disk_dir, "--size=1M", *brief, cwd=home)
    run(programs / "storbench", "s3", url, "--objects=4", *brief, cwd=home)


def test_the_sdist_has_all_the_c_and_nothing_built(dist):
    with tarfile.open(dist["sdist"]) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {str(path.relative_to(ROOT)) for path in ROOT.glob("csrc/**/*.[ch]")} <= names
    assert not [name for name in names if name.endswith((".so", ".o", ".pyc"))]


def test_the_wheel_is_abi3_and_has_the_whole_package(dist):
    assert "-cp311-abi3-manylinux_" in dist["wheel"].name
    files = (path for path in ROOT.glob("storbench/**/*") if path.is_file())
    wanted = {str(path.relative_to(ROOT)) for path in files if path.suffix != ".pyc"}
    assert wanted - set(zipfile.ZipFile(dist["wheel"]).namelist()) == set()


def test_the_wheel_asks_the_system_for_none_of_its_libraries(installed):
    (module,) = installed("wheel", "3.11").parent.glob("lib/python3.11/*/storbench/_engine*.so")
    found = [line for line in run("ldd", module).splitlines() if "storbench.libs/" in line]
    for library in ("liburing", "libaio", "libcurl", "libcrypto"):
        assert any(line.strip().startswith(library) for line in found)


def on_a_system_that_trusts(bundle, place, directory, command, env):
    """Runs a command in a mount namespace of its own, whose /etc has certificates only there."""
    need_root("a mount namespace")
    etc = directory / "etc"
    (etc / place).parent.mkdir(parents=True)
    shutil.copy(bundle, etc / place)
    for name in ("passwd", "hosts", "ld.so.cache"):
        shutil.copy(f"/etc/{name}", etc)
    inside = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]
    return subprocess.run([*inside, *command], env=env, capture_output=True, text=True)


@pytest.mark.parametrize("system", [*BUNDLES, "stranger"])
def test_https_from_the_wheel_trusts_the_systems_certificates(
    installed, minio_tls, tmp_path, system
):
    env = {**os.environ, **minio_tls.env}
    env = {
        k: v for k, v in env.items() if not k.endswith(("_CA_BUNDLE", "_CERT_FILE", "_CERT_DIR"))
    }
    command = [
        installed("wheel", "3.11") / "storbench",
        "s3",
        minio_tls.url,
        "--objects=2",
        "--ops=9",
    ]
    if system == "stranger":
        place = BUNDLES["debian"]
        done = on_a_system_that_trusts(Path("/etc", place), place, tmp_path, command, env)
        assert done.returncode == 2
        assert "certificate" in done.stderr
    else:
        done = on_a_system_that_trusts(minio_tls.ca_bundle, BUNDLES[system], tmp_path, command, env)
        assert done.returncode == 0, done.stderr


def test_a_users_program_type_checks_and_a_wrong_one_does_not(installed, tmp_path):
    shutil.copy(Path(__file__).with_name("user_program.py"), tmp_path)
    wrong = "import storbench as sb\nsb.run(sb.Block('.')).latency.p99.upper()\nsb.rum\n"
    (tmp_path / "wrong.py").write_text(wrong)
    command = [
        "mypy",
        "--strict",
        "--python-executable",
        installed("wheel", "3.11") / "python",
        ".",
    ]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    places = [line.split(": ")[0] for line in output.splitlines() if ": error" in line]
    assert places == ["wrong.py:2", "wrong.py:3"], output
