"""The witness: what the writer says of its run, and of the writes that were acknowledged.

It is a stored format, and so is the place of each write, which follows from its first line.
"""

import io
import json
import os
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Annotated, Any, BinaryIO, Literal, NamedTuple, TextIO, TypeAlias

import msgspec
from msgspec import Meta, Struct

from storbench.base import forms
from storbench.base.errors import Refused, naming, refusing_os_errors
from storbench.base.inputs import Name, check_readable, protect
from storbench.base.text import printable
from storbench.base.units import format_size
from storbench.linux.storage import LastingIdentity
from storbench.local.regions import Region
from storbench.local.scratch import EVIDENCE

FORMAT = 1
BLOCK = 4096
THREADS = 4
LEAST_SIZE = 64 * 2**10
MOST_SIZE = 16 * 2**30
STOPPED = "stopped"

MOST_BYTES = 8 * 2**30  # of a witness: some six days of lines
_MOST_NOISE = 2**20  # characters in a row that are no part of it, such as a login banner
_MOST_KEPT = 8192  # lines
_PRECISION = 0.01  # of a line's age, once lines are dropped

Number: TypeAlias = Annotated[int, Meta(ge=0, lt=2**53)]
Source: TypeAlias = Name | BinaryIO | TextIO


class WitnessHeader(Struct, kw_only=True):
    witness: Literal["storbench durability"]
    format: int
    run: Annotated[int, Meta(ge=1, lt=2**53)]  # its start, in microseconds; the key of its blocks
    target: Literal["directory", "file", "device"]
    path: str
    volume: LastingIdentity
    size: Annotated[int, Meta(ge=LEAST_SIZE, le=MOST_SIZE, multiple_of=BLOCK)]
    boot: str

    @property
    def file_name(self) -> str:
        """Of the data in a directory. Only a number goes into it, so it can lead nowhere else."""
        return f"storbench-{self.run}{EVIDENCE}"

    @property
    def regions(self) -> list[Region]:
        """One for each thread, which has a descriptor, and so a file number, of its own."""
        length = (self.size // BLOCK - 1) // THREADS * BLOCK
        return [
            Region(t, t, BLOCK + t * length, length, order=self.run + t) for t in range(THREADS)
        ]


# Written only on a clean stop, of which the witness may never hear: Ctrl-C ends its reader too.
STOP_BLOCK = Region(0, 0, 0, BLOCK, byte_limit=BLOCK)


class Synced(Struct, omit_defaults=True, gc=False):
    """Each further line."""

    run: Number
    seconds: Annotated[float, Meta(ge=0, le=1e9)]  # since the load began
    synced: Annotated[list[Number], Meta(min_length=THREADS, max_length=THREADS)]  # writes
    end: str = ""  # in the last line of a writer that lived to write one: STOPPED, or what failed


class Witness(NamedTuple):
    header: WitnessHeader
    history: list[Synced]  # the lines that added writes; the older, the fewer of them
    end: str
    skipped: Sequence[int]  # the lines between its own that are damaged, or another program's


def as_line(entry: WitnessHeader | Synced) -> bytes:
    return json.dumps(forms.to_plain(entry), separators=(",", ":")).encode() + b"\n"


def read_witness(source: Source) -> Witness:
    """From a path, where `-` is standard input, or from an open file."""
    is_path = isinstance(source, str | os.PathLike)
    name = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else "the witness"
    with refusing_os_errors(), naming(name), ExitStack() as stack:
        stream: Any = source
        if name == "-":
            if os.isatty(0):
                raise Refused("standard input is a terminal; give the witness, as in `- < FILE`")
            name, stream = "standard input", stack.enter_context(open(0, "rb", closefd=False))
        elif is_path:
            check_readable(name, "a witness")
            stream = stack.enter_context(open(name, "rb"))
        if is_path:
            protect(f"/proc/self/fd/{stream.fileno()}", "the witness")
        try:
            _check_size(os.fstat(stream.fileno()).st_size if is_path else 0)
            return _parse(_as_text(stream, stack))
        except forms.DAMAGE as error:
            raise Refused(f"{name}: {printable(str(error))}") from None


def _as_text(stream: Any, stack: ExitStack) -> TextIO:
    """PowerShell saves a command's output as UTF-16."""
    if isinstance(stream, io.TextIOBase):
        return stream  # type: ignore[return-value]
    buffered = io.BufferedReader(stream)
    stack.callback(buffered.detach)  # the stream is not ours to close
    text = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), errors="replace")
    stack.callback(text.detach)
    return text


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise Refused(f"it is over the limit of {format_size(MOST_BYTES)} for a witness")


def _parse(text: TextIO) -> Witness:
    entries = _entries(text)
    _, header = next(entries, ([], None))
    if header is None:
        raise Refused(
            "it is empty, or is no witness; give what `storbench durability` wrote to standard "
            "output, after it said that it was ready"
        )
    if not isinstance(header, WitnessHeader):
        raise Refused("its first line is missing or damaged; give the witness as it was written")
    history, end, counts = [], "", [0] * THREADS
    skipped = array("Q")
    for passed_over, entry in entries:
        if isinstance(entry, WitnessHeader) or entry.run != header.run:
            raise Refused("it holds more than one run, or the same one twice; give one, once")
        skipped.extend(passed_over)
        end = entry.end or end
        if entry.synced != counts:
            if any(map(int.__lt__, entry.synced, counts)):
                raise Refused(
                    f"its counts go down at {entry.seconds:g} s; give it as it was written"
                )
            history.append(entry)
            counts = entry.synced
        if len(history) > _MOST_KEPT:
            history = _thinned(history)
    return Witness(header, history, end, skipped)


def _entries(text: TextIO) -> Iterator[tuple[list[int], WitnessHeader | Synced]]:
    """Each whole line of ours, without what a terminal put around it, after those passed over."""
    decode = msgspec.json.Decoder(Synced).decode
    size = last_entry = number = 0
    passed_over: list[int] = []
    while line := text.readline(_MOST_NOISE):
        size, number = size + len(line), number + 1
        _check_size(size)
        if size - last_entry > _MOST_NOISE:
            raise Refused(f"it is no witness: {format_size(_MOST_NOISE)} of it has no line of one")
        own = line[line.find("{") : line.rfind("}") + 1]
        entry: WitnessHeader | Synced | None = None
        try:
            if '"synced"' in own:
                entry = decode(own)
            elif '"storbench durability"' in own:
                forms.check_format(data := json.loads(own), FORMAT)
                entry = forms.convert(data, WitnessHeader)
        except msgspec.ValidationError as error:
            raise Refused(f"line {number:,} is damaged: {error}") from None
        except (msgspec.DecodeError, json.JSONDecodeError):
            pass
        if entry:
            yield passed_over, entry
            last_entry, passed_over = size, []
        elif line.strip() and not line.startswith("storbench: "):
            passed_over.append(number)


def _thinned(history: list[Synced]) -> list[Synced]:
    """A few thousand lines at most, whatever their times."""
    kept = [newest := history[-1]]
    for entry in reversed(history):
        gap, age = kept[-1].seconds - entry.seconds, newest.seconds - entry.seconds
        if gap > max(age * _PRECISION, 0.001):
            kept.append(entry)
    return kept[::-1]
