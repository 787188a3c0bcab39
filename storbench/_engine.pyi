from collections.abc import Mapping
from typing import TypedDict, final, type_check_only

@type_check_only
class MeasuredWindow(TypedDict):
    """See csrc/core/window.h. Each amount is a pair of operations and bytes."""

    length: int
    overrun: int  # from its end to the last completion
    # each interval's work as doubles, what completed inside the window, and the work after it
    series: list[tuple[bytes, tuple[float, float], tuple[float, float]]]

@type_check_only
class Pauses(TypedDict):
    ended: bytes  # uint64 pairs: when each began and ended
    open: bytes  # the same, as far as they have got
    suspensions: bytes  # the same, of the times in which this process was stopped
    held: bytes  # for each series, a uint64 count of the operations in flight in a pause
    cells: list[list[tuple[int, int, tuple[int, ...], int, bytes]]]  # those of each phase

@type_check_only
class Snapshot(TypedDict):
    """A run's counters so far. Times are nanoseconds of the monotonic clock."""

    began: int
    elapsed: int
    interval: int
    monitor_cpu: int
    suspended: int
    window: MeasuredWindow
    warmed: bool
    abandoned: bool
    # series, interval, (ops, bytes, errors, sum, min, max), first bucket, uint64 counts
    cells: list[tuple[int, int, tuple[int, ...], int, bytes]]
    # name, count, example
    errors: list[tuple[bytes, int, bytes, bytes]]  # kind, count, and the first's message and cause
    events: list[tuple[bytes, int, bytes, bytes]]
    # the times, then the counts, of results.result.ThreadUsage
    workers: list[tuple[tuple[int, ...], tuple[int, int, int, int, int, int, int, int]]]
    # ops and bytes of each series, with warm-up and cool-down
    issued: list[tuple[int, int]]
    samples: tuple[int, bytes]  # their width, and csrc/core/samples.h's table
    pauses: Pauses
    log: tuple[int, int]  # the records kept, and the errno that ended the writing

@final
class Run:
    """Starts an engine's threads, which set up and then wait at the start line.

    Raises ValueError for a plan with a length, index or divisor out of range.
    """

    def __new__(cls, engine: str, plan: Mapping[str, object], /) -> Run: ...
    def ready(self, timeout: float, /) -> bool:
        """Wait, without the GIL, until all threads are at the start line or the run is over."""
    def release(self, start_ns: int, /) -> None:
        """Let the threads go at that time of the monotonic clock."""
    def wait(self, timeout: float, /) -> bool:
        """Wait, without the GIL, until the run is over."""
    def stop(self, abort: bool, /) -> None:
        """Issue nothing more; with `abort`, don't wait long for what is in flight."""
    def send(self, message: bytes, /) -> None:
        """Give the engine a message."""
    def collect(self) -> bytes:
        """Take what the engine has emitted since the last call."""
    def progress(self) -> tuple[int, int, int, bytes]:
        """Operations, bytes and errors so far, and the failure if there was one."""
    def sample(self, width_ns: int, /) -> bool:
        """Before the release: keep samples of exactly this width. True if that needs `log`."""
    def log(self, file: int, source: int, records: int, /) -> None:
        """Before the release: append every operation to the file, which may be -1."""
    def take_recent(
        self, is_measured: bool, tick: int, /
    ) -> list[tuple[int, int, tuple[int, ...], int, bytes]]:
        """A cell for each series, of what is new before that tick of the warm-up or after it."""
    def snapshot(self) -> Snapshot: ...

    # The external transport, csrc/s3/external.h. None of these holds the GIL while it waits.
    def take_request(self) -> tuple[int, int, int, bytes] | None:
        """A ticket, an endpoint, the body's size and the request's words; None at the end."""
    def begin_request(self, ticket: int, /) -> bool:
        """Say that it is about to leave. False if the engine has withdrawn it."""
    def report_progress(self, ticket: int, size: int, /) -> bool:
        """Say that bytes of the reply arrived, which puts its timeout off. False if withdrawn."""
    def read_body(self, ticket: int, offset: int, size: int, /) -> bytes | None:
        """None if it is to be broken off."""
    def write_reply(self, ticket: int, head: bytes, body: bytes, /) -> bool:
        """Header lines, and then some of the body. False if no more is wanted."""
    def finish_request(
        self, ticket: int, outcome: int, error: str, connections: int, /
    ) -> None: ...

def probe_queue(name: str, /) -> int:
    """0 if the kernel allows this block queue, else an errno."""

def count_stamps(data: bytes, offset: int, /) -> tuple[int, int, int]:
    """How many sectors of data read from `offset` are stamped, zero, and neither."""

def identify_block(data: bytes, offset: int, key: int, file: int, /) -> tuple[int, int]:
    """struct sb_block_found in csrc/block/verify.h, of a block that was read from `offset`."""

def shuffled(count: int, seed: int, /) -> bytes:
    """A region's blocks in the random order of its writes, as unsigned 64-bit numbers."""

def s3_versions() -> dict[str, str]:
    """The versions of libcurl, its TLS library and OpenSSL, as loaded."""

def sign(
    key: str,
    secret: str,
    region: str,
    service: str,
    unix_time: int,
    method: str,
    path: str,
    query: tuple[tuple[str, str], ...],
    headers: tuple[tuple[str, str], ...],
    payload_hash: str,
    /,
) -> tuple[str, str]:
    """The request target and Authorization header that the S3 engine would send.

    Nothing is encoded beforehand, and the headers have lower-case names.
    """

def redact(text: bytes, secrets: bytes, is_name: bool, /) -> bytes:
    """Its first 2 KiB, without signatures or pieces of the secrets, which NULs separate."""

def catch_signal(number: int, replace: bool, /) -> bool:
    """From any thread, if it has its default action or with `replace`. Says if it is caught now.

    `replace` needs a handler on record in Python, which then still runs on the main thread.
    """

def release_signal(number: int, /) -> None:
    """Restore its default action, unless another handler has replaced ours."""

def post_signal(number: int, /) -> None:
    """Act as if it had been caught. 0 only ends one `wait_for_signal`."""

def wait_for_signal() -> None:
    """Wait without the GIL for a signal or a post. Only after `catch_signal`."""

def caught_signal() -> int:
    """The first signal that this process caught, or 0."""
