"""One self-contained page: findings, then each result's figures, plots and environment."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import storbench
from storbench.base.errors import Refused
from storbench.base.outputs import check_writable, write_atomically
from storbench.base.units import format_count, format_duration, format_size, format_throughput
from storbench.gates.comparison import Comparison
from storbench.results.inputs import check_results
from storbench.results.result import Result
from storbench.sweeps.sweep import Sweep
from storbench.views.display import document_of
from storbench.views.document import Notice, Table, notices_in
from storbench.views.html import STYLE, element, to_html, wrap
from storbench.views.result import metric_cells, metric_headings
from storbench.workloads.labels import option_text

Shown: TypeAlias = Result | Sweep | Comparison

MAX_SECTIONS = 100
TITLE = "Storage performance report"
_LATENCIES = ("p50", "p99", "p99.9", "max")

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
.facts{font-size:.88em}
.facts table{width:100%}
.facts td:last-child{overflow-wrap:anywhere!important}
summary{cursor:pointer;color:#0072b2}
@media print{body{font-size:11px;padding:0}.pair{grid-template-columns:1fr 1fr}
h2{break-after:avoid}}
"""
# The page may fetch nothing and run nothing, wherever it is opened.
_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">"""


def report(
    shown: Shown | Mapping[str, Shown], path: str | os.PathLike[str], *, title: str = TITLE
) -> None:
    """Write a result, a sweep or a comparison, or a dict of them by name, as one HTML page."""
    named = dict(shown) if isinstance(shown, Mapping) else {type(shown).__name__: shown}
    if not 1 <= len(named) <= MAX_SECTIONS:
        raise Refused(f"a report can't hold {len(named):,} results; give 1 to {MAX_SECTIONS}")
    for item in named.values():
        if not isinstance(item, Shown):
            raise Refused(
                f"can't report this {type(item).__name__}; give a result, a sweep or a "
                "comparison, or a dict of them by name"
            )
        sides = (item.old, item.new) if isinstance(item, Comparison) else (item,)
        check_results(path, [side for side in sides if side is not None])
    check_writable(path)
    body = "\n".join(_body({str(name): item for name, item in named.items()}, title))
    head = _HEAD + element("title", title) + wrap("style", STYLE + _PAGE_STYLE)
    page = wrap("head", head) + wrap("body", wrap("div", body, "sb"))
    write_atomically(path, f'<!doctype html>\n<html lang="en">{page}</html>\n')


def _body(named: Mapping[str, Shown], title: str) -> Iterator[str]:
    from storbench.views.plots.pictures import pictures, side_by_side

    yield element("h1", title)
    yield element("p", _provenance(named.values()), "sb-note")
    documents = {name: document_of(item) for name, item in named.items()}
    yield from _findings({name: notices_in(blocks) for name, blocks in documents.items()})
    results = {name: item for name, item in named.items() if isinstance(item, Result)}
    if len(results) > 1:
        yield element("h2", "Side by side") + to_html([_overview(results)])
        yield wrap("div", "".join(side_by_side(results)), "pair")
    for name, item in named.items():
        yield element("h2", name)
        if len(named) > 1:
            yield to_html(notice for notice in notices_in(documents[name]) if notice.grave)
        yield _tiles(item) if isinstance(item, Result) and item.ops else ""
        yield to_html(block for block in documents[name] if not isinstance(block, Notice))
        yield wrap("div", "".join(pictures(item)), "pair")
        yield _particulars(item, opened=len(named) == 1)


def _runs(item: Shown) -> list[Result]:
    if isinstance(item, Comparison):
        return [item.new]
    return item.results if isinstance(item, Sweep) else [item]


def _provenance(items: Iterable[Shown]) -> str:
    runs = [run for item in items for run in _runs(item)]
    days = sorted({f"{run.started:%Y-%m-%d}" for run in runs})
    hosts = dict.fromkeys(str(run.environment["host"]) for run in runs if "host" in run.environment)
    when = f"Measured {' to '.join(dict.fromkeys([days[0], days[-1]]))}" if days else "Not measured"
    where = f" from {', '.join(hosts)}" if hosts else ""
    return f"{when}{where}. Report by storbench {storbench.__version__}."


def _findings(named: Mapping[str, list[Notice]]) -> Iterator[str]:
    found = {name: notices for name, notices in named.items() if notices}
    yield element("h2", "Findings")
    if not found:
        yield element("p", "None: no check found a reason to doubt these metrics.")
    for name in sorted(found, key=lambda name: not any(notice.grave for notice in found[name])):
        if len(named) > 1:
            yield element("h3", name)
        yield to_html(found[name])


def _overview(results: Mapping[str, Result]) -> Table:
    errors = any(result.errors for result in results.values())
    rows = [
        [name, *metric_cells(run, _LATENCIES, errors), "" if run.valid else "INVALID"]
        for name, run in results.items()
    ]
    return Table(["", *metric_headings(_LATENCIES, errors), ""], rows, remarks=True)


def _tiles(result: Result) -> str:
    figures = {
        "operations per second": format_count(result.iops),
        "throughput": format_throughput(result.throughput),
        "median latency": format_duration(result.latency.p50),
        "p99 latency": format_duration(result.latency.p99),
    }
    tiles = (wrap("div", element("b", value) + name) for name, value in figures.items())
    return wrap("div", "".join(tiles), "tiles")


def _particulars(item: Shown, opened: bool) -> str:
    """Enough to run it again. The runs of a sweep differ only in what its table shows."""
    runs = _runs(item)
    if not runs:
        return ""
    first = runs[0]
    swept = item.swept if isinstance(item, Sweep) else ()
    workload = {"started": f"{first.started:%Y-%m-%d %H:%M:%S %Z}"} | (
        {name: job.workload for name, job in first.jobs.items()} or dict(first.workload)
    )
    environments = {name: host.environment for name, host in first.hosts.items()}
    parts = {
        "Workload": [row for row in _facts(workload) if row[0].rpartition(".")[2] not in swept],
        "Environment": list(_facts(environments or first.environment)),
    }
    columns = (
        wrap("div", element("h3", name) + to_html([Table(["", ""], rows, labels=2)]))
        for name, rows in parts.items()
    )
    summary = element("summary", "Workload and environment")
    content = summary + wrap("div", "".join(columns), "pair facts")
    return f"<details open>{content}</details>" if opened else wrap("details", content)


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
            yield [prefix + name, option_text(name, value)]
