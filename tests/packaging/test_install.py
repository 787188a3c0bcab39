"""Each way to install, in a clean environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from isolation import ORDERS, check_isolation

from beds import ROOT
from beds.host import need_root, run
from beds.kernel import CACHE

pytestmark = pytest.mark.full

BUNDLES = {
    "debian": "ssl/certs/ca-certificates.crt",
    "rhel": "pki/tls/certs/ca-bundle.crt",
    "fedora": "pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "suse": "ssl/ca-bundle.pem",
}
# Of each library that a wheel carries.
PACKAGES = {
    **{name: name for name in ("libcurl", "liburing", "libaio", "libnghttp2", "libssh2")},
    **dict.fromkeys(("libssl", "libcrypto"), "openssl"),
    **dict.fromkeys(("libkrb5", "libkrb5support", "libk5crypto"), "krb5"),
    **dict.fromkeys(("libgssapi_krb5", "libcom_err"), "krb5"),
    **{"libisal": "isa-l", "libkeyutils": "keyutils", "libz": "libzlib", "libzstd": "zstd"},
}


@pytest.fixture(autouse=True)
def _keeping_bytecode(monkeypatch):
    """The environments are installed without it, and compile only what they import, once."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture(scope="module")
def dist(wheel):
    built = wheel(os.uname().machine)
    (sdist,) = built.parent.glob("*.tar.gz")
    return {"sdist": sdist, "wheel": built, "git": f"git+file://{ROOT}"}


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
            run(python, "-m", "venv", "--without-pip", home)
            pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
            run(*pip, "install", "--no-compile", dist[kind], env=user_env, cwd=home)
            made[kind, version] = home / "bin"
        return made[kind, version]

    yield install
    for programs in made.values():
        shutil.rmtree(programs.parent)


def run_both_engines(programs, directory, bucket):
    """Returns the extension's path. MinIO checks each kind of checksum."""
    home, url = programs.parent, f"s3://{bucket}"
    workout = shutil.copy(ROOT / "tests/native/workout.py", home)
    loaded = run(programs / "python", workout, directory, "io_uring", "libaio", url, cwd=home)
    brief = ["--ops=50", "--require", "ops >= 50"]
    run(programs / "storbench", "block", directory, "--size=1M", *brief, cwd=home)
    run(programs / "storbench", "s3", url, "--objects=4", *brief, cwd=home)
    module = Path(loaded.split()[-1])
    assert module.is_relative_to(home)
    return module


def libraries_of(module):
    return dict(re.findall(r"(\S+) => (\S+)", run("ldd", module)))


@pytest.mark.parametrize("kind", ["sdist", "git"])
def test_a_source_install_runs_on_the_systems_libraries(installed, kind, disk_dir, bucket):
    """Debian 12's ISA-L lacks CRC64NVME, so there this also runs our own table."""
    libraries = libraries_of(run_both_engines(installed(kind), disk_dir, bucket))
    assert libraries["libcurl.so.4"].startswith(("/lib", "/usr/lib"))
    assert not [name for name in libraries if "storbench" in name]


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_the_wheel_runs_on_its_own_libraries(installed, version, disk_dir, bucket):
    module = run_both_engines(installed("wheel", version), disk_dir, bucket)
    assert f"/python{version}/" in str(module)
    foreign = {name for name, path in libraries_of(module).items() if "storbench.libs/" not in path}
    assert all(re.match(r"lib(c|m|dl|pthread|resolv|rt)\.so", name) for name in foreign), foreign


def test_the_wheel_runs_on_glibc_2_28(installed, minio_tls, disk_dir, user_env):
    """On the loader and libraries of RHEL 8, which are in the sysroot that built the wheel."""
    script = '. scripts/lib/libraries.sh; echo "$cache/sysroot-$(uname -m)-$recipe"'
    (glibc,) = Path(run("bash", "-c", script, cwd=ROOT)).glob("*/sysroot/lib64")
    program = """if True:
        import os, sys, storbench as sb
        jobs = sb.Block(sys.argv[1], size="1M"), sb.Files(sys.argv[1], op="list", files=9)
        jobs += (sb.S3(sys.argv[2], objects=2, object_size="4k"),)
        print(os.confstr("CS_GNU_LIBC_VERSION"), sum(sb.run(j.replace(ops=5)).ops for j in jobs))
    """
    python = installed("wheel", "3.11") / "python"
    for_numpy = run(ROOT / "scripts/conda-prefix", "libstdcxx", env=user_env) + "/lib"
    command = [
        glibc / "ld-2.28.so",
        "--library-path",
        f"{glibc}:{for_numpy}",
        python,
        "-Pc",
        program,
    ]
    env = os.environ | minio_tls.env | {"LD_BIND_NOW": "1"}
    assert run(*command, disk_dir, minio_tls.url, env=env) == "glibc 2.28 15"


@pytest.mark.parametrize("order", ORDERS)
def test_the_wheels_openssl_and_pythons_are_never_mixed(installed, order, minio_tls, tmp_path):
    check_isolation(installed("wheel") / "python", order, minio_tls, tmp_path)


def test_the_sdist_has_all_the_c_and_nothing_built(dist):
    with tarfile.open(dist["sdist"]) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {str(path.relative_to(ROOT)) for path in ROOT.glob("csrc/**/*.[ch]")} <= names
    assert not [name for name in names if name.endswith((".so", ".o", ".pyc"))]


@pytest.fixture(scope="module", params=sorted({os.uname().machine, "aarch64"}))
def unpacked(request, wheel, tmp_path_factory):
    built, directory = wheel(request.param), tmp_path_factory.mktemp("unpacked")
    assert built.name.endswith(f"-cp311-abi3-manylinux_2_28_{request.param}.whl")
    assert built.stat().st_size < 15e6
    zipfile.ZipFile(built).extractall(directory)
    return directory


def test_a_wheel_has_the_whole_package(unpacked):
    files = (path for path in ROOT.glob("storbench/**/*") if path.is_file())
    wanted = [path.relative_to(ROOT) for path in files if path.suffix != ".pyc"]
    assert not [path for path in wanted if not (unpacked / path).exists()]


def test_a_wheel_has_the_licence_of_each_library(unpacked):
    (licenses,) = unpacked.glob("*.dist-info/licenses")
    carried = {path.name.partition("-")[0] for path in unpacked.glob("storbench.libs/*")}
    assert carried == {"libpsl", *PACKAGES}  # that one is our own scripts/lib/no_psl.c
    for package in PACKAGES.values():
        assert sum(path.stat().st_size for path in (licenses / package).rglob("*")) > 500
        assert f"\n{package} " in (licenses / "README").read_text()


def test_a_wheel_knows_no_path_of_the_build_machine(unpacked):
    for library in unpacked.rglob("*.so*"):
        content = library.read_bytes()
        for path in (ROOT, CACHE, sys.base_prefix + "/lib/python", "_placehold"):
            assert os.fsencode(path) not in content, (library.name, path)
        searched = run("patchelf", "--print-rpath", library)
        assert searched in ("", "$ORIGIN", "$ORIGIN/../storbench.libs"), library.name


def test_https_from_the_wheel_opens_no_settings_of_its_libraries(installed, minio_tls, tmp_path):
    """They look for theirs under /dev/null, where nobody can put any."""

    def settings_read(program, *arguments):
        strace = ["strace", "-f", "-e", "trace=%file", "-o", tmp_path / "log"]
        run(*strace, installed("wheel") / program, *arguments, env=os.environ | minio_tls.env)
        paths = re.findall(r'"(.*?)"', (tmp_path / "log").read_text())
        assert not [path for path in paths if path.startswith(str(CACHE))]
        return {path for path in paths if re.search(r"\.cnf|ossl-modules|krb5\.conf", path)}

    pythons = settings_read("python", "-c", "import ssl; ssl.create_default_context()")
    both = settings_read("storbench", "s3", minio_tls.url, "--objects=2", "--ops=9")
    assert both - pythons == {"/dev/null/ssl/openssl.cnf"}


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


def https_without_a_bundle(installed, server):
    """A command that uses the server, and an environment that says nothing of certificates."""
    env = os.environ | server.env
    unset = ("_CA_BUNDLE", "_CERT_FILE", "_CERT_DIR")
    command = [installed("wheel") / "storbench", "s3", server.url, "--objects=2", "--ops=9"]
    return command, {name: value for name, value in env.items() if not name.endswith(unset)}


@pytest.mark.parametrize("system", [*BUNDLES, "stranger"])
def test_https_from_the_wheel_trusts_the_systems_certificates(
    installed, minio_tls, tmp_path, system
):
    command, env = https_without_a_bundle(installed, minio_tls)
    if system == "stranger":
        place = BUNDLES["debian"]
        done = on_a_system_that_trusts(Path("/etc", place), place, tmp_path, command, env)
        assert done.returncode == 2
        assert "certificate" in done.stderr
    else:
        done = on_a_system_that_trusts(minio_tls.ca_bundle, BUNDLES[system], tmp_path, command, env)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("variable", "given", "complaint"),
    [
        ("SSL_CERT_FILE", "file", None),
        ("AWS_CA_BUNDLE", "file", None),
        ("AWS_CA_BUNDLE", "directory", "is not a file"),
        ("SSL_CERT_DIR", "directory", "certificate"),
    ],
)
def test_https_from_the_wheel_takes_a_bundle_but_no_hashed_directory(
    installed, minio_tls, tmp_path, variable, given, complaint
):
    command, env = https_without_a_bundle(installed, minio_tls)
    places = {"file": shutil.copy(minio_tls.ca_bundle, tmp_path), "directory": str(tmp_path)}
    run("openssl", "rehash", tmp_path)
    env[variable] = places[given]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == (2 if complaint else 0), done.stderr
    assert (complaint or "") in done.stderr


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
