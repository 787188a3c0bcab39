"""The log of every operation: its file, and reading a result's own records from it."""

import os
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from storbench.base.errors import Refused, refusing_os_errors
from storbench.base.inputs import check_readable
from storbench.base.outputs import LOG_MAGIC
from storbench.results.measurement import Measurement

# struct sb_record in csrc/core/log.h. The file starts with a header of the same size.
RECORD = np.dtype(
    [
        *((name, "<u8") for name in ("time", "latency", "offset", "size")),
        *(("source", "<u4"), ("thread", "<u2"), ("series", "u1"), ("error", "u1")),
    ]
)
HEADER = LOG_MAGIC.ljust(RECORD.itemsize, b"\0")
_CHUNK = 2**18  # records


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


def records_of(run: Measurement, path: str | None = None) -> Iterator[NDArray[Any]]:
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
            while data := file.read(_CHUNK * RECORD.itemsize):
                records = np.frombuffer(data, RECORD, len(data) // RECORD.itemsize)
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


def columns_of(result: Measurement, path: str | os.PathLike[str] | None) -> dict[str, NDArray[Any]]:
    """In the order of completion. `kind`, `error` and `job` are text."""
    parts = list(logged_parts(result))
    if not parts:
        raise Refused("this run kept no log of its operations; give its workload an `op_log`")
    given = None if path is None else os.path.expanduser(path)
    tables = [_columns(result, job, run, given) for job, run in parts]
    order = np.argsort(np.concatenate([table["time"] for table in tables]), kind="stable")
    names = [name for name in tables[0] if name != "job" or len(result.jobs) > 1]
    return {name: np.concatenate([table[name] for table in tables])[order] for name in names}


def _columns(
    whole: Measurement, job: str, run: Measurement, path: str | None
) -> dict[str, NDArray[Any]]:
    log = run.details["op_log"]
    records = np.concatenate([np.empty(0, RECORD), *records_of(run, path)])
    return {
        "time": records["time"] / 1e9 + (run.started - whole.started).total_seconds(),
        "job": np.full(len(records), job, object),
        "kind": np.array(log["series"], object).take(records["series"], mode="clip"),
        "offset": records["offset"].astype(np.int64),
        "size": records["size"].astype(np.int64),
        "latency": records["latency"] / 1e9,
        "error": np.array([None, *log["errors"]], object).take(records["error"], mode="clip"),
        "thread": records["thread"],
    }
