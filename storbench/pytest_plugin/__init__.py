"""The pytest plugin: its hooks and fixtures. PYTEST_DONT_REWRITE

Every pytest run of an environment that has storbench loads this, `settings` and `session`, so
they import the rest of storbench only when a gate runs.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from storbench.pytest_plugin import settings
from storbench.pytest_plugin.session import BENCHMARK, GateSession, is_gate

if TYPE_CHECKING:
    from storbench.minio import MinioServer
    from storbench.pytest_plugin.benchmark import StorageBenchmark

SCRATCH = ".storbench-scratch"
_GRACE = 30.0  # seconds for fixtures' teardown and the reports after a signal
_HELD: pytest.StashKey[ExitStack] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    settings.declare(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"storbench({', '.join(name + '=' for name in settings.MARKER_KEYWORDS)}): "
        "a storage gate, and how it is judged",
    )
    settings.check(config)
    if settings.writes_files(config):
        from storbench.pytest_plugin.outputs import guard_outputs

        guard_outputs(config)
    if cluster := settings.value(config, "cluster"):
        from storbench.cluster.link import check_address

        # Now, since a test's traceback would show a password among its arguments.
        with settings.usage_errors("--storbench-cluster"):
            check_address(cluster)
    config.pluginmanager.register(GateSession(config), "storbench-session")


def pytest_sessionstart(session: pytest.Session) -> None:
    """The controller of xdist runs no gate, but it writes the reports."""
    if settings.writes_files(session.config):
        _hold(session.config)


def _hold(config: pytest.Config) -> None:
    """From now on a fatal signal acts as Ctrl-C, and ends pytest only after its reports."""
    if _HELD not in config.stash:
        from storbench.base import signals

        held = config.stash[_HELD] = ExitStack()
        held.enter_context(signals.holding(grace=_GRACE))
        config.add_cleanup(held.close)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, None]:
    """pytest makes no report of a test that is interrupted, and its partial result needs one."""
    if is_gate(item) and not settings.value(item.config, "skip"):
        _hold(item.config)
    outcome = yield
    interrupted = outcome.excinfo and isinstance(outcome.excinfo[1], KeyboardInterrupt)
    if interrupted and BENCHMARK in item.stash:
        _report_interruption(item)


def _report_interruption(item: pytest.Item) -> None:
    call = pytest.CallInfo.from_call(lambda: pytest.fail("interrupted", pytrace=False), "call")
    report = item.ihook.pytest_runtest_makereport(item=item, call=call)
    if getattr(report, "storbench", None):
        item.ihook.pytest_runtest_logreport(report=report)


@pytest.fixture
def storage_benchmark(request: pytest.FixtureRequest) -> Iterator[StorageBenchmark]:
    """storage_benchmark(workload) runs and records it; .compare(old, new) gates on pairs."""
    from storbench.pytest_plugin.benchmark import StorageBenchmark
    from storbench.results.verdict import referee

    if settings.value(request.config, "skip"):  # asked for by name, it escapes the session's mark
        pytest.skip("--storbench-skip")
    benchmark = request.node.stash[BENCHMARK] = StorageBenchmark(request.node)
    token = referee.set(benchmark)
    yield benchmark
    referee.reset(token)
    benchmark.settle()  # for runs in another fixture's teardown


@pytest.fixture(scope="session")
def storage_dir(pytestconfig: pytest.Config) -> Path:
    """The directory under test: --storbench-dir, or else one under the rootdir."""
    directory = settings.path(pytestconfig, "dir")
    if directory is None:
        return _scratch(pytestconfig)
    # It is never created: a volume that isn't mounted would be measured as the disk beneath.
    if cluster := settings.value(pytestconfig, "cluster"):
        _check_on_hosts(directory, cluster)
    elif not directory.is_dir():
        pytest.fail(
            f"--storbench-dir: {directory} is not a directory; mount or create it", pytrace=False
        )
    return directory


def _check_on_hosts(directory: Path, cluster: str) -> None:
    import storbench as sb

    try:
        # With the slash, a missing directory can't be taken for a file to make.
        with sb.prepare(sb.Block(f"{directory}/", size="4k", direct=False), cluster=cluster):
            pass
    except sb.Refused as refusal:
        pytest.fail(f"--storbench-dir: {refusal}", pytrace=False)


@pytest.fixture
def storage_url(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> str:
    """The URL under test: --storbench-s3, or else the bucket of storbench_minio."""
    url, endpoint = (settings.value(request.config, name) for name in ("s3", "endpoint_url"))
    if settings.value(request.config, "cluster") and (url is None or endpoint):
        pytest.fail(
            "--storbench-cluster: each host would go to the store of its own AWS settings; name "
            "the server there, and give --storbench-s3 without --storbench-endpoint-url",
            pytrace=False,
        )
    if url is None:
        return str(request.getfixturevalue("storbench_minio").url)
    if endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
        monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "false")
    return str(url)


@pytest.fixture
def storbench_minio(_storbench_server: MinioServer, monkeypatch: pytest.MonkeyPatch) -> MinioServer:
    """A throwaway MinIO on loopback. For this test, the environment points at it."""
    for name, value in _storbench_server.env.items():
        monkeypatch.setenv(name, value)
    for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        monkeypatch.setenv("no_proxy", f"{direct},127.0.0.1" if direct else "127.0.0.1")
    return _storbench_server


@pytest.fixture(scope="session")
def _storbench_server(pytestconfig: pytest.Config) -> Iterator[MinioServer]:
    from storbench.minio import MinioServer

    with MinioServer(parent=_scratch(pytestconfig)) as server:
        yield server


def _scratch(config: pytest.Config) -> Path:
    """Not under tmp_path, which is often in memory."""
    directory = config.rootpath / SCRATCH
    directory.mkdir(exist_ok=True)
    (directory / ".gitignore").write_text("*\n")
    return directory
