"""What a page folds away: enough to check a result, match it with a vendor's logs and repeat it."""

from collections.abc import Container, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from storbench.base.errors import Refused
from storbench.base.units import format_duration, format_size, format_throughput
from storbench.dialects.fio.writing import PLACEHOLDER, fio_command
from storbench.linux.mounts import saved_without_secrets
from storbench.results.metrics import jobs_of
from storbench.results.result import Result
from storbench.views.capacity import trial_folds
from storbench.views.document import Fold, Paragraph, Table
from storbench.workloads.labels import option_text

_ABOUT_TRIALS = "Short runs before each job, which then used the lightest load that did best."
_ABOUT_COMMANDS = (
    f"Replace {PLACEHOLDER} with the path of a new file on the volume, and delete it afterwards. "
    "Never give a device or a file that you need: fio overwrites it."
)


def evidence(result: Result, swept: Container[str] = ()) -> list[Fold]:
    """Of a sweep's run, without the options that were `swept` and what depends on them."""
    jobs = jobs_of(result) if result.jobs or "stages" not in result.workload else {}
    environments = {name: host.environment for name, host in result.hosts.items()}
    stack = Table(["", ""], list(_facts(environments or result.environment)), labels=2)
    folds: dict[str, list[Paragraph | Table]] = {
        "Trials of each depth": _trials(jobs),
        "Start and end of each job, in UTC": [] if swept else _times(jobs),
        "The client and its storage stack": [stack] if stack.rows else [],
        "Options that differ from their defaults": _options(jobs, swept),
        "Repeat it with fio": [] if swept else _commands(jobs),
    }
    return [
        *trial_folds(result),
        *(Fold(title, blocks) for title, blocks in folds.items() if blocks),
    ]


def _trials(jobs: Mapping[str, Result]) -> list[Paragraph | Table]:
    rows = [
        [
            name,
            f"{trial['depth']:,}",
            f"{trial['threads']:,}",
            f"{trial['iops']:,.0f}",
            format_throughput(trial["throughput"]),
            format_duration(trial["latency"]),
            "client short of CPU" if trial["client_bound"] else "",
        ]
        for name, job in jobs.items()
        for trial in job.details.get("trials", ())
    ]
    headings = ["job", "depth", "threads", "ops/s", "throughput", "mean latency", ""]
    return [Paragraph(_ABOUT_TRIALS, "note"), Table(headings, rows, remarks=True)] if rows else []


def _times(jobs: Mapping[str, Result]) -> list[Paragraph | Table]:
    """Of the measured time, which follows the warm-up."""
    rows = [[name, _utc(job.started), _utc(job.time_at(job.seconds))] for name, job in jobs.items()]
    return [Table(["job", "start", "end"], rows, labels=3)] if rows else []


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _options(jobs: Mapping[str, Result], swept: Container[str]) -> list[Paragraph | Table]:
    """What all the jobs share is given once."""
    changed = {name: _changed(job, swept) for name, job in jobs.items()}
    first = next(iter(changed.values()), [])
    shared = [text for text in first if all(text in own for own in changed.values())]
    rows = {"every job" if len(jobs) > 1 else "": shared}
    if len(jobs) > 1:
        rows |= {name: [t for t in own if t not in shared] for name, own in changed.items()}
    cells = [[name, "; ".join(texts)] for name, texts in rows.items() if texts]
    return [Table(["", ""], cells, labels=2)] if cells else []


def _changed(job: Result, swept: Container[str]) -> list[str]:
    options = job.options.options()
    return [
        f"{name} = {option_text(name, saved_without_secrets(name, value))}"
        for name, value in job.workload.items()
        if name in options
        and name not in swept
        and value not in (None, "", [], options[name].default)
    ]


def _commands(jobs: Mapping[str, Result]) -> list[Paragraph | Table]:
    blocks: list[Paragraph | Table] = []
    for name, job in jobs.items():
        # Another tool's report does not give all of its options.
        if job.workload.get("kind") != "block" or "imported" in job.details:
            continue
        try:
            blocks.append(Paragraph(fio_command(job.options, name or "job"), "command"))
        except Refused as error:
            blocks.append(Paragraph(f"No command repeats {name or 'this job'}: {error}.", "text"))
    return [Paragraph(_ABOUT_COMMANDS, "note"), *blocks] if blocks else []


def _facts(facts: Mapping[str, Any], prefix: str = "") -> Iterator[list[str]]:
    """Nested values by their dotted names, without those that are unset."""
    for name, value in facts.items():
        if isinstance(value, list) and value and all(isinstance(part, dict) for part in value):
            value = value[0] if len(value) == 1 else {str(i): v for i, v in enumerate(value, 1)}
        if isinstance(value, Mapping):
            yield from _facts(value, f"{prefix}{name}.")
        elif name == "memory" and isinstance(value, int):
            yield [prefix + name, format_size(value)]
        elif value not in (None, "", []):
            yield [prefix + name, option_text(name, saved_without_secrets(name, value))]
