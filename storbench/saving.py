"""Writing the files that users ask for."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from storbench.errors import Refused


def _real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse before a run what would lose its result afterwards."""
    file = _real(path)
    if file.is_dir():
        raise Refused(f"{path} is a folder; give a file name")
    if not file.parent.is_dir():
        raise Refused(f"can't write {path}: its folder does not exist; create it first")
    if (file.exists() and not file.is_file()) or file.parent == Path("/dev"):
        raise Refused(f"can't write {path}: it is not a regular file; give another name")
    if not os.access(file.parent, os.W_OK):
        raise Refused(f"can't write {path}: its folder is not writable; choose another")
    if _holds_data(file):
        raise Refused(f"can't write {path}: it holds data, not text; give another name")


def _holds_data(file: Path) -> bool:
    """All that we write is text, so this is no earlier output. It may be a test file."""
    if not os.access(file, os.R_OK):
        return False
    with file.open("rb") as stream:
        return b"\0" in stream.read(2**16)


def check_not_target(
    path: str | os.PathLike[str],
    workload: Mapping[str, Any],
    resolve: Callable[[str], str] = os.path.abspath,
) -> None:
    """Refuse a file that the described work uses. By default only by name: it may hang."""
    for stage in workload.get("stages", ()):
        for job in stage.values():
            check_not_target(path, job, resolve)
    given = workload.get("path") or ()
    outputs = {os.path.abspath(os.path.expanduser(path)), str(_real(path))}
    numbered = r"(\.\d+)?" if workload.get("files") or workload.get("file_per_thread") else ""
    for target in [given] if isinstance(given, str) else given:
        if any(re.fullmatch(re.escape(resolve(target)) + numbered, name) for name in outputs):
            raise Refused(f"can't write {path}: the job itself uses that file; give another name")


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """The file is whole, old or new, whenever the process or the machine dies."""
    check_writable(path)
    file = _real(path)
    draft = file.with_name(f".storbench-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("x", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
