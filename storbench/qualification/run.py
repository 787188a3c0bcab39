"""`qualify`: suites and a promise as one plan with limits, and its run."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from statistics import fmean
from typing import Any

from storbench.base.errors import Interrupted, Refused, RunFailed
from storbench.base.findings import Finding, finding
from storbench.base.options import parse_path
from storbench.base.progress import Progress, Watched, Watchers
from storbench.base.units import parse_rate, parse_share, parse_size, parse_throughput
from storbench.block.target import probe_path
from storbench.qualification.depth import trial_seconds, with_best_depth
from storbench.qualification.inspection import inspect
from storbench.qualification.suite import Suite, SuiteJob, load_suite
from storbench.results.metadata import Qualified
from storbench.results.result import Result
from storbench.results.shape_checks import rate_shift
from storbench.runner.driver import check_workload
from storbench.runner.expected import check_limits
from storbench.runner.progress import progress_for
from storbench.runner.run import Live, calling, prepare, run
from storbench.runner.timeouts import probe_with_timeout
from storbench.s3.aliases import is_store
from storbench.workloads.block import Block
from storbench.workloads.files import Files
from storbench.workloads.plan import Plan
from storbench.workloads.s3 import S3
from storbench.workloads.workload import Workload

DEFAULT_SIZE = 8 * 2**30  # of the scratch file, unless that is over half the free space
DEFAULT_TOLERANCE = 0.05
_USUAL_TRIALS = 4
_MIB = 2**20

Suites = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]


def qualify(
    target: str | os.PathLike[str],
    suites: Suites = (),
    *,
    iops: float | str | None = None,
    throughput: float | str | None = None,
    tolerance: float | str = DEFAULT_TOLERANCE,
    progress: Progress | bool | None = None,
    live: Live = None,
    **options: Any,
) -> Result:
    """Run suites on a directory, file, device or s3:// URL, and return a Result with a `verdict`.

    `iops` and `throughput` are what was promised, to be met within `tolerance`. `options`, such as
    `size`, `duration`, `destroy_data` or `endpoint_url`, are set in every job. `progress` and
    `live` are as for `run`.
    """
    qualification = Qualification(target, suites, iops, throughput, tolerance, **options)
    with calling(live, progress_for(progress)) as watched:
        return qualification.run(watched)


class Qualification:
    """Making one checks the suites and the target, and changes nothing."""

    def __init__(
        self,
        target: str | os.PathLike[str],
        suites: Suites = (),
        iops: float | str | None = None,
        throughput: float | str | None = None,
        tolerance: float | str = DEFAULT_TOLERANCE,
        **options: Any,
    ) -> None:
        self._target, self._options = parse_path(target), options
        self._is_store = is_store(self._target)
        self._kind = "bucket" if self._is_store else _kind_of(self._target)
        names = [suites] if isinstance(suites, str | os.PathLike) else list(dict.fromkeys(suites))
        self._suites = [
            load_suite(name) for name in names or ["store" if self._is_store else "volume"]
        ]
        self._tolerance = parse_share(tolerance)
        if not self._tolerance < 1:
            raise Refused(f"tolerance: {tolerance!r} is out of range; use a share such as 5%")
        given = {"iops": iops, "throughput": throughput}
        self._promises = {
            name: _promise(name, value) for name, value in given.items() if value is not None
        }
        self._rules: dict[str, SuiteJob] = {}
        self.skipped: list[str] = []
        self._dataset = max(suite.dataset for suite in self._suites)
        if self._dataset and "size" in options:
            self._dataset = parse_size(options.pop("size"))
        self._failed_checks: list[str] = []
        self.plan = Plan([{name: job} for suite in self._suites for name, job in self._jobs(suite)])
        self.limits = self._limits()
        check_limits(self.limits, self.plan)
        inspects = any(suite.inspect for suite in self._suites)
        self._inspection = inspect(self._target) if inspects else None

    def _jobs(self, suite: Suite) -> Iterable[tuple[str, Workload]]:
        if (suite.kind == "s3") != self._is_store:
            wanted = "an s3:// URL" if suite.kind == "s3" else "a directory, a file or a device"
            raise Refused(f"suite {suite.name} needs {wanted}, not {self._target}")
        if suite.kind == "files" and self._kind != "directory":
            raise Refused(f"suite {suite.name} needs a directory, not {self._target}")
        runnable = 0
        for job_name, rules in suite.jobs.items():
            name = f"{suite.name}-{job_name}" if len(self._suites) > 1 else job_name
            job = self._workload(suite.kind, rules)
            if (
                self._kind == "device"
                and job.changes_data
                and not self._options.get("destroy_data")
            ):
                if rules.limits or rules.required:
                    raise self._needs_consent(suite)
                self.skipped.append(name)
                continue
            runnable += 1
            self._rules[name] = rules
            yield name, job
        if not runnable:
            raise self._needs_consent(suite)

    def _needs_consent(self, suite: Suite) -> Refused:
        return Refused(
            f"suite {suite.name} must write, and {self._target} is a device; qualify a directory "
            "on it, or give `destroy_data` to overwrite its data"
        )

    def _workload(self, kind: str, rules: SuiteJob) -> Block | Files | S3:
        options = {**rules.options, **self._options}
        if "duration" in self._options and "steady_window" not in self._options:
            options.pop("steady_window", None)  # it follows the duration instead
        if "passes" in rules.options and "duration" not in rules.options:
            options["duration"] = None  # a fill is only of use when it is whole
        if self._is_store:
            return S3(self._target, **options)
        if kind == "files":
            return _files_job(self._target, options)
        if rules.own_file:
            options["size"] = rules.options.get("size")
            beside = os.path.dirname(os.path.realpath(self._target))
            return Block(beside if self._kind == "file" else self._target, **options)
        if self._kind != "directory":  # a suite's size is for a file that it makes
            options["size"] = self._options.get("size")
        elif not options.get("size"):
            free = probe_with_timeout(lambda: shutil.disk_usage(self._target).free)
            options["size"] = max(_MIB, min(DEFAULT_SIZE, free // 2 // _MIB * _MIB))
        return Block(self._target, **options)

    def _limits(self) -> list[str]:
        limits = [f"{name}.{text}" for name, rules in self._rules.items() for text in rules.limits]
        promised = []
        for metric, (amount, unit) in self._promises.items():
            names = [name for name, rules in self._rules.items() if rules.promise == metric]
            if not names:
                raise Refused(
                    f"{metric}: no job of these suites measures it; add a suite that does"
                )
            bound = f"{amount * (1 - self._tolerance):.10g}{unit}"
            promised += [f"{name}.{metric} >= {bound}" for name in names]
        return promised + limits

    @property
    def job_count(self) -> int:
        return len(self.plan.jobs) + (2 if self._dataset else 0)

    @property
    def seconds(self) -> float:
        """About how long the loads take at most, without making their data."""
        total = 0.0
        for name, job in self.plan.jobs.items():
            timed = job.with_timing(False)
            total += (timed.duration or 0) + (timed.warmup or 0)
            if isinstance(job, Block) and self._rules[name].find_depth:
                total += _USUAL_TRIALS * 1.25 * trial_seconds(job)
        return total

    def run(self, progress: Progress | bool | None = None) -> Result:
        given = progress_for(progress)
        shown = Watched(given, Watchers())  # trials and validation are no part of the result
        watched = Watched(given, replace(given.watchers, wrap=self._with_verdict))
        for job in self.plan.jobs.values():
            check_workload(job)
        if self._dataset:
            from storbench.qualification import dataset  # it loads botocore

            dataset.check_space(self._dataset)
        try:
            if any(suite.validate for suite in self._suites) and not self._validate(shown):
                reason = "Nothing was measured. `storbench validate` has the details."
                return self._with_verdict(self._not_run("failed", reason))
            with ExitStack() as stack:
                jobs = self._with_shared_data(stack, shown)
                stages = [{name: self._tuned(name, job, shown)} for name, job in jobs.items()]
                if self._dataset:
                    made = dataset.dataset(self._dataset, self._target, self._options, shown)
                    copies = stack.enter_context(made).items()
                    stages += [{f"dataset-{name}": job} for name, job in copies]
                return self._with_verdict(run(Plan(stages), progress=watched))
        except (RunFailed, Interrupted) as error:
            partial = error.result
            if not isinstance(partial, Result):
                partial = self._not_run("interrupted", "interrupted")
            elif partial.workload.get("kind") != "plan":  # a trial, or making the data
                partial = self._not_run(partial.status, partial.reason)
            raise type(error)(str(error), self._with_verdict(partial)) from None

    def _not_run(self, status: Any, reason: str) -> Result:
        return Result(workload=self.plan.describe(), status=status, reason=reason)

    def _validate(self, progress: Progress) -> bool:
        from storbench.validation import OPTIONS
        from storbench.validation.run import validate

        access = {name: value for name, value in self._options.items() if name in OPTIONS}
        access |= {"duration": None, "concurrency": None}
        validation = validate(self._target, progress=progress, **access)
        self._failed_checks = [row.check for row in validation.rows if row.verdict == "failed"]
        return validation.passed

    def _with_shared_data(self, stack: ExitStack, progress: Progress) -> dict[str, Workload]:
        """In a directory, one scratch file serves all the jobs that don't ask for their own."""
        jobs = self.plan.jobs
        sharing = {
            name: job
            for name, job in jobs.items()
            if isinstance(job, Block) and not self._rules[name].own_file
        }
        if self._kind != "directory" or not sharing:
            return jobs
        largest = max(sharing.values(), key=lambda job: job.size or 0)
        file = Block(
            self._target, size=largest.size, direct=largest.direct, timeout=largest.timeout
        )
        data = stack.enter_context(prepare(file, progress=progress)).prepared
        return jobs | {name: job.replace(prepared=data) for name, job in sharing.items()}

    def _tuned(self, name: str, job: Workload, progress: Progress) -> Workload:
        rules = self._rules[name]
        if not (isinstance(job, Block) and rules.find_depth):
            return job
        amount, unit = self._promises.get(rules.promise, (0.0, ""))
        wanted = amount * parse_throughput(f"1{unit}") / job.sizes[-1] if unit else amount
        return with_best_depth(job, name, wanted * (1 - self._tolerance / 2), progress)

    def _with_verdict(self, result: Result) -> Result:
        inspection = self._inspection
        about: Qualified = {
            "suites": [suite.name for suite in self._suites],
            "promises": {
                name: f"{amount:,.10g} {unit or 'IOPS'}"
                for name, (amount, unit) in self._promises.items()
            },
            "tolerance": self._tolerance,
            "skipped": self.skipped,
            "failed_checks": self._failed_checks,
            "differences": [each.name for each in inspection.differences] if inspection else [],
            "set_up_unchecked": bool(inspection and not inspection.product),
        }
        judged = replace(
            result, details={**result.details, "qualified": about}, limit_texts=tuple(self.limits)
        )
        if judged.verdict != "pass":
            return judged
        for name, job in result.jobs.items():
            if found := list(_unsustained(judged, name)):
                named = (replace(f, message=f"{name}: {f.message}") for f in found)
                job = job.with_findings(found)
                accepted = [replace(f, accepted=not job.invalidating()) for f in named]
                judged = replace(judged, jobs={**judged.jobs, name: job}).with_findings(accepted)
        return judged


def _unsustained(plan: Result, name: str) -> Iterator[Finding]:
    """A mean that only a burst has lifted above its limit is no pass."""
    job = plan.jobs[name]
    if job.approach or not (shift := rate_shift(job)):
        return
    for check in plan.limits:
        metric = check.rule.metric
        is_own_rate = metric.belongs_to(name, plan) and metric.figure in ("iops", "throughput")
        at_the_end = replace(check, value=check.value * min(shift.after, shift.last) / job.iops)
        if is_own_rate and not at_the_end.holds:
            yield finding(
                "not-steady",
                f"{shift}. The mean meets {check.limit}, but the final rate does not. Give a "
                "longer `duration`, so that the mean is of the rate that lasts.",
            )


def _files_job(target: str, options: dict[str, Any]) -> Files:
    """`size` bounds the files' data, as it does a volume's. Nothing here needs `destroy_data`."""
    job = Files(target, **{n: v for n, v in options.items() if n not in ("size", "destroy_data")})
    if not (options.get("size") and job.files):
        return job
    fitting = int(parse_size(options["size"]) / max(fmean(job.sizes), 1))
    return job.replace(files=min(job.files, max(fitting, job.threads)))


def _kind_of(path: str) -> str:
    kind, _ = probe_with_timeout(lambda: probe_path(path))
    if kind == "missing":  # a file made under a mistyped mount point would qualify another disk
        raise Refused(
            f"{path} does not exist; give the volume's directory, a device or s3://BUCKET"
        )
    return kind


def _promise(metric: str, given: float | str) -> tuple[float, str]:
    """Its amount, in the unit that the user wrote."""
    try:
        value = parse_rate(given) if metric == "iops" else parse_throughput(given)
    except Refused as error:
        raise Refused(f"{metric}: {error}") from None
    unit = re.search(r"[a-zA-Z]*B/s$", str(given).strip())
    if value <= 0 or (metric == "throughput" and isinstance(given, str) and not unit):
        example = "5000" if metric == "iops" else "200MB/s"
        raise Refused(f"{metric}: {given!r} is not a promise; write one such as {example}")
    if metric == "iops":
        return value, ""
    name = unit[0] if unit else "MB/s"
    return value / parse_throughput(f"1{name}"), name
