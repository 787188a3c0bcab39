"""Standard output and error that can't end a command, or change the status that its run earned."""

import errno
import io
import os
import select
from typing import Any, TextIO

from storbench.base.ending import wait_for_reader


class Sink(io.FileIO):
    """Drops everything from the first write that fails, or that blocks after a signal."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.lost: OSError | None = None  # why output was dropped that someone may have wanted
        self._failed = False
        self._is_terminal = self.isatty()
        self._can_block = not self.seekable()

    def write(self, data: Any, /) -> int:
        while not self._failed:
            try:
                if not self._can_block:
                    return os.write(self.fileno(), data)
                if wait_for_reader(self._has_room):
                    return os.write(self.fileno(), data[: select.PIPE_BUF])
                self._failed = True
            except BlockingIOError:  # a process that shares it made it non-blocking
                continue
            except OSError as error:
                self._failed = True
                no_reader = self._is_terminal or error.errno in (errno.EPIPE, errno.ECONNRESET)
                self.lost = None if no_reader else error
        return len(data)

    def _has_room(self, timeout: float) -> bool:
        poller = select.poll()
        poller.register(self, select.POLLOUT)
        return bool(poller.poll(timeout * 1000))


def unfailing(stream: TextIO | None) -> tuple[TextIO, Sink]:
    """A replacement for a standard stream, which is None if it was closed at start-up."""
    sink = Sink(stream.fileno() if stream else os.open(os.devnull, os.O_WRONLY))
    text = io.TextIOWrapper(
        io.BufferedWriter(sink),
        encoding=stream.encoding if stream else "utf-8",
        errors="backslashreplace",  # for a name that the locale lacks
        line_buffering=True,
    )
    return text, sink
