"""Keeps the plugin's output files apart from each other, from the tests, and from what they use.

A flag whose file name was forgotten takes the next word, which is usually a test.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from storbench.base.errors import Refused
from storbench.base.inputs import protect, protected_as, reserve
from storbench.base.outputs import check_distinct, check_writable
from storbench.pytest_plugin import settings


def guard_outputs(config: pytest.Config) -> None:
    outputs = list(_outputs(config))
    for flag, file in outputs:
        with settings.usage_errors(flag):
            _check_not_a_test(config, file)
            _check_writable(file)
    with settings.usage_errors("storbench"):
        check_distinct([*outputs, *_other_files(config)])
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(reserve(file for _, file in outputs))
    config.pluginmanager.register(_Guard(config, outputs), "storbench-sources")


def _outputs(config: pytest.Config) -> Iterator[tuple[str, Path]]:
    if name := settings.value(config, "save"):
        yield settings.flag("save"), settings.baseline_file(config, name)
    for name in ("json", "markdown"):
        if file := settings.path(config, name):
            yield settings.flag(name), file
    if directory := settings.path(config, "github"):
        for name in ("bigger", "smaller"):
            yield settings.flag("github"), directory / f"{name}-is-better.json"


def _other_files(config: pytest.Config) -> Iterator[tuple[str, Path]]:
    """The baseline that is only read, and pytest's own outputs."""
    name = settings.value(config, "compare")
    if name and name != settings.value(config, "save"):
        yield settings.flag("compare"), settings.baseline_file(config, name)
    for flag in ("--junitxml", "--log-file"):
        if file := config.getoption(flag, None):
            yield flag, config.invocation_params.dir / os.path.expanduser(file)


def _check_not_a_test(config: pytest.Config, file: Path) -> None:
    """As far as can be told before collection, which may not reach the file."""
    if config.inipath:
        protect(config.inipath, "pytest's configuration")
    if "::" in file.name or _is_doctest(config, file):
        raise Refused(f"{file} names a test; give the output's file name first")


def _is_doctest(config: pytest.Config, file: Path) -> bool:
    patterns = config.getoption("doctestglob", None) or ["test*.txt"]
    if not (file.is_file() and any(map(file.match, patterns))):
        return False
    with file.open("rb") as stream:
        return b">>> " in stream.read(2**20)


def _check_writable(file: Path) -> None:
    """Its missing directories are made when it is written."""
    check_writable(next(place for place in (file, *file.parents) if place.parent.exists()))


class _Guard:
    def __init__(self, config: pytest.Config, outputs: list[tuple[str, Path]]) -> None:
        self.config = config
        self.outputs = outputs

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        protect(item.path, "a test's source")

    def pytest_collection_finish(self) -> None:
        if not hasattr(self.config, "workerinput"):
            for flag, file in self.outputs:
                with settings.usage_errors(flag):
                    _check_writable(file)

    def pytest_sessionfinish(self) -> None:
        """Under xdist the workers collect and run, but the controller writes."""
        if hasattr(self.config, "workeroutput"):
            found = {str(file): protected_as(file) for _, file in self.outputs}
            self.config.workeroutput["storbench_inputs"] = found

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        for file, what in getattr(node, "workeroutput", {}).get("storbench_inputs", {}).items():
            if what:
                protect(file, what)
