"""The pytest plugin: its hooks and fixtures. PYTEST_DONT_REWRITE

Every pytest run of an environment that has storbench loads this and `settings`, so they import the
rest of storbench only when a gate runs. Records travel as plain data on test reports, so under
xdist only the controller writes files.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from storbench.pytest_plugin import settings

if TYPE_CHECKING:
    from storbench.minio import MinioServer
    from storbench.pytest_plugin.benchmark import StorageBenchmark

BENCHMARK: pytest.StashKey[StorageBenchmark] = pytest.StashKey()
_FIXTURES = {"storage_benchmark", "storage_dir", "storage_url"}

SCRATCH = ".storbench-scratch"
_GRACE = 30.0  # seconds for fixtures' teardown and the reports after a signal
_HELD: pytest.StashKey[ExitStack] = pytest.StashKey()


def is_gate(item: pytest.Item) -> bool:
    uses_storage = not _FIXTURES.isdisjoint(getattr(item, "fixturenames", ()))
    return uses_storage or item.get_closest_marker("storbench") is not None


def _explain(error: Exception, item: pytest.Item) -> None:
    """Add what the baseline showed. A refusal is about the test's line, so drop our frames."""
    from storbench.base.errors import Refused, RunFailed

    for breach in item.stash[BENCHMARK].breaches():
        error.add_note(breach)
    if isinstance(error, Refused | RunFailed) and not item.config.option.fulltrace:
        entry, last = error.__traceback__, None
        while entry:
            if entry.tb_frame.f_code.co_filename == str(item.path):
                last = entry
            entry = entry.tb_next
        if last:
            last.tb_next = None


class GateSession:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.records: dict[str, list[dict[str, Any]]] = {}  # by test, so that its last try counts
        self.running: pytest.Item | None = None
        self.messages: list[str] = []

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if settings.value(self.config, "only"):
            self.config.hook.pytest_deselected(items=[item for item in items if not is_gate(item)])
            items[:] = filter(is_gate, items)
        if settings.value(self.config, "skip"):
            for item in filter(is_gate, items):
                item.add_marker(pytest.mark.skip(reason="--storbench-skip"))

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.running = item
        if is_gate(item):
            settings.refuse_if_parallel(self.config)
            with settings.usage_errors("storbench"):
                settings.for_test(item)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        """A regression fails after the test's body, so that its own limits are judged too."""
        __tracebackhide__ = True
        if BENCHMARK in item.stash:
            item.stash[BENCHMARK].settle()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if BENCHMARK in item.stash:
            item.stash[BENCHMARK].forget()

    # The old style of wrapper: under pytest 7's pluggy the new one would break every test run.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        """Called for each phase and each subtest. The records go with the last, the teardown."""
        benchmark = item.stash.get(BENCHMARK, None)
        error = call.excinfo.value if call.excinfo else None
        if benchmark and call.when != "teardown" and isinstance(error, Exception):
            _explain(error, item)
        report = (yield).get_result()
        if benchmark is None:
            return
        benchmark.reported(report, error)
        if call.when == "teardown":
            del item.stash[BENCHMARK]  # its results are large
            report.storbench = benchmark.hand_over()
            report.user_properties += benchmark.properties()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            self.records.pop(report.nodeid, None)
            if records := getattr(report, "storbench", None):
                self.records[report.nodeid] = records

    def _all_records(self) -> list[dict[str, Any]]:
        return [record for records in self.records.values() for record in records]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.running and BENCHMARK in self.running.stash:  # interrupted before its teardown
            benchmark = self.running.stash[BENCHMARK]
            benchmark.forget()
            self.records[self.running.nodeid] = benchmark.hand_over(finished=False)
        wanted = settings.writes_files(self.config) or settings.value(self.config, "compare")
        if not wanted or hasattr(self.config, "workerinput") or self.config.option.collectonly:
            return
        from storbench.pytest_plugin.outputs import write_outputs

        self.messages, written = write_outputs(self.config, self._all_records())
        if not written and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if (records := self._all_records()) or self.messages:
            from storbench.pytest_plugin.outputs import write_summary

            write_summary(terminalreporter, records, self.messages)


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
        return _scratch(pytestconfig) or pytest.fail(
            f"{pytestconfig.rootpath} is not writable; give --storbench-dir", pytrace=False
        )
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


def _scratch(config: pytest.Config) -> Path | None:
    """Not under tmp_path, which is often in memory. None in a read-only project."""
    if not os.access(config.rootpath, os.W_OK):
        return None
    directory = config.rootpath / SCRATCH
    directory.mkdir(exist_ok=True)
    (directory / ".gitignore").write_text("*\n")
    return directory
