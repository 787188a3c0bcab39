"""One result from several: the jobs of a plan, or repeated runs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from storbench.base.findings import MOST_JOBS_QUOTED, merged
from storbench.results.measurement import Details
from storbench.results.result import Result
from storbench.results.timeline import Timeline


def summed(parts: Mapping[str, Result], timeline: Timeline, most_quoted: int = 1) -> Result:
    """What adds up, added; a part that fell short makes the whole fall short, and is named."""
    results = list(parts.values())
    short = [(name, part) for name, part in parts.items() if part.status != "complete"]
    failed = [(name, part) for name, part in short if part.status == "failed"]
    name, worst = (failed or short or list(parts.items()))[0]
    named = worst.status == "failed" and len(parts) > 1
    return Result(
        timeline,
        workload=results[0].workload,
        environment=results[0].environment,
        status=worst.status,
        reason=f"{name}: {worst.reason}" if named else worst.reason,
        started=min(part.started for part in results),
        cpu_seconds=sum(part.cpu_seconds for part in results),
        error_kinds=_added(part.error_kinds for part in results),
        counters=_added(part.counters for part in results),
        details=_zero_reads(results),
    ).with_findings(merged({name: part.findings for name, part in parts.items()}, most_quoted))


def _zero_reads(results: Sequence[Result]) -> Details:
    readers = [(part["read"].ops, part.details) for part in results if "read" in part]
    zeros = sum(reads * details.get("zero_reads", 0) for reads, details in readers)
    return {"zero_reads": zeros / sum(reads for reads, _ in readers)} if zeros else {}


def _added(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for count in counts:
        total.update(count)
    return dict(total)


def overlaid(parts: Iterable[Result]) -> Timeline:
    """The timeline of results that ran at once."""
    results = list(parts)
    first = min(part.started for part in results)
    return Timeline.overlay([((r.started - first).total_seconds(), r.timeline) for r in results])


def join_jobs(stages: Sequence[Mapping[str, Result]]) -> Result:
    jobs = {name: result for stage in stages for name, result in stage.items()}
    described = [{name: job.workload for name, job in stage.items()} for stage in stages]
    timeline = Timeline.chain([overlaid(stage.values()) for stage in stages])
    whole = summed(jobs, timeline, MOST_JOBS_QUOTED)
    hosts = {
        host: join_jobs([part for stage in stages if (part := _on_host(stage, host))])
        for host in _host_names(jobs.values())
    }
    approaches = {name: job.approach for name, job in jobs.items() if job.approach}
    if len(stages) == 1 and len(approaches) == len(jobs):
        whole = replace(whole, approach=join_jobs([approaches]))
    return replace(whole, workload={"kind": "plan", "stages": described}, jobs=jobs, hosts=hosts)


def _host_names(parts: Iterable[Result]) -> Iterable[str]:
    return dict.fromkeys(host for part in parts for host in part.hosts)


def _on_host(parts: Mapping[str, Result], host: str) -> dict[str, Result]:
    return {name: part.hosts[host] for name, part in parts.items() if host in part.hosts}


def pool_runs(runs: Sequence[Result]) -> Result:
    named = {f"run {number}": run for number, run in enumerate(runs, start=1)}
    whole = summed(named, Timeline.chain([run.timeline for run in runs]))
    jobs = {
        name: pool_runs([run.jobs[name] for run in runs if name in run.jobs])
        for name in runs[0].jobs
    }
    hosts = {host: pool_runs(list(_on_host(named, host).values())) for host in _host_names(runs)}
    approaches = [run.approach for run in runs if run.approach]
    if len(approaches) == len(runs):
        whole = replace(whole, approach=pool_runs(approaches))
    return replace(whole, runs=tuple(runs), jobs=jobs, hosts=hosts)


def sampled_parts(result: Result) -> Iterator[Result]:
    """The largest parts that have samples."""
    if result.samples:
        yield result
    else:
        for part in result.runs or result.jobs.values():
            yield from sampled_parts(part)
