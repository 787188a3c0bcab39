"""The log of every operation: its file, and reading a result's own records from it."""

import os
from collections.abc import Iterator
from datetime import datetime

from storbench.base.errors import Refused, refusing_os_errors
from storbench.base.inputs import check_readable
from storbench.base.outputs import LOG_MAGIC
from storbench.results.measurement import Measurement
from storbench.results.series import Array, np

# struct sb_record in csrc/core/log.h. The file starts with a header of the same size.
_RECORD = [
    *((name, "<u8") for name in ("time", "latency", "offset", "size")),
    *(("source", "<u4"), ("thread", "<u2"), ("series", "u1"), ("error", "u1")),
]
_RECORD_SIZE = 40
HEADER = LOG_MAGIC.ljust(_RECORD_SIZE, b"\0")
_CHUNK = 2**15  # records
_TEXT = "u2"  # the type of a text's number
_COLUMNS = {
    "time": "f8",
    "job": _TEXT,
    "kind": _TEXT,
    "offset": "i8",
    "size": "i8",
    "latency": "f8",
    "error": _TEXT,
    "thread": "u2",
}


def logged_parts(result: Measurement, name: str = "") -> Iterator[tuple[str, Measurement]]:
    """The single runs in it that kept a log, each with its job's name."""
    if "op_log" in result.details:
        yield name, result
    elif result.runs:
        yield from (found for run in result.runs for found in logged_parts(run, name))
    elif result.jobs:
        yield from (found for job, run in result.jobs.items() for found in logged_parts(run, job))
    else:
        yield from (found for run in result.hosts.values() for found in logged_parts(run, name))


def records_of(run: Measurement, path: str | None = None) -> Iterator[Array]:
    """A single run's records in chunks, with their times counted from its start.

    Of a period or a steady window, only those inside it.
    """
    log = run.details["op_log"]
    path = path or log["path"]
    begin = round((run.started - datetime.fromisoformat(log["started"])).total_seconds() * 1e9)
    end, found = begin + round(run.seconds * 1e9) + 1000, 0
    with refusing_os_errors():
        check_readable(path, "a log of operations")
        with open(path, "rb") as file:
            if file.read(len(HEADER)) != HEADER:
                raise Refused(f"{path} is not a log of operations; check the path")
            while data := file.read(_CHUNK * _RECORD_SIZE):
                records = np.frombuffer(data, _RECORD, len(data) // _RECORD_SIZE)
                records = records[records["source"] == log["source"]]
                found += len(records)
                records = records[(records["time"] >= begin) & (records["time"] <= end)]
                records["time"] -= np.uint64(max(begin, 0))
                yield records
    if found < log["rows"]:
        raise Refused(
            f"{path} holds {found:,} of this run's {log['rows']:,} records, so it was cut short or "
            "a later run replaced it; give each run its own op_log"
        )


def columns_of(result: Measurement, path: str | os.PathLike[str] | None) -> dict[str, Array]:
    """In the order of completion. `kind`, `error` and `job` are text.

    A log can be most of the memory, so columns grow in place, and only one at a time is copied.
    """
    parts = list(logged_parts(result))
    if not parts:
        raise Refused("this run kept no log of its operations; give its workload an `op_log`")
    given = None if path is None else os.path.expanduser(path)
    texts: dict[str | None, int] = {}
    packed = {name: bytearray() for name in _COLUMNS if name != "job" or len(result.jobs) > 1}
    for job, run in parts:
        for records in records_of(run, given):
            values = _values(records, result, job, run, texts)
            for name in packed:
                packed[name] += values[name].astype(_COLUMNS[name]).data
    columns = {name: np.frombuffer(packed.pop(name), _COLUMNS[name]) for name in list(packed)}
    order = np.argsort(columns["time"], kind="stable")
    for name in columns:
        columns[name] = columns[name][order]
    del order
    for name in columns.keys() & {"job", "kind", "error"}:
        columns[name] = np.array(list(texts), object)[columns[name]]
    return columns


def _values(
    records: Array, whole: Measurement, job: str, run: Measurement, texts: dict[str | None, int]
) -> dict[str, Array]:
    """A text is given as its number in `texts`, which is added to."""

    def numbered(names: list[str | None], places: Array) -> Array:
        numbers = [texts.setdefault(name, len(texts)) for name in names]
        return np.array(numbers, _TEXT).take(places, mode="clip")

    log = run.details["op_log"]
    return {
        "time": records["time"] / 1e9 + (run.started - whole.started).total_seconds(),
        "job": numbered([job], np.zeros(len(records), int)),
        "kind": numbered([*log["series"]], records["series"]),
        "latency": records["latency"] / 1e9,
        "error": numbered([None, *log["errors"]], records["error"]),
        **{name: records[name] for name in ("offset", "size", "thread")},
    }
