"""What the plugin does over a pytest session: selects gates, fails them, and gathers records.

Records travel as plain data on test reports, so under xdist only the controller writes files.
PYTEST_DONT_REWRITE
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from storbench.pytest_plugin import settings

if TYPE_CHECKING:
    from storbench.pytest_plugin.benchmark import StorageBenchmark

BENCHMARK: pytest.StashKey[StorageBenchmark] = pytest.StashKey()
_FIXTURES = {"storage_benchmark", "storage_dir", "storage_url"}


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
