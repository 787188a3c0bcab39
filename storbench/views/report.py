"""One self-contained page: verdicts and findings, then each result's metrics and plots."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import storbench
from storbench.base.errors import Refused
from storbench.base.outputs import check_writable, write_atomically
from storbench.base.units import (
    format_count,
    format_duration,
    format_throughput,
    throughput_in,
)
from storbench.gates.comparison import Comparison
from storbench.gates.file import Gates
from storbench.results.display import Displayed
from storbench.results.downtime import Pause
from storbench.results.measurement import inputs_of
from storbench.results.result import Result
from storbench.results.series import Floats
from storbench.sweeps.sweep import Sweep
from storbench.views.choice import Choice, by_title
from storbench.views.diagnosis import diagnosis, name_of
from storbench.views.display import document_of
from storbench.views.document import (
    Document,
    DocumentBlock,
    Fold,
    Notice,
    Paragraph,
    notices_in,
)
from storbench.views.evidence import evidence
from storbench.views.frames import history_records, named_records, save_csv
from storbench.views.gates import verdict_of
from storbench.views.history import History
from storbench.views.markup import STYLE, element, to_html, to_markdown, wrap
from storbench.views.result import (
    is_qualification,
    limit_blocks,
    metric_blocks,
    notices_of_failures,
    result_notices,
    unit_of_limits,
    verdict_blocks,
)

Shown: TypeAlias = Result | Sweep | Comparison | Gates

MAX_SECTIONS = 100
MOST_PLOTTED = 8  # results; each takes half a second to draw
TITLE = "Storage performance report"
_WIDTH, _HEIGHT, _POINTS = 400, 48, 50  # of a sketch

_PAGE_STYLE = """
:root{color-scheme:light}
body{font:15px system-ui,sans-serif;color:#1c1f23;background:#fff;margin:0 auto;max-width:1180px;
padding:2.2em 1.5em 3em}
h1{font-size:1.9em;margin:0;letter-spacing:-.01em}
h2{font-size:1.3em;margin:1.8em 0 .5em;padding-top:.9em;border-top:1px solid #d5d9dd}
h3{font-size:1em;margin:1em 0 .3em}
.tiles{display:flex;flex-wrap:wrap;gap:.7em;margin:.9em 0}
.tiles div{flex:1 1 9em;background:#f3f5f7;border-radius:6px;padding:.7em 1em;color:#5f666d}
.tiles b{display:block;font-size:1.6em;color:#1c1f23;white-space:nowrap}
.pair{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(430px,100%),1fr));
gap:1em 1.5em;margin:1em 0;align-items:start}
.pair img{width:100%;break-inside:avoid}
.pair.choice{grid-template-columns:repeat(auto-fill,minmax(min(310px,100%),1fr))}
.summary td:first-child{min-width:7em}
.summary.choice td:first-child{min-width:12em}
div.sb .summary.choice th.sb-figure{white-space:normal;overflow-wrap:anywhere;max-width:12em;
min-width:6em;opacity:1;font-weight:600}
.verdict{margin:1.2em 0;padding:.5em 1.1em;border-left:6px solid #d0341c;background:#d0341c12}
.verdict.pass{border-left-color:#00875a;background:#00875a12}
.verdict.none{border-left-color:#8a9199;background:#f3f5f7}
.verdict .sb-verdict{font-size:1.4em}
.verdict .sb-text{font-size:1.08em;max-width:62em}
.facts table{font-size:.88em!important}
.facts td:first-child{white-space:nowrap}
.facts td:last-child{overflow-wrap:anywhere!important}
@media print{body{font-size:11px;padding:0}.pair{grid-template-columns:1fr 1fr}
h2,summary{break-after:avoid}tr,.unsplit,.verdict,.sb-command,.sb-notice{break-inside:avoid}
h2{margin:.8em 0 .2em;padding-top:.5em}.pair{gap:.3em 1.5em}
div.sb table th,div.sb table td{padding:.05em .7em}div.sb p.sb-note{margin:.1em 0}
.pair.choice{grid-template-columns:1fr 1fr 1fr}
.unprinted,.brief img:nth-child(n+9){display:none}
.unfolded ::details-content{content-visibility:visible}
.unfolded summary{list-style:none;color:inherit;font-weight:600;margin-top:1em}}
"""
# The page may fetch nothing and run nothing, wherever it is opened.
_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">"""


def report(
    shown: Shown | Sequence[Shown] | Mapping[str, Shown],
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    unit: str | None = None,
    trend: bool = False,
) -> Choice | History | None:
    """Write a result, a sweep or a comparison, or a list or a dict of them, as one HTML page.

    Several results are compared as candidates or, with `trend`, shown by date, and that summary is
    returned. A `path` that ends in .md gets Markdown, without the plots, and one in .csv the
    metrics. `unit` is MiB/s or MB/s.
    """
    named = _by_name(shown)
    summary = History.of(named) if trend else Choice.of(named)
    check_writable(path)
    sources = [source for item in named.values() for source in sources_of(item)]
    if os.fspath(path).lower().endswith(".csv"):
        records = history_records(summary) if isinstance(summary, History) else named_records(named)
        save_csv(records, path, sources)
        return summary
    if not title:
        qualified = _lone_qualification(named)
        title = f"Qualification of {name_of(qualified)}" if qualified else TITLE
    with throughput_in(unit or (summary.unit if summary else unit_of_limits(*named.values()))):
        if os.fspath(path).lower().endswith(".md"):
            text = to_markdown(_as_one_document(named, title, summary))
        else:
            text = _page(_body(named, title, summary), title)
    write_atomically(path, text, inputs=inputs_of(sources))
    return summary


def _by_name(shown: Shown | Sequence[Shown] | Mapping[str, Shown]) -> dict[str, Shown]:
    if isinstance(shown, list | tuple):
        shown = by_title({f"result {number}": item for number, item in enumerate(shown, 1)})
    named = dict(shown) if isinstance(shown, Mapping) else {type(shown).__name__: shown}
    if not 1 <= len(named) <= MAX_SECTIONS:
        raise Refused(f"a report can't hold {len(named):,} results; give 1 to {MAX_SECTIONS}")
    checked = {}
    for name, item in named.items():
        if not isinstance(item, Shown):
            raise Refused(
                f"can't report this {type(item).__name__}; give a result, a sweep or a "
                "comparison, or a list or a dict of them"
            )
        checked[str(name)] = item
    return checked


def report_validation(validation: Displayed, path: str) -> None:
    """Its page is its summary: it has no plots, and no place among other results."""
    title, document = "Validation of a store", document_of(validation)
    if path.lower().endswith(".md"):
        write_atomically(path, to_markdown([Paragraph(title, "heading"), *document]))
    else:
        write_atomically(path, _page([element("h1", title), to_html(document)], title))


def sources_of(item: Shown) -> Sequence[Result | Sweep]:
    """The results or sweeps that record which files its runs used."""
    if isinstance(item, Comparison):
        return item.sides
    return [item] if isinstance(item, Sweep) else _runs(item)


def _page(parts: Iterable[str], title: str) -> str:
    body = "\n".join(parts)
    head = _HEAD + element("title", title) + wrap("style", STYLE + _PAGE_STYLE)
    page = wrap("head", head) + wrap("body", wrap("div", body, "sb"))
    return f'<!doctype html>\n<html lang="en">{page}</html>\n'


def _details_of(gates: Gates) -> Iterator[tuple[str, Shown]]:
    """A section for each test that there is room for, the failed ones first."""
    for gate in sorted(gates.tests, key=lambda gate: gate.verdict != "fail")[:MAX_SECTIONS]:
        if gate.result is not None:
            yield gate.id, gate.result
        if gate.comparison is not None:
            yield f"{gate.id}, compared", gate.comparison


def _as_one_document(
    named: Mapping[str, Shown], title: str, summary: Choice | History | None
) -> Document:
    blocks: list[DocumentBlock] = [Paragraph(title, "heading")]
    blocks += document_of(summary) if summary else []
    sections = {} if isinstance(summary, History) else named
    for name, item in sections.items():
        if len(named) > 1:
            blocks.append(Paragraph(name, "heading"))
        blocks += document_of(item)
    return [*blocks, Paragraph(_provenance(named.values()), "note")]


def _body(
    named: Mapping[str, Shown], title: str, summary: Choice | History | None
) -> Iterator[str]:
    yield element("h1", title)
    yield element("p", _provenance(named.values()), "sb-note")
    if summary:
        yield from _summary(summary)
    if isinstance(summary, History):
        return
    if qualified := _lone_qualification(named):
        yield from _diagnosis_page(qualified)
        return
    sections: dict[str, Any] = {}
    answered: set[str] = set()  # in their session's table
    for name, item in named.items():
        if isinstance(item, Gates):
            yield _banner(name if len(named) > 1 else "", document_of(item), verdict_of(item))
            prefix = f"{name}: " if len(named) > 1 else ""
            details = {prefix + test: part for test, part in _details_of(item)}
            sections |= details
            answered |= details.keys()
        else:
            sections[name] = item
        if isinstance(item, Comparison):
            answer = Paragraph(f"{item.verdict.upper()}: {item.headline()}", "verdict")
            yield _banner(name if len(named) > 1 else "", [answer], item.verdict)
    folded = summary.candidates if summary and summary.shares_jobs else {}
    yield from _sections(sections, answered, folded)


def _summary(summary: Choice | History) -> Iterator[str]:
    from storbench.views.plots.pictures import charts

    opening = summary.opening()
    yield _banner("", opening, {"good": "pass", "bad": "fail"}.get(opening[0].tone))
    yield wrap("div", to_html(summary.overview()), f"summary {summary.view}")
    yield wrap("div", "".join(charts(summary)), f"pair {summary.view}")
    yield wrap("div", to_html(summary.details()), f"summary {summary.view}")


def _lone_qualification(named: Mapping[str, Shown]) -> Result | None:
    item, *others = named.values()
    return item if isinstance(item, Result) and is_qualification(item) and not others else None


def _diagnosis_page(result: Result) -> Iterator[str]:
    """The diagnosis and whatever invalidates it, the plots, the figures, and then the evidence."""
    from storbench.views.plots.pictures import pictures

    if result.failed_checks:
        yield _banner("", document_of(result), result.verdict)
        return
    notices, is_pass = result_notices(result), result.verdict == "pass"
    if blocks := diagnosis(result):
        yield _banner("", blocks, result.verdict)
    yield to_html(notice for notice in notices if notice.grave)
    yield wrap("div", "".join(pictures(result)), "pair brief" if is_pass else "pair")
    parts = {
        "Limits": limit_blocks(result),
        "Metrics": metric_blocks(result),
        "Findings": [notice for notice in notices if not notice.grave],
    }
    for heading, blocks in parts.items():
        if blocks:
            yield wrap("div", element("h2", heading) + to_html(blocks), "unsplit")
    # Paper can't be unfolded, and a failure is printed to be sent to the vendor.
    printed = "unprinted" if is_pass else "unfolded"
    yield wrap("div", element("h2", "Evidence") + _particulars(result), printed)


def _sections(
    named: Mapping[str, Any], answered: Container[str], folded: Container[str]
) -> Iterator[str]:
    """The verdicts of those not yet `answered`, the findings, and a section for each."""
    from storbench.views.plots.pictures import pictures

    documents = {name: document_of(item) for name, item in named.items()}
    results = {name: item for name, item in named.items() if isinstance(item, Result)}
    for name in sorted(results, key=lambda name: results[name].verdict == "pass"):
        if name not in folded and (verdict := verdict_blocks(results[name])):
            if name not in answered:
                yield _banner(name if len(named) > 1 else "", verdict, results[name].verdict)
            documents[name] = documents[name][len(verdict) :]
    notices = {name: _split_notices(named[name], blocks) for name, blocks in documents.items()}
    yield from _findings(
        {name: first for name, (first, _) in notices.items()},
        any(later for _, later in notices.values()),
    )
    by_concern = sorted(results, key=lambda n: results[n].valid and results[n].verdict != "fail")
    sketched = set(by_concern[MOST_PLOTTED:]) if len(results) > 2 * MOST_PLOTTED else set()
    for name, item in named.items():
        plots = _sketches(item) if name in sketched else pictures(item)
        grave = [n for n in notices_in(documents[name]) if n.grave] if len(named) > 1 else []
        section = to_html(grave) + "".join(_section(item, documents[name], plots, notices[name][1]))
        if name in folded:
            yield wrap("details", element("summary", f"{name} in full") + section, "unprinted")
        else:
            yield element("h2", name) + section


def _section(
    item: Shown, document: Document, plots: Iterable[str], notices: Document
) -> Iterator[str]:
    if isinstance(item, Result) and item.ops and not item.ran_in_turn:
        yield _tiles(item)
    yield to_html(block for block in document if not isinstance(block, Notice | Fold))
    yield wrap("div", "".join(plots), "pair")
    if notices:
        yield element("h3", "Other findings") + to_html(notices)
    yield _particulars(item)


def _banner(name: str, blocks: Document, verdict: str | None) -> str:
    tone = {"pass": "pass", "fail": "fail", "invalid": "fail"}.get(verdict or "", "none")
    return wrap("div", (element("h3", name) if name else "") + to_html(blocks), f"verdict {tone}")


def _split_notices(item: Shown, document: Document) -> tuple[list[Notice], list[Notice]]:
    """Those to show first, and those that don't bear on the item's verdict."""
    notices = notices_in(document)
    if not (isinstance(item, Result) and item.verdict):
        return notices, []
    first = [notice for notice in notices if notice.grave]
    first += (notice for notice in notices_of_failures(item) if not notice.grave)
    labels = {notice.label for notice in first}
    return first, [notice for notice in notices if notice.label not in labels]


def _runs(item: Shown) -> list[Result]:
    if isinstance(item, Comparison):
        return [item.new]
    if isinstance(item, Gates):
        return [gate.result for gate in item.tests if gate.result is not None]
    return item.results if isinstance(item, Sweep) else [item]


def _provenance(items: Iterable[Shown]) -> str:
    runs = [run for item in items for run in _runs(item)]
    days = sorted({f"{run.started:%Y-%m-%d}" for run in runs})
    hosts = dict.fromkeys(str(run.environment["host"]) for run in runs if "host" in run.environment)
    when = f"Measured {' to '.join(dict.fromkeys([days[0], days[-1]]))}" if days else "Not measured"
    where = f" from {', '.join(hosts)}" if hosts else ""
    if hosts and not all("host" in run.environment for run in runs):
        where = f", partly{where}"
    return f"{when}{where}. Report by storbench {storbench.__version__}."


def _findings(named: Mapping[str, list[Notice]], has_more: bool) -> Iterator[str]:
    found = {name: notices for name, notices in named.items() if notices}
    if has_more and not found:
        return
    yield element("h2", "Findings")
    if not found:
        yield element("p", "None: no check found a reason to doubt these metrics.")
    groups = _by_owners(found)
    for names in sorted(groups, key=lambda names: not any(n.grave for n in groups[names])):
        if len(named) > 1:
            yield element("h3", ", ".join(names))
        yield to_html(groups[names])


def _by_owners(named: Mapping[str, list[Notice]]) -> dict[tuple[str, ...], list[Notice]]:
    """Each notice once, under all the names that have it."""
    groups: dict[tuple[str, ...], list[Notice]] = {}
    for notice in dict.fromkeys(notice for notices in named.values() for notice in notices):
        groups.setdefault(tuple(name for name in named if notice in named[name]), []).append(notice)
    return groups


def _tiles(result: Result) -> str:
    name, timed = ("sync latency", result["sync"]) if result.syncs else ("latency", result)
    figures = {
        "operations per second": format_count(result.iops),
        "throughput": format_throughput(result.throughput),
        f"median {name}": format_duration(timed.latency.p50),
        f"p99 {name}": format_duration(timed.latency.p99),
        "errors": f"{result.errors:,}" if result.errors else "-",
        "downtime": format_duration(result.downtime) if result.downtime else "-",
    }
    known = {label: value for label, value in figures.items() if value != "-"}
    tiles = (wrap("div", element("b", value) + label) for label, value in known.items())
    return wrap("div", "".join(tiles), "tiles")


def _particulars(item: Shown) -> str:
    """Enough to run it again. The runs of a sweep differ only in what its table shows."""
    runs = _runs(item)
    swept = item.swept if isinstance(item, Sweep) else ()
    return wrap("div", to_html(evidence(runs[0], swept)), "facts") if runs else ""


def _sketches(result: Result) -> Iterator[str]:
    """Small lines of its rate and p99 over time, for a page of too many results to plot in full."""
    if not result.ops or result.timeline.reported is not None:
        return
    timeline = result.timeline.coarsened(_POINTS)
    lines = {
        "Operations per second": (timeline.iops, format_count),
        "p99 latency": (timeline.percentile(99), format_duration),
    }
    for name, (values, text_of) in lines.items():
        yield _sketch(name, timeline.edges, values, text_of, result.pauses)


def _sketch(
    name: str, edges: Floats, values: Floats, text_of: Callable[[float], str], pauses: list[Pause]
) -> str:
    """Steps on a scale from zero. An interval in which nothing completed is drawn at zero."""
    values = np.nan_to_num(values)
    xs = np.repeat(edges, 2)[1:-1] / edges[-1] * _WIDTH
    ys = np.repeat(1 - values / (values.max() or 1), 2) * (_HEIGHT - 2) + 1
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    shape = f'<polygon points="0,{_HEIGHT} {points} {_WIDTH},{_HEIGHT}" fill="#0072b21a"/>'
    shape += f'<polyline points="{points}" fill="none" stroke="#0072b2"/>'
    for left, width in np.reshape(pauses, (-1, 2)) / edges[-1] * _WIDTH:
        place = f'x="{left:.1f}" width="{max(width, 1):.1f}" height="{_HEIGHT}"'
        shape += f'<rect {place} fill="#d55e0040"/>'
    caption = f"{name} over {format_duration(edges[-1])}, from 0 to {text_of(values.max())}"
    picture = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">{shape}</svg>'
    return wrap("div", element("p", caption, "sb-note") + picture)
