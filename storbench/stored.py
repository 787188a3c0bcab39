"""The files that storbench reads as results: the one place that tells a file's kind."""

import json
import os
import re
import zlib
from collections.abc import Container
from pkgutil import resolve_name
from typing import Any, NamedTuple

from storbench.base.errors import Refused
from storbench.base.outputs import protect
from storbench.base.reading import CHUNK, read_limited
from storbench.base.text import printable
from storbench.results import file


class _Format(NamedTuple):
    key: str  # that only this kind of file has
    module: str  # with its from_json and dumps; imported on use, since a validation needs botocore
    noun: str


_FORMATS = {
    "validation": _Format("checks", "storbench.validation.report", "a validation"),
    "sweep": _Format("swept", "storbench.sweeps.file", "a sweep"),
    "gates": _Format("tests", "storbench.gates.session", "the gates of a pytest session"),
    "comparison": _Format("changes", "storbench.gates.comparison", "a comparison"),
    "result": _Format("timeline", "storbench.results.file", "a result"),
}
# What marks another tool's report, and the module with its from_text.
_IMPORTS = {
    r'"fio version"\s*:': "storbench.dialects.fio.imported",
    r"<Results[\s>]": "storbench.dialects.diskspd.imported",
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that storbench saved, or fio's JSON or DiskSpd's XML as a Result."""
    return load_kind(path, _FORMATS)


def load_kind(path: str | os.PathLike[str], kinds: Container[str]) -> Any:
    try:
        content = read_limited(path, file.MAX_BYTES, "a saved result", _importer_for)
        try:
            loaded = _parse(content, kinds)
        except Refused as error:
            raise Refused(f"{path}: {error}") from None
    except Refused:
        raise
    except (*file.DAMAGE, zlib.error) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
        raise Refused(
            f"{path} is not a storbench result, or is damaged: {printable(cause)}"
        ) from None
    protect(os.path.expanduser(path), file.SAVED_RESULT)
    return loaded


def _decoded(content: bytes) -> str:
    """PowerShell saves a command's output as UTF-16."""
    return content.decode(json.detect_encoding(content), errors="replace")


def _importer_for(start: bytes) -> str | None:
    """None for our own JSON. Raises, so that a test file or other large JSON is not read whole."""
    text = _decoded(start)
    is_ours = re.search(r'"format"\s*:\s*\d', text)
    for mark, module in _IMPORTS.items():
        if not is_ours and re.search(mark, text):
            return module
    if "\0" in text or not text.lstrip().startswith("{"):
        raise ValueError("it does not hold a JSON object, or a report in DiskSpd's XML")
    if len(start) == CHUNK and '"format"' not in text:
        raise KeyError("format")
    return None


def _parse(content: bytes, kinds: Container[str]) -> object:
    if importer := _importer_for(content[:CHUNK]):
        imported = resolve_name(importer).from_text(_decoded(content))
        file.from_json(json.loads(file.dumps(imported)))  # the same limits hold for it
        return imported
    data = file.parse(content)
    known = next((kind for kind, known in _FORMATS.items() if known.key in data), "result")
    if known not in kinds:
        raise Refused(
            f"it holds {_FORMATS[known].noun}, not a result; open it with `storbench show`"
        )
    return resolve_name(_FORMATS[known].module).from_json(data)


def dumps(subject: Any) -> str:
    text: str = resolve_name(_FORMATS[subject.view].module).dumps(subject)
    return text
