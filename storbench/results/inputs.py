"""Keeping outputs apart from the files that a run reads or writes."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from storbench.base.errors import Refused
from storbench.base.outputs import Name, find_same, protect, real_path
from storbench.base.threads import in_background
from storbench.results.result import Result

_STAT_TIMEOUT = 2.0  # seconds
_SECONDS_PER_STAT = 1e-4

_reserved: list[Name] = []


class Runs(Protocol):
    """A sweep."""

    @property
    def workload(self) -> Mapping[str, Any]: ...
    def __iter__(self) -> Iterator[Result]: ...


@contextmanager
def reserve(outputs: Iterable[Name]) -> Iterator[None]:
    """These are written later, so a run that would use one of them meanwhile is refused."""
    before = len(_reserved)
    _reserved.extend(outputs)
    try:
        yield
    finally:
        del _reserved[before:]


def check_reserved(workload: Mapping[str, Any], files: Iterable[str] = ()) -> None:
    """Refuse a described workload that uses a reserved output. `files` are those of a transfer."""
    files = list(files)
    for output in _reserved:
        try:
            check_workload(output, workload, files)
        except Refused:
            protect(real_path(output), "a file that a job uses")
            raise


def check_workload(path: Name, workload: Mapping[str, Any], files: Iterable[str] = ()) -> None:
    """Refuse an output that the described workload uses. This calls on storage that may hang."""
    real = real_path(path)
    if find_same(path, files):
        raise _in_use(path)
    for name, numbered in _named_files(workload):
        members = glob.glob(glob.escape(name) + ".[0-9]*") if numbered else []
        members = [member for member in members if _matches(member, name, numbered)]
        if _matches(real, _in_real_directory(name), numbered) or find_same(path, [name, *members]):
            raise _in_use(path)


def check_results(path: Name, results: Iterable[Result | Runs]) -> None:
    """Refuse an output that the runs of these results used. Their storage may hang by now."""
    parts = [part for result in results for part in _parts(result)]
    whole = {"stages": [dict(enumerate(part.workload for part in parts))]}
    files = dict.fromkeys(file for part in parts for file in getattr(part, "inputs", ()))
    for output in (os.path.abspath(os.path.expanduser(path)), real_path(path)):
        named = (
            _matches(output, os.path.abspath(n), numbered) for n, numbered in _named_files(whole)
        )
        if output in files or any(named):
            raise _in_use(path)
    if os.path.isfile(real_path(path)):
        checking = in_background(lambda: check_workload(path, whole, files))
        with suppress(TimeoutError):  # a hang must not cost the result that shows it
            checking.result(_STAT_TIMEOUT + len(files) * _SECONDS_PER_STAT)


def _parts(whole: Result | Runs) -> Iterator[Result | Runs]:
    yield whole
    if isinstance(whole, Result):
        parts: Iterable[Result] = (*whole.jobs.values(), *whole.runs, *whole.hosts.values())
    else:
        parts = whole
    for part in parts:
        yield from _parts(part)


def _named_files(workload: Mapping[str, Any]) -> set[tuple[str, bool]]:
    """The paths among the options, each with whether it also stands for PATH.0 and so on."""
    jobs = (job for stage in workload.get("stages", ()) for job in stage.values())
    named = {file for job in jobs for file in _named_files(job)}
    paths = workload.get("path") or ()
    numbered = bool(workload.get("files") or workload.get("file_per_thread"))
    named.update((path, numbered) for path in ([paths] if isinstance(paths, str) else paths))
    named.update((workload[name], False) for name in ("ca_bundle", "op_log") if workload.get(name))
    return named


def _matches(file: str, name: str, numbered: bool) -> bool:
    return file == name or (numbered and bool(re.fullmatch(re.escape(name) + r"\.\d+", file)))


def _in_real_directory(name: str) -> str:
    return os.path.join(os.path.realpath(os.path.dirname(name)), os.path.basename(name))


def _in_use(path: Name) -> Refused:
    return Refused(f"can't write {path}: the job itself uses that file; give another name")
