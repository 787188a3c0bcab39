"""Standard output and error that can't end a command, or change the status that its run earned."""

import errno
import io
import os
import select
from typing import Any, TextIO


class Sink(io.FileIO):
    """Drops everything from the first write that fails."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.lost: OSError | None = None  # why output was dropped that someone may have wanted
        self._failed = False
        self._is_terminal = self.isatty()

    def write(self, data: Any, /) -> int:
        while not self._failed:
            try:
                return os.write(self.fileno(), data)
            except BlockingIOError:  # a process that shares it made it non-blocking
                select.select([], [self], [])
            except OSError as error:
                self._failed = True
                no_reader = self._is_terminal or error.errno in (errno.EPIPE, errno.ECONNRESET)
                self.lost = None if no_reader else error
        return len(data)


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
