"""What a run has in a store, written down first, so that it can be removed even after a kill.

A journal is a file of JSON lines: the place, then each upload as it begins and ends. Its run holds
a lock on it, which the kernel drops when the process dies. It holds no credentials.
Where no file can be written, as in a container, a journal is only in memory, and the run's lease
is what leads to its prefix after a kill.
"""

import fcntl
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from glob import glob
from pathlib import Path
from typing import NamedTuple, Self, TextIO

from msgspec import Struct

from storbench.base import forms

MAX_LINE = 2**16  # characters; a journal is read line by line, since a long run makes a long one


class DamagedJournal(NamedTuple):
    path: Path


class RunLocation(Struct, frozen=True, forbid_unknown_fields=True):
    """A journal's first line. A key from a later release might limit what may be removed."""

    bucket: str
    prefix: str
    owns_prefix: bool  # else only its unfinished uploads are the run's to remove
    has_uploads: bool
    endpoint_url: str | None  # None for AWS
    region: str
    addressing: str
    profile: str | None
    ca_bundle: str | None
    signer: str = ""  # the fingerprint of its credentials, to find the mc alias that it used
    owns_bucket: bool = False  # it is removed, if it is empty
    named_bucket: bool = False  # by the user, so others may have come to use it
    anonymous: bool = False
    insecure: bool = False
    objects: int = 0  # as in Scratch

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix} at {self.endpoint_url or 'AWS'}"


class SavedUpload(Struct, array_like=True, forbid_unknown_fields=True):
    """Each later line."""

    key: str
    id: str
    unfinished: bool


def directory() -> Path:
    state = os.environ.get("XDG_STATE_HOME", "")
    base = state if os.path.isabs(state) else os.path.expanduser("~/.local/state")
    # For a user who has no home, `~` stays as it is. Nothing can be made under /dev/null.
    return Path(base if os.path.isabs(base) else os.devnull, "storbench", "runs")


def can_keep_journals() -> bool:
    nearest = next(filter(os.path.exists, (directory(), *directory().parents)))
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK)


class Journal:
    def __init__(self, path: Path | None, file: TextIO, place: RunLocation) -> None:
        self.place = place
        self.uploads: set[tuple[str, str]] = set()  # the keys and ids of those unfinished
        self.unanswered_at = 0.0  # when a request was last given up on, if ever
        self.unanswered_creates: set[str] = set()  # keys that may have an upload of unknown id
        self.is_settled = False  # its run has nothing more to try
        self.path = path
        self._file = file

    @classmethod
    def begin(cls, place: RunLocation) -> Self:
        path = directory() / f"{time.time_ns()}-{os.urandom(4).hex()}.jsonl"
        temporary = path.with_suffix(".new")  # so that `clean` never sees it unlocked
        with suppress(OSError), ExitStack() as undo:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = undo.enter_context(temporary.open("x", encoding="utf-8"))
            undo.callback(temporary.unlink)
            fcntl.flock(file, fcntl.LOCK_EX)
            print(forms.to_text(place), end="", file=file, flush=True)
            os.fsync(file.fileno())
            temporary.rename(path)
            undo.pop_all()
            return cls(path, file, place)
        return cls(None, open(os.devnull, "w", encoding="utf-8"), place)

    @property
    def clean_command(self) -> str:
        """What finishes this run's clean-up."""
        if self.path:
            return "`storbench clean`"
        if self.place.owns_prefix:
            return f"`storbench clean s3://{self.place.bucket}`"
        # Neither a bucket nor an upload to a user's key has a lease.
        return "`aws s3 rb`" if self.place.owns_bucket else "`aws s3api abort-multipart-upload`"

    @classmethod
    def orphans(cls) -> Iterator[Self | DamagedJournal]:
        """This user's journals whose runs are dead, each locked while the caller has it.

        The newest comes first, so a prefix comes before the bucket that was made for it.
        """
        for name in sorted(glob("*.jsonl", root_dir=directory()), reverse=True):
            path = directory() / name
            try:
                file = path.open("r+", encoding="utf-8", errors="replace")
            except (FileNotFoundError, PermissionError):
                continue
            except OSError:  # a directory or a pipe
                yield DamagedJournal(path)
                continue
            with file:
                if journal := cls._adopt(path, file):
                    yield journal

    @classmethod
    def _adopt(cls, path: Path, file: TextIO) -> Self | DamagedJournal | None:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or not status.st_nlink:
            return None
        if not stat.S_ISREG(status.st_mode):
            return DamagedJournal(path)
        lines = iter(partial(file.readline, MAX_LINE), "")
        try:
            journal = cls(path, file, forms.convert(json.loads(next(lines, "")), RunLocation))
        except forms.DAMAGE:
            return DamagedJournal(path)
        for line in lines:
            if len(line) == MAX_LINE:
                return DamagedJournal(path)
            with suppress(*forms.DAMAGE):  # a kill can cut a line short
                upload = forms.convert(json.loads(line), SavedUpload)
                if upload.key and "\0" not in upload.key + upload.id:
                    journal._apply(upload)
        return journal

    def _apply(self, upload: SavedUpload) -> None:
        if upload.unfinished:
            self.uploads.add((upload.key, upload.id))
        else:
            self.uploads.discard((upload.key, upload.id))

    def note_upload(self, key: str, upload_id: str, unfinished: bool) -> None:
        upload = SavedUpload(key, upload_id, unfinished)
        self._apply(upload)
        with suppress(OSError):  # a full disk must not stop the clean-up, which has it in memory
            print(forms.to_text(upload), end="", file=self._file, flush=True)

    def note_unanswered(self, key: str, creates_upload: bool) -> None:
        """The store got this request whole, so it may take effect, now or later."""
        self.unanswered_at = time.monotonic()
        if creates_upload:
            self.unanswered_creates.add(key)

    def fileno(self) -> int:
        return self._file.fileno()

    def discard(self) -> None:
        """Nothing is left to remove."""
        if self.path:
            self.path.unlink(missing_ok=True)
        self.is_settled = True

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
