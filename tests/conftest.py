"""Options and fixtures that all tests share; docs/development.md describes them."""

import fcntl
import gc
import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from beds import (
    ROOT,
    Unavailable,
    disk_directory,
    find_program,
    io_cap,
    loop_device,
    nbd_file,
    nginx_bucket,
    tracer,
)
from beds.faulty import FaultyStore, faulty_store
from beds.host import VENV_BIN, unique_name
from storbench.minio import MinioServer

FULL_TIMEOUT_SECONDS = 1200
USER_ENV = dict(os.environ)

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=100,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_configure():
    # A shell starts a background job with these ignored, and every child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")


def is_alone(item):
    """Whether it judges a rate or a shape, which a neighbour's load could change."""
    return bool(item.get_closest_marker("alone")) or "cap" in getattr(item, "fixturenames", ())


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Among parallel workers, a test that is alone waits for the others, and they for it."""
    # Not under ROOT: a session inside a test would wait for one that waits for that test.
    (locks := item.config.rootpath / "build").mkdir(exist_ok=True)
    with (
        (locks / "queue.lock").open("w") as queue,
        (locks / "floor.lock").open("w") as floor,
    ):
        fcntl.flock(queue, fcntl.LOCK_EX)  # so that the others can't keep it waiting for ever
        fcntl.flock(floor, fcntl.LOCK_EX if is_alone(item) else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        try:
            return (yield)
        finally:
            fcntl.flock(floor, fcntl.LOCK_UN)  # a forked child may hold a copy


def pytest_runtest_logstart():
    """A collection of all that earlier tests left would stall a server in this process for 1 s."""
    gc.collect()
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: not item.get_closest_marker("early"))
    items.sort(key=is_alone)  # last, where they hold up nothing
    slow = [item for item in items if item.get_closest_marker("full")]
    for item in slow:
        item.add_marker(pytest.mark.timeout(FULL_TIMEOUT_SECONDS))  # a test's own mark wins
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    """A bed or peer that can't be had skips the test, except in CI."""
    try:
        return (yield)
    except Unavailable as reason:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(reason))


pytest_runtest_call = pytest_runtest_setup


@pytest.fixture(scope="session", autouse=True)
def _isolated_session(tmp_path_factory):
    """Keep the user's AWS, mc and proxy settings from every test and wider-scoped fixture."""
    home = tmp_path_factory.mktemp("settings")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "MC_", "MINIO_", "WARP_")) or name.lower().endswith(
                "_proxy"
            ):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("BOTO_CONFIG", os.devnull)
        patch.setenv("MC_CONFIG_DIR", str(home / "mc"))
        patch.setenv("XDG_STATE_HOME", str(home / "state"))
        patch.setenv("COLUMNS", "1000")  # so that a phrase is found, wherever a line would break
        patch.setenv("PATH", str(VENV_BIN), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def _own_state(monkeypatch, _isolated_session):
    monkeypatch.setenv("XDG_STATE_HOME", f"{os.environ['XDG_STATE_HOME']}/{unique_name()}")


@pytest.fixture(scope="session")
def user_env():
    """The environment before isolation, for a test whose pip needs the user's proxy."""
    return dict(USER_ENV)


@pytest.fixture
def disk_dir():
    """A fresh directory on a real disk."""
    with disk_directory() as directory:
        yield directory


@pytest.fixture(scope="session")
def shared():
    """The directory of outside test data beside the checkout, or beside a worktree's main one."""
    git = ["git", "rev-parse", "--path-format=absolute", "--git-common-dir"]
    common = subprocess.run(git, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    for checkout in (ROOT, Path(common).parent if common else ROOT):
        if (checkout.parent / "shared").is_dir():
            return checkout.parent / "shared"
    pytest.skip("there is no ../shared directory")


@pytest.fixture(scope="session")
def peer():
    """peer("fio") is the path of that program."""
    return find_program


@pytest.fixture(scope="session")
def cli():
    """cli("block", path, ...) runs the real command. `env` adds to the environment."""

    def run(*args, env=None, **options):
        options = {"capture_output": True, "text": True, "timeout": 120, **options}
        command = [VENV_BIN / "storbench", *map(str, args)]
        return subprocess.run(command, env={**os.environ, **(env or {})}, **options)

    return run


@pytest.fixture(scope="session")
def trace():
    """trace(work) runs it on the sync engine, and gives each thread's system calls."""
    with tracer() as run:
        yield run


def serve_minio(**options):
    find_program("minio")
    with disk_directory() as directory, MinioServer(parent=directory, **options) as server:
        yield server


@pytest.fixture(scope="session")
def minio():
    yield from serve_minio()


@pytest.fixture(scope="session")
def minio_tls():
    yield from serve_minio(tls=True)


@pytest.fixture
def bucket(minio, monkeypatch):
    """The name of a fresh bucket in `minio`, with the environment pointing at that server."""
    for variable, value in minio.env.items():
        monkeypatch.setenv(variable, value)
    name = unique_name()
    client = minio.client()
    client.create_bucket(Bucket=name)
    yield name
    client.meta.events.register("before-sign.s3.DeleteBucket", delete_contents_too)
    with suppress(client.exceptions.NoSuchBucket):  # the test removed it
        client.delete_bucket(Bucket=name)


def delete_contents_too(request, **_):
    request.headers["x-minio-force-delete"] = "true"


@pytest.fixture
def bed():
    """bed(loop_device(partitions=2)) enters any bed until the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def loop(bed):
    """A 64 MiB loop device of random bytes."""
    return bed(loop_device())


@pytest.fixture
def cap(bed, loop):
    """A cgroup on `loop`, with no limit until cap.set(read_iops=...)."""
    return bed(io_cap(loop))


@pytest.fixture
def nbd(bed):
    """A 16 MiB file that can be made to fail or hang."""
    return bed(nbd_file())


@pytest.fixture
def nginx(bed, tmp_path, monkeypatch):
    """A read-only bucket of one 4 KiB object, `small`, with the environment pointing at it."""
    (tmp_path / "objects").mkdir()
    (tmp_path / "objects" / "small").write_bytes(os.urandom(4096))
    server = bed(nginx_bucket(tmp_path / "objects"))
    for variable, value in server.env.items():
        monkeypatch.setenv(variable, value)
    return server


@pytest.fixture
def provider(bed, monkeypatch):
    """provider(Google, versioned=True) starts that profile, with the environment pointing at it."""

    def start(profile, **settings):
        server = bed(faulty_store(profile, **settings))
        for variable, value in server.env.items():
            monkeypatch.setenv(variable, value)
        return server

    return start


@pytest.fixture
def faulty(provider):
    """An S3 server in memory that misbehaves on demand, with the environment pointing at it."""
    return provider(FaultyStore)
