"""A result at a glance: its verdict and findings first, then a row for each series."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from storbench.base.findings import INVALIDATING, MOST_JOBS_QUOTED, Finding, merged
from storbench.base.units import (
    format_duration,
    format_moved,
    format_throughput,
    plural,
    throughput_in,
    throughput_unit_of,
)
from storbench.results.limits import Check
from storbench.results.measurement import Metrics
from storbench.results.metrics import jobs_of
from storbench.results.result import Result
from storbench.results.timeline import is_counted
from storbench.results.verdict import Verdict
from storbench.views.diagnosis import diagnosis
from storbench.views.document import VERDICT_TONES, Document, Notice, Paragraph, Table
from storbench.workloads.labels import headline

_LIMIT_HEADINGS = ("metric", "measured", "limit", "difference", "verdict")
_FROM_PROMISE = "Where a figure was promised, the difference is from the promise."
_LATENCIES = ("mean", "p50", "p99", "p99.9", "max")
_TIMINGS = ("ttfb", "service")  # each is a part of its operation's latency
_NEARLY = 0.9  # a part that is this much of the whole gets no row


def document(result: Result) -> Document:
    with throughput_in(unit_of_limits(result)):
        return _document(result)


def _document(result: Result) -> Document:
    if result.failed_checks:
        return [*verdict_blocks(result), Paragraph(result.reason, "note")]
    blocks = [*verdict_blocks(result), *result_notices(result), *metric_blocks(result)]
    if is_qualification(result):
        from storbench.views.evidence import evidence  # it loads the fio dialect

        blocks += evidence(result)
    return blocks


def is_qualification(result: Result) -> bool:
    return "qualified" in result.details


def metric_blocks(result: Result) -> Document:
    role: Literal["note", "title"] = "note" if is_qualification(result) else "title"
    titles = (Paragraph(title, role) for title in _titles(result))
    return [*titles, _table(result), Paragraph(_footer(result), "note")]


def _titles(result: Result) -> list[str]:
    """Jobs that did the same share one. A qualification's verdict has named the target."""
    with_target = not (is_qualification(result) and result.verdict)
    names: dict[str, list[str]] = {}
    for name, job in result.jobs.items():
        names.setdefault(headline(job.workload, with_target), []).append(name)
    titles = [f"{', '.join(alike)}: {title}" for title, alike in names.items()]
    return titles or [headline(result.workload)]


def _table(result: Result) -> Table:
    """Without what only repeats another row."""
    errors = bool(result.errors)
    shown = dict(_syncs_first(result))
    if len(result.hosts) == 1:
        shown = {label: part for label, part in shown.items() if label not in result.hosts}
    cells = []
    for label, figures in shown.items():
        row = metric_cells(figures, _LATENCIES, errors)
        operation, _, timing = label.rpartition(".")
        if timing in _TIMINGS and operation in shown:
            if _is_as_slow(figures, shown[operation]):
                continue
            row[:2] = "", ""  # its rates are those of the operation
        cells.append([_without_echo(label, result), *row])
    return Table(["", *metric_headings(_LATENCIES, errors)], cells)


def _is_as_slow(part: Metrics, whole: Metrics) -> bool:
    return all(
        getattr(part.latency, name) >= _NEARLY * getattr(whole.latency, name)
        for name in ("mean", "p50", "p99")
    )


def _without_echo(label: str, result: Result) -> str:
    """The reads of the job random-read need no more than its name."""
    name, _, series = label.rpartition(" ")
    job = result.jobs.get(name)
    return name if job and list(job.by_op) == [series] and name.endswith(series) else label


def verdict_blocks(result: Result) -> Document:
    """The answer, and each limit beside what was measured."""
    if is_qualification(result):
        return [*diagnosis(result), *limit_blocks(result)]
    if not result.verdict:
        return []
    answer = f"{result.verdict.upper()}: {_answer(result.judge())}"
    return [Paragraph(answer, "verdict", VERDICT_TONES[result.verdict]), *limit_blocks(result)]


def limit_blocks(result: Result) -> Document:
    if not result.verdict:
        return []
    checks = [check for check in result.judge().checks if isinstance(check, Check)]
    cells = [limit_cells(check, names_promise=False) for check in checks]
    notes = [_FROM_PROMISE] if any(check.promised for check in checks) else []
    doubts = dict.fromkeys(check.doubt for check in result.limits if check.doubt)
    return [
        Table(_LIMIT_HEADINGS, cells, remarks=True),
        *(Paragraph(note, "note") for note in notes),
        *(Paragraph(doubt.message, "note") for doubt in doubts if doubt not in result.findings),
        *_unlimited_syncs(result),
    ]


def _answer(verdict: Verdict) -> str:
    limits = plural(len(verdict.checks), "limit")
    if verdict.outcome == "invalid":
        return "this run can't pass any gate"
    if verdict.outcome == "fail":
        return f"{sum(check.outcome == 'fail' for check in verdict.checks):,} of {limits} not met"
    return verdict.with_unknown(f"{limits} met")


def _unlimited_syncs(result: Result) -> Document:
    """A limit on latency that leaves out the syncs is seldom what was meant."""
    timed = {c.rule.metric.plain.series for c in result.limits if c.rule.metric.is_latency}
    if not (result.syncs and "" in timed) or "sync" in timed:
        return []
    p99 = format_duration(result["sync"].latency.p99)
    text = f"These latencies leave out the syncs, whose p99 is {p99}; limit sync.p99 for those."
    return [Paragraph(text, "note")]


def notices_of_failures(result: Result) -> list[Notice]:
    """What may explain the limits that were missed: their own jobs' findings, each kind once."""
    missed = (check.rule.metric for check in result.limits if not check.holds)
    failed = {name for metric in missed for name in metric.parts(result)}
    # A limit that rests on too few operations says so itself.
    found = {
        name: [f for f in job.findings if name in failed and f.code != "too-short"]
        for name, job in jobs_of(result).items()
    }
    return [finding_notice(finding) for finding in merged(found, MOST_JOBS_QUOTED)]


def unit_of_limits(*subjects: object) -> str | None:
    results = (each for each in subjects if isinstance(each, Result))
    return throughput_unit_of(check.limit for result in results for check in result.limits)


def limit_cells(check: Check, names_promise: bool = True) -> tuple[str, ...]:
    bound = check.limit[check.limit.index(check.rule.comparison) :]
    difference = [check.margin, check.breach]
    if names_promise and check.promised and check.margin:
        difference[0] += " promise"
    if check.breach and check.rule.allows(check.value):
        difference = [check.breach]
    cells = check.measured, bound, ", ".join(filter(None, difference)), check.outcome
    return str(check.rule.metric), *cells


def headlines(result: Result) -> dict[str, Result]:
    """The parts whose totals mean something: the result, or its jobs if they ran in turn."""
    return dict(result.jobs) if result.ran_in_turn else {"": result}


def _syncs_first(result: Result) -> list[tuple[str, Metrics]]:
    """Within each job that waits for its syncs."""
    parts = result.jobs if len(result.jobs) > 1 else {"": result}
    shown = rows(result)
    labels = [label for label, _ in shown]
    for name, job in parts.items():
        if job.syncs:
            places = [labels.index(f"{name} {series}".lstrip()) for series in job.by_op]
            shown.insert(places[0], shown.pop(labels.index(f"{name} sync".lstrip())))
    return shown


def finding_notice(finding: Finding) -> Notice:
    grave = finding.invalidates and not finding.accepted
    briefs = {"null-engine": "No I/O was done", "imported": "Imported from another tool"}
    cause = INVALIDATING.get(finding.code, finding.code)
    brief = f"INVALID: {cause}" if grave else briefs.get(finding.code, "")
    return Notice(finding.label, finding.message, grave, brief)


def notices(
    status: str, reason: str, findings: Iterable[Finding], runs: Iterable[Result]
) -> list[Notice]:
    """The gravest first."""
    found = []
    if status != "complete":
        why = "" if reason == status else reason
        found.append(Notice(f"{status.upper()}: partial result.", why, True, "Partial result"))
    runs = list(runs)
    found += [*map(finding_notice, findings), *outage_notices(runs)]
    unknown = {code: why for run in runs for code, why in run.unknown.items()}
    for code, why in unknown.items():
        found.append(Notice(f"{Verdict.unknown_whether(code)}:", why, False))
    return found


def outage_notices(runs: Sequence[Result]) -> list[Notice]:
    """Rates and latencies are of the operations that succeeded, so these go beside them."""
    found = []
    if errors := sum(run.errors for run in runs):
        share = errors / (errors + sum(run.ops for run in runs))
        message = f"{share * 100:.3g}% of the operations failed, and are in no rate or latency."
        found.append(Notice(f"{plural(errors, 'error')}:", message, False, plural(errors, "error")))
    if down := [run for run in runs if run.downtime > 0]:
        brief = f"downtime {format_duration(sum(run.downtime for run in down))}"
        pauses = [pause.seconds for run in down for pause in run.pauses]
        longest = f", the longest of {format_duration(max(pauses))}" if len(pauses) > 1 else ""
        found.append(Notice(f"{brief}:", f"{plural(len(pauses), 'pause')}{longest}.", False, brief))
    return found


def result_notices(result: Result) -> list[Notice]:
    return notices(result.status, result.reason, result.findings, [result])


def metric_headings(latencies: Sequence[str], errors: bool) -> list[str]:
    headings = ["ops/s", "throughput", *latencies]
    return [*headings, "errors"] if errors else headings


def metric_cells(figures: Metrics, latencies: Sequence[str], errors: bool) -> list[str]:
    cells = [
        f"{figures.iops:,.0f}" if figures.iops >= 100 else f"{figures.iops:.2f}",
        format_throughput(figures.throughput) if figures.bytes else "",
        *(format_duration(getattr(figures.latency, name)) for name in latencies),
    ]
    return [*cells, f"{figures.errors:,}"] if errors else cells


def rows(result: Result) -> list[tuple[str, Metrics]]:
    """What a table of this result shows, each with its label."""
    parts = result.jobs if len(result.jobs) > 1 else {"": result}
    labelled = [
        (f"{part} {name}".lstrip(), name, figures)
        for part, job in parts.items()
        for name, figures in job.by_op.items()
    ]
    shown: list[tuple[str, Metrics]] = [(label, figures) for label, _, figures in labelled]
    if result.ran_in_turn:
        return shown + [
            (f"{name} {host}", part)
            for name, job in parts.items()
            for host, part in job.hosts.items()
        ]
    if sum(is_counted(name) for _, name, _ in labelled) > 1:
        shown.append(("total", result))
    return shown + list(result.hosts.items())


def _footer(result: Result) -> str:
    ops = plural(result.ops, "operation")
    parts = [f"{ops} and {format_moved(result.bytes)} in {result.seconds:.2f} s"]
    jobs = result.jobs if len(result.jobs) > 1 else headlines(result)
    for name, job in jobs.items():
        if (steady := job.details.get("steady")) and job.approach:
            state = "steady" if steady["reached"] else "last window"
            parts.append(
                f"{name} {state} from {steady['start']:.4g} s to {steady['end']:.4g} s".lstrip()
            )
    if result.runs and not result.ran_in_turn:
        rates = [run.iops for run in result.runs]
        parts.append(f"{len(rates)} runs from {min(rates):,.0f} to {max(rates):,.0f} ops/s")
    # In a shorter run, starting and ending take more CPU than the load.
    if result.ops and result.seconds >= 0.01 and not math.isnan(result.cpu_seconds):
        each = format_duration(result.cpu_seconds / result.ops)
        parts.append(f"CPU {each} per operation, {result.cpu_seconds / result.seconds:.2f} cores")
    if result.error_kinds:
        parts.append("errors: " + ", ".join(f"{n:,} {k}" for k, n in result.error_kinds.items()))
    events = {name: n for name, n in result.counters.items() if n and not name.endswith("_ns")}
    parts += (f"{name.replace('_', ' ')} {count:,}" for name, count in events.items())
    return "; ".join(parts)
