"""Where the bytes that boto3 sends come from, and where those that it receives go."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from storbench import _engine
from storbench.s3.boto_faults import DISTRUST, RUN_AGAIN, Fault
from storbench.s3.boto_picker import Task

CHUNK = 256 * 2**10  # whole blocks of generated content


def check_hurry(hurry: threading.Event) -> None:
    if hurry.is_set():
        raise Fault("abandoned", "the run is over")


class Body(io.RawIOBase):
    """A stretch of an object, made as it is read, so that memory does not follow its size."""

    def __init__(
        self, make: Callable[[int, int], bytes], offset: int, length: int, hurry: threading.Event
    ) -> None:
        self._make, self._offset, self._length, self._hurry = make, offset, length, hurry
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._at = (0, self._at, self._length)[whence] + offset
        return self._at

    def read(self, size: int = -1, /) -> bytes:
        size = min(self._length - self._at, self._length if size < 0 else size)
        if not size:
            return b""  # even in a hurry: the store has it all, so its answer matters
        check_hurry(self._hurry)
        self._at += size
        return self._make(self._offset + self._at - size, size)


class Generated:
    """The engine's own payloads, so that either client can verify what the other put."""

    def __init__(self, task: Task, verify: bool) -> None:
        self._content = task.content
        self._verify = verify

    def read(self, offset: int, size: int) -> bytes:
        return _engine.s3_content(*self._content, offset, size)

    def write(self, offset: int, data: bytes) -> None:
        if self._verify and (wrong := _engine.s3_diagnose(*self._content, offset, data)):
            raise Fault(*wrong, DISTRUST)


class LocalFile:
    """A transfer's source, or its destination: a hidden draft until it is published."""

    def __init__(self, task: Task) -> None:
        self._path, self._size = task.target.path, task.target.size
        name = f".storbench-{os.urandom(8).hex()}.part"
        self._draft = os.path.join(os.path.dirname(self._path), name) if task.verb == "get" else ""
        self._file: io.FileIO
        self._modified = 0

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            detail = f"{self._path}: {error.strerror}"
            raise Fault("local file", detail, "check the path and its free space") from None

    def open(self) -> None:
        with self._faults():
            self._file = io.FileIO(self._draft or self._path, "x" if self._draft else "r")
            self._modified = os.fstat(self._file.fileno()).st_mtime_ns
            if self._draft and os.path.isfile(self._path):  # a private file stays private
                os.fchmod(self._file.fileno(), os.stat(self._path).st_mode & 0o777)

    def read(self, offset: int, size: int) -> bytes:
        with self._faults():
            data = os.pread(self._file.fileno(), size, offset)
            now = os.fstat(self._file.fileno())
        if (len(data), now.st_size, now.st_mtime_ns) != (size, self._size, self._modified):
            raise Fault("changed", f"{self._path} changed meanwhile", RUN_AGAIN)
        return data

    def write(self, offset: int, data: bytes) -> None:
        with self._faults():
            while data:
                written = os.pwrite(self._file.fileno(), data, offset)
                offset, data = offset + written, data[written:]

    def publish(self) -> None:
        with self._faults():
            if os.path.lexists(self._path):  # or a power cut could lose both files
                os.fsync(self._file.fileno())
            self._file.close()
            os.replace(self._draft, self._path)

    def discard(self) -> None:
        """Safe while another thread still writes."""
        if self._draft:
            with suppress(OSError):
                os.unlink(self._draft)

    def close(self) -> None:
        self.discard()
        with suppress(AttributeError, OSError):  # it never opened
            self._file.close()
