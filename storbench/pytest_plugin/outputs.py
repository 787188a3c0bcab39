"""Where a session's records go: the terminal, a baseline, JSON, Markdown and a dashboard."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from statistics import stdev
from typing import Any, TypeAlias

import pytest

import storbench
from storbench.base import forms
from storbench.base.errors import Refused
from storbench.base.inputs import protect, protected_as, reserve
from storbench.base.outputs import append_text, check_distinct, check_writable, write_atomically
from storbench.base.text import aligned, printable
from storbench.base.units import listed
from storbench.gates.baselines import update_baseline
from storbench.gates.file import SavedFigure, SavedGates
from storbench.pytest_plugin import settings
from storbench.pytest_plugin.record import ReportedGate
from storbench.results.file import FORMAT
from storbench.results.metrics import parse_metric
from storbench.views.document import VERDICT_TONES, DocumentBlock, Paragraph, Table
from storbench.views.gates import HEADINGS
from storbench.views.markup import to_markdown

Records: TypeAlias = Sequence[ReportedGate]

_COLOURS = {"good": "green", "doubtful": "yellow", "bad": "red"}
# A dashboard prints numbers as they are.
_READABLE = {"B/s": ("MiB/s", 2**-20), "s": ("ms", 1000)}


def write_summary(terminal: Any, reported: Sequence[object], messages: Sequence[str]) -> None:
    records = _records(reported)
    terminal.section("storbench")
    rows = list(_rows(records))
    if rows:
        heading, *lines = aligned([HEADINGS, *rows], right={2})
        terminal.line(heading, bold=True)
        for line, (*_, verdict) in zip(lines, rows, strict=True):
            terminal.write(line.removesuffix(verdict))
            colour = _COLOURS.get(VERDICT_TONES.get(verdict, ""))
            terminal.line(verdict, **({colour: True} if colour else {}))
    for line in (*_notes(records), *messages):
        terminal.line(printable(line))


def write_outputs(config: pytest.Config, reported: Sequence[object]) -> tuple[list[str], bool]:
    """Lines for the summary, and whether all went well. One failure does not stop the others."""
    records = _records(reported)
    writers: dict[str, Callable[[Path, Records], str]] = {
        "save": _save_baseline,
        "json": _write_json,
        "markdown": _write_markdown,
        "github": _write_github,
    }
    messages: list[str] = []
    well = True
    if settings.value(config, "compare"):
        messages, well = _coverage(config, records)
    for name, write in writers.items():
        if path := _path_of(config, name):
            try:
                messages.append(write(path, records))
            except (Refused, OSError) as error:
                messages.append(f"{settings.flag(name)} failed: {error}")
                well = False
    return messages, well


def _path_of(config: pytest.Config, name: str) -> Path | None:
    """Where this setting's output goes, if it was given."""
    if name == "save" and (baseline := settings.value(config, name)):
        return settings.baseline_file(config, baseline)
    return settings.path(config, name)


def _records(reported: Sequence[object]) -> Records:
    return [forms.convert(each, ReportedGate) for each in reported]


def _coverage(config: pytest.Config, records: Records) -> tuple[list[str], bool]:
    """A gate that was renamed away or skipped guards nothing, and can't say so itself."""
    compared = {record.gate.id for record in records if record.looked_up}
    if not compared:
        return ["--storbench-compare: no test recorded a run, so none was compared"], False
    idle = sorted(settings.baseline(config).keys() - compared)
    return ([f"in the baseline but not run: {listed(idle, 1)}"] if idle else []), True


def _short_ids(records: Records) -> list[str]:
    """Without the file, where all have the same one."""
    files = {record.gate.id.partition("::")[0] for record in records}
    return [r.gate.id.partition("::")[2] if len(files) == 1 else r.gate.id for r in records]


def _rows(records: Records) -> Iterator[tuple[str, ...]]:
    for name, record in zip(_short_ids(records), records, strict=True):
        for place, row in enumerate(record.rows):
            yield tuple(map(printable, ("" if place else name, *row)))


def _notes(records: Records) -> Iterator[str]:
    tests: dict[str, list[str]] = {}
    for name, record in zip(_short_ids(records), records, strict=True):
        for note in record.gate.notes:
            tests.setdefault(note, []).append(name)
    for note, names in tests.items():
        yield f"{listed(names, 1)}: {note}"
    if any(record.gate.verdict == "smoke" for record in records):
        yield "Smoke test: the loads were brief, and no limit was checked."


def _write(path: Path, text: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text)
    return f"wrote {path}"


def _save_baseline(path: Path, records: Records) -> str:
    entries = {r.gate.id: r.entry.restore() for r in records if r.entry}
    if not entries:
        raise Refused(f"no test recorded a run and passed, so nothing was saved in {path}")
    update_baseline(path, entries)
    return f"saved {len(entries)} of {len(records)} measurements in {path}"


def _write_json(path: Path, records: Records) -> str:
    gates = [record.gate for record in records]
    saved = SavedGates(FORMAT, storbench.__version__, gates, datetime.now(UTC))
    return _write(path, forms.to_text(saved))


def _write_markdown(path: Path, records: Records) -> str:
    table = Table(HEADINGS, list(_rows(records)), labels=2, remarks=True)
    notes = [Paragraph(note, "note") for note in _notes(records)]
    body: list[DocumentBlock] = (
        [table, *notes] if records else [Paragraph("No gate ran.", "answer")]
    )
    text = to_markdown([Paragraph("storbench", "title"), *body])
    if path != Path(os.environ.get("GITHUB_STEP_SUMMARY", "")):
        return _write(path, text)
    check_writable(path)
    append_text(path, "\n" + text)  # the job's other commands write there too
    return f"added to {path}"


def _write_github(directory: Path, records: Records) -> str:
    """Direction belongs to a whole file, so there are two."""
    points: dict[bool, list[dict[str, Any]]] = {True: [], False: []}
    for record in records:
        if record.gate.verdict not in ("smoke", "invalid", "error"):
            for name, figure in record.gate.figures.items():
                points[parse_metric(name).more_is_better].append(_point(record, name, figure))
    for bigger, name in ((True, "bigger"), (False, "smaller")):
        _write(directory / f"{name}-is-better.json", json.dumps(points[bigger], indent=1) + "\n")
    return f"wrote bigger-is-better.json and smaller-is-better.json in {directory}"


def _point(record: ReportedGate, name: str, figure: SavedFigure) -> dict[str, Any]:
    base = parse_metric(name).unit.name
    unit, scale = _READABLE.get(base, (base, 1))
    point = {"name": f"{record.gate.id} {name}", "unit": unit, "value": figure.value * scale}
    if len(runs := figure.runs) > 1:
        point["range"] = f"\N{PLUS-MINUS SIGN} {stdev(runs) * scale:.3g}"
        point["extra"] = f"standard deviation of {len(runs)} runs"
    return point


def guard_outputs(config: pytest.Config) -> None:
    """Keep the output files apart from each other, from the tests, and from what they use.

    A flag whose file name was forgotten takes the next word, which is usually a test.
    """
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
    config.pluginmanager.register(_OutputGuard(config, outputs), "storbench-sources")


def _outputs(config: pytest.Config) -> Iterator[tuple[str, Path]]:
    for name in ("save", "json", "markdown"):
        if file := _path_of(config, name):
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


class _OutputGuard:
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
