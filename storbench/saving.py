"""Writing the files that users ask for."""

import os
from pathlib import Path

from storbench.errors import Refused


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse before a run what would lose its result afterwards."""
    file = Path(os.path.realpath(path))
    if file.is_dir():
        raise Refused(f"{path} is a folder; give a file name")
    if not file.parent.is_dir():
        raise Refused(f"can't write {path}: its folder does not exist; create it first")
    if (file.exists() and not file.is_file()) or file.parent == Path("/dev"):
        raise Refused(f"can't write {path}: it is not a regular file; give another name")
    if not os.access(file.parent, os.W_OK):
        raise Refused(f"can't write {path}: its folder is not writable; choose another")


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """The file is whole, old or new, whenever the process or the machine dies."""
    check_writable(path)
    file = Path(os.path.realpath(path))
    draft = file.with_name(f".storbench-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("x", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
