"""Which metrics a workload can give, so that a wrong name is refused before the run."""

from collections.abc import Iterable

from storbench.block.workload import Block
from storbench.errors import Refused
from storbench.gates.limits import parse_limit
from storbench.gates.metrics import Metric
from storbench.plan import Work, as_plan
from storbench.s3.traffic import Traffic
from storbench.s3.transfer import Transfer
from storbench.s3.workload import MAX_OBJECT_SIZE, S3
from storbench.workload import Workload


def check_limits(texts: Iterable[str], *works: Work) -> None:
    """Refuse a limit that is malformed, or whose metric none of `works` can give."""
    check_metrics([parse_limit(text).metric for text in texts], *works)


def check_metrics(metrics: Iterable[Metric], *works: Work) -> None:
    """Refuse a metric that none of `works` can give."""
    for metric in metrics:
        if not metric.plain.series:
            continue
        known = {name: series for work in works for name, series in _expected(work).items()}
        series = known.get(metric.series, known.get(metric.plain.series))
        if series is None:
            names = ", ".join(filter(None, known))
            raise Refused(f"{metric}: this workload has no {metric.series}; it has {names}")
        metric.check_applies_to(series)


def _expected(work: Work) -> dict[str, str]:
    """The names that `series_of` can give for the result, each with the series that it reads."""
    if isinstance(work, Workload):
        return {name: name for name in ("", *_series(work))}
    jobs = {name: _expected(job) for name, job in as_plan(work).jobs.items()}
    totals = {name: name for job in jobs.values() for name in job}
    found = dict(totals)
    for name, job in jobs.items():
        label = f"jobs.{name}" if name in totals else name
        found |= {f"{label}.{series}" if series else label: series for series in job}
    return found


def _series(workload: Workload) -> list[str]:
    if isinstance(workload, Block):
        return _block_series(workload)
    if not isinstance(workload, S3 | Transfer):
        raise Refused(f"the metrics of {type(workload).__name__} are not known before its run")
    # The sizes of files and of existing objects are not known yet, so any may need parts.
    sizes = [MAX_OBJECT_SIZE]
    if isinstance(workload, S3):
        mix = workload.mix
        sizes = sizes if workload.existing else list(workload.sizes)
    else:
        mix = {"put" if workload.kind == "upload" else "get": 1}
    traffic = Traffic(mix=mix, objects=1, sizes=sizes, part_size=workload.part_size or 0)
    return traffic.series(workload.rate is not None, workload.endpoints)


def _block_series(block: Block) -> list[str]:
    reads, writes = block.read_share > 0 or block.verify_backlog, block.read_share < 1
    ops = [op for op, runs in (("read", reads), ("write", writes)) if runs]
    syncs = ["sync"] if block.end_fsync or (writes and (block.fsync or block.fdatasync)) else []
    return [*ops, *syncs, *(f"{op}.service" for op in ops if block.rate)]
