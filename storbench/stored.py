"""The files that storbench saves, and reads as results: the one place that tells a file's kind."""

import json
import os
import re
import zlib
from collections.abc import Collection, Container
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from storbench.base import forms
from storbench.base.errors import Refused, refusals_about
from storbench.base.inputs import CHUNK, Input, read_limited
from storbench.base.outputs import write_atomically
from storbench.base.text import printable
from storbench.results import file
from storbench.results.display import Displayed


class _FileKind(NamedTuple):
    key: str  # that only this kind of file has
    form: str  # MODULE:STRUCT; imported on use, since a validation needs botocore
    noun: str


_KINDS = {
    "validation": _FileKind(
        "checks", "storbench.validation.report:SavedValidation", "a validation"
    ),
    "durability": _FileKind(
        "acknowledged", "storbench.durability.check:Durability", "a check of durability"
    ),
    "sweep": _FileKind("swept", "storbench.sweeps.file:SavedSweep", "a sweep"),
    "gates": _FileKind("tests", "storbench.gates.file:SavedGates", "the gates of a pytest session"),
    "comparison": _FileKind("changes", "storbench.gates.file:SavedComparison", "a comparison"),
    "result": _FileKind("timeline", "storbench.results.file:SavedResult", "a result"),
}
# What marks another tool's report, and the module with its from_text.
_IMPORTS = {
    r'"fio version"\s*:': "storbench.dialects.fio.imported",
    r"<Results[\s>]": "storbench.dialects.diskspd.imported",
}
_SAVED = file.MAX_BYTES, "a saved result"
_IMPORTED = 64 * 2**20, "another tool's report"
_MOST_VALUES = 3_000_000  # each takes far more memory, once parsed, than its text
_FIO = "run fio with --output-format=json"
_DISKSPD = "run DiskSpd with -Rxml"
_WARP = "run the same command as `storbench warp`, with --save FILE"
_OURS = "give the file that the run wrote with --save"
# What marks a file that is not read, what it is, and how to get one that is.
_UNREAD = (
    (r"\(groupid=\d+, jobs=\d+\)|^Run status group \d", "fio's text report", _FIO),
    (r"^(2|[345];fio-[^;\n]*);[^;\n]*(;\d+){4};", "fio's terse report", _FIO),
    (r"\A\d+, \d+, [012], \d+", "a log of fio's", _FIO),
    (r"^\[global\]", "a fio job file", _FIO),
    (r"^(Results for timespan \d|Command Line: )", "DiskSpd's text report", _DISKSPD),
    (r"<TimeSpans\b", "a DiskSpd profile", _DISKSPD),
    (r"\A\(\ufffd/\ufffd", "compressed with zstd, as warp's data is", _WARP),
    (r'\Aidx\tthread\top\t|"by_op_type"\s*:', "warp's data", _WARP),
    (r"^(Report: \w+\. Concurrency|Operation: [A-Z]+\b)", "warp's text report", _WARP),
    (r"\Astorbench operations \d", "a log of operations", _OURS),
    (r'\A\{"time": "[^"]*", "elapsed"', "a file written by --live", _OURS),
    (r'\A\{"witness"', "a witness", "give it to `storbench durability DIR --check`"),
    (r'\A\{"bucket": .*"owns_prefix"', "the journal of a run", _OURS),
)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that storbench saved, or fio's JSON or DiskSpd's XML as a Result."""
    return load_kind(path, _KINDS)


def load_kind(path: str | os.PathLike[str], kinds: Container[str]) -> Any:
    try:
        content = read_limited(path, *_SAVED, partial(_check_start, path))
        with refusals_about(path):
            loaded = _parse(content, kinds)
    except Refused:
        raise
    except (*forms.DAMAGE, zlib.error) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
        raise Refused(
            f"{path} is not a storbench result, or is damaged: {printable(cause)}"
        ) from None
    return loaded


def _decoded(content: bytes) -> str:
    """PowerShell saves a command's output as UTF-16."""
    return content.decode(json.detect_encoding(content), errors="replace")


def _importer_for(text: str) -> str | None:
    if _is_ours(text):
        return None
    return next((module for mark, module in _IMPORTS.items() if re.search(mark, text)), None)


def _is_ours(text: str) -> bool:
    return bool(re.search(r'"format"\s*:\s*\d', text)) and not text.startswith('{"witness"')


def _check_start(path: str | os.PathLike[str], start: bytes) -> tuple[int, str]:
    """Gives the file's size limit, or raises, so that a test file is not read whole."""
    if _importer_for(text := _decoded(start)):
        return _IMPORTED
    is_ours = _is_ours(text)
    for mark, noun, remedy in _UNREAD:
        if not is_ours and re.search(mark, text, re.MULTILINE):
            raise Refused(f"{path} is {noun}, which storbench does not read as a result; {remedy}")
    if "\0" in text or not text.lstrip().startswith("{"):
        raise ValueError("it does not hold a JSON object, or a report in DiskSpd's XML")
    if len(start) == CHUNK and '"format"' not in text:
        raise KeyError("format")
    return _SAVED


def _parse(content: bytes, kinds: Container[str]) -> object:
    if importer := _importer_for(_decoded(content[:CHUNK])):
        text = _decoded(content)
        if sum(map(text.count, ",{[<=&")) > _MOST_VALUES:
            raise Refused(f"it has over {_MOST_VALUES:,} values or tags, the limit for an import")
        imported = resolve_name(importer).from_text(text)
        file.from_json(json.loads(file.dumps(imported)))  # the same limits hold for it
        return imported
    data = file.parse(content)
    if isinstance(data.get("tests"), dict):
        raise Refused(
            "it holds a baseline, not a result; give the file that pytest writes with "
            "--storbench-json"
        )
    name = next((name for name, kind in _KINDS.items() if kind.key in data), "result")
    if name not in kinds:
        raise Refused(f"it holds {_KINDS[name].noun}, not a result; open it with `storbench show`")
    return forms.convert(data, resolve_name(_KINDS[name].form)).restore()


def dumps(subject: Displayed) -> str:
    return forms.to_text(resolve_name(_KINDS[subject.view].form).of(subject))


def save(subject: Displayed, path: str | os.PathLike[str], inputs: Collection[Input]) -> None:
    """It may replace a result that was loaded, but none of the `inputs` of its runs."""
    updates = "a saved result that was read as input"
    write_atomically(path, dumps(subject), updates=updates, inputs=inputs)
