"""`qualify`: suites and a promise as one plan with limits, and its run."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from statistics import fmean
from typing import Any

from storbench.base.errors import Interrupted, Refused, RunFailed
from storbench.base.options import parse_path
from storbench.base.progress import Progress
from storbench.base.units import format_size, parse_rate, parse_share, parse_size, parse_throughput
from storbench.local.scratch import free_space
from storbench.local.target import probe_path
from storbench.qualification.depth import (
    DepthSearch,
    Load,
    held_to_last,
    trial_seconds,
    with_evidence_of_load,
    with_evidence_of_storage,
)
from storbench.qualification.inspection import inspect
from storbench.qualification.suite import Suite, SuiteJob, load_suite
from storbench.results.limits import Check, check_all, parse_limit
from storbench.results.measurement import Status
from storbench.results.result import Result
from storbench.runner.context import RunContext
from storbench.runner.driver import check_limits, check_workload, hold_workload
from storbench.runner.progress import Step, Timetable, progress_for, steps_of
from storbench.runner.run import Live, calling, prepare, run
from storbench.runner.timeouts import probe_with_timeout
from storbench.s3.access import is_store
from storbench.workloads.block import Block
from storbench.workloads.files import Files
from storbench.workloads.plan import Plan, Stage
from storbench.workloads.s3 import S3

DEFAULT_SIZE = 8 * 2**30  # of the scratch file, unless that is over half the free space
DEFAULT_TOLERANCE = 0.05
_USUAL_TRIALS = 5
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
    """Making one checks the suites and the target, and changes nothing but to remove orphans."""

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
        default = "store" if self._is_store else "volume"
        self._suites = [load_suite(name) for name in names or [default]]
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
        self._jobs_by_name = dict(job for suite in self._suites for job in self._jobs(suite))
        self.plan = Plan([{name: job} for name, job in self._jobs_by_name.items()])
        if unmeasured := self._promises.keys() - {rules.promise for rules in self._rules.values()}:
            raise Refused(
                f"{min(unmeasured)}: no job of these suites measures it; add a suite that does"
            )
        self._limits = {
            name: [parse_limit(text) for text in (*self._promised(rules.promise), *rules.limits)]
            for name, rules in self._rules.items()
        }
        limits = (f"{name}.{limit.text}" for name, own in self._limits.items() for limit in own)
        check_limits(limits, self.plan)
        self._searches: dict[str, DepthSearch] = {}
        inspects = any(suite.inspect for suite in self._suites)
        self._inspection = inspect(self._target) if inspects else None

    def _jobs(self, suite: Suite) -> Iterable[tuple[str, Load]]:
        if (suite.kind == "s3") != self._is_store:
            wanted = "an s3:// URL" if suite.kind == "s3" else "a directory, a file or a device"
            raise Refused(f"suite {suite.name} needs {wanted}, not {self._target}")
        if suite.kind == "files" and self._kind != "directory":
            raise Refused(f"suite {suite.name} needs a directory, not {self._target}")
        runnable = 0
        for job_name, rules in suite.jobs.items():
            name = f"{suite.name}-{job_name}" if len(self._suites) > 1 else job_name
            job = self._workload(suite.kind, rules)
            needs_consent = self._kind == "device" and job.changes_data
            if needs_consent and not self._options.get("destroy_data"):
                if rules.limits or rules.required:
                    raise self._needs_consent(suite)
                self.skipped.append(name)
                continue
            if name in self._rules:
                raise Refused(f"two jobs of these suites are called {name!r}; rename a suite")
            is_on_target = self._kind == "device" or (self._kind == "file" and not rules.own_file)
            if isinstance(job, Block) and is_on_target:
                _check_within_target(name, job, self._options)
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

    def _workload(self, kind: str, rules: SuiteJob) -> Load:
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
            if self._kind == "device":
                options["size"] = options["size"] or self._options.get("size")
            beside = os.path.dirname(os.path.realpath(self._target))
            return Block(beside if self._kind == "file" else self._target, **options)
        if self._kind != "directory":  # a suite's sizes are for a file that it makes
            options |= {name: self._options.get(name) for name in ("size", "file_size")}
        elif not options.get("size"):
            free = probe_with_timeout(lambda: free_space(self._target))
            options["size"] = max(_MIB, min(DEFAULT_SIZE, free // 2 // _MIB * _MIB))
        return Block(self._target, **options)

    def _promised(self, metric: str) -> list[str]:
        if metric not in self._promises:
            return []
        amount, unit = self._promises[metric]
        return [f"{metric} >= {amount * (1 - self._tolerance):.10g}{unit}"]

    @property
    def job_count(self) -> int:
        return len(self.plan.jobs) + (2 if self._dataset else 0)

    @property
    def seconds(self) -> float:
        """About how long the loads take at most, without making their data."""
        return sum(step.seconds or 0 for step in self._steps())

    def _steps(self) -> list[Step]:
        """The search for each job's depth, and then the jobs themselves."""
        searches = []
        for number, (name, job) in enumerate(self._jobs_by_name.items(), start=1):
            if self._is_searched(name):
                seconds = _USUAL_TRIALS * 1.25 * trial_seconds(job)
                searches.append(Step(f"tuning job {number} of {self.job_count}", name, seconds))
        return [*searches, *steps_of(self.plan)]

    def run(self, progress: Progress | bool | None = None) -> Result:
        given = progress_for(progress)
        shown = given.with_callbacks([])  # trials and validation are no part of the result
        watched = given.wrapping(self._with_verdict)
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
                timetable = Timetable(shown, self._steps())
                stages: list[Stage] = [
                    {name: self._tuned(name, job, shown, timetable)} for name, job in jobs.items()
                ]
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

    def _not_run(self, status: Status, reason: str) -> Result:
        return Result(workload=self.plan.describe(), status=status, reason=reason)

    def _validate(self, progress: Progress) -> bool:
        from storbench.validation import OPTIONS
        from storbench.validation.run import validate

        access = {name: value for name, value in self._options.items() if name in OPTIONS}
        access |= {"duration": None, "concurrency": None}
        validation = validate(self._target, progress=progress, **access)
        self._failed_checks = [row.check for row in validation.rows if row.verdict == "failed"]
        return validation.passed

    def _with_shared_data(self, stack: ExitStack, progress: Progress) -> dict[str, Load]:
        """In a directory, one scratch file serves all the jobs that don't ask for their own."""
        context = stack.enter_context(RunContext())
        # Held from here on, so that every trial and job stays on this volume.
        jobs = {name: hold_workload(job, context) for name, job in self._jobs_by_name.items()}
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
        file = file.replace(prepared=largest.prepared)
        data = stack.enter_context(prepare(file, progress=progress)).prepared
        return jobs | {name: job.replace(prepared=data) for name, job in sharing.items()}

    def _tuned(self, name: str, job: Load, progress: Progress, timetable: Timetable) -> Load:
        rules = self._rules[name]
        least_rates = [limit for limit in self._limits[name] if limit.is_least_rate]
        is_promised = rules.promise == "iops" and "iops" in self._promises
        promised = least_rates[0] if is_promised else None
        search = self._searches[name] = DepthSearch(job, name, least_rates, promised, progress)
        if self._is_searched(name):
            from_lightest = rules.find_depth and not _sets_depth(job, rules.options)
            with timetable.next_step():
                search.search(from_lightest)
        search.check_latency()
        return search.job

    def _is_searched(self, name: str) -> bool:
        """A depth that the user gave stays, and so does a suite's unless it says `find_depth`."""
        job, rules = self._jobs_by_name[name], self._rules[name]
        if _sets_depth(job, self._options):
            return False
        if _sets_depth(job, rules.options):
            return rules.find_depth and any(limit.is_least_rate for limit in self._limits[name])
        return rules.find_depth or rules.promise in self._promises

    def _with_verdict(self, result: Result) -> Result:
        inspection = self._inspection
        about = {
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
        result = replace(result, details={**result.details, "qualified": about})
        jobs = dict(result.jobs)
        checks: list[Check] = []
        for name, limits in self._limits.items():
            own = check_all(result, (f"{name}.{limit.text}" for limit in limits))
            if name in jobs:
                jobs[name], own = self._judged(name, jobs[name], own)
            checks += own
        return result.with_jobs(jobs).with_checks(checks)

    def _judged(self, name: str, job: Result, checks: list[Check]) -> tuple[Result, list[Check]]:
        search = self._searches[name]
        rates = [check for check in checks if check.rule.is_least_rate]
        held = [
            held_to_last(check, job, limit, search) if limit.is_least_rate else check
            for check, limit in zip(checks, self._limits[name], strict=True)
        ]
        job = with_evidence_of_load(job, search, not all(check.holds for check in rates))
        if self._rules[name].promise in self._promises:
            job = with_evidence_of_storage(job, held[0])
        return job.without_findings(self._chosen_by_suite(name)), held

    def _chosen_by_suite(self, name: str) -> list[str]:
        """The findings that would only repeat what the suite asks for."""
        rules, is_block = self._rules[name], isinstance(self._jobs_by_name[name], Block)
        codes = [] if "direct" in self._options else ["buffered"]
        is_sized_by_user = "size" in self._options or "size" not in rules.options
        if rules.own_file or not (is_block and is_sized_by_user):
            codes += ["reread", "retrimmed"]
        return codes


def _sets_depth(job: Load, options: Mapping[str, Any]) -> bool:
    return any(options.get(name) for name in job.depth_options)


def _check_within_target(name: str, job: Block, given: Mapping[str, Any]) -> None:
    """The user's consent covers the one file or device, and only as far as their `size`."""
    allowed = Block(job.paths, **given)
    spreading = ["files", "file_per_thread", "unlink_each_pass"]
    if allowed.size:
        spreading.append("offset_increment")  # how far that reaches depends on the search for depth
    for option in spreading:
        if getattr(job, option) != getattr(allowed, option):
            raise Refused(
                f"job {name} sets {option}, which reaches beyond what was given; "
                "qualify a directory instead"
            )
    end = job.offset + (job.size or 0)
    if allowed.size and end > allowed.offset + allowed.size:
        raise Refused(
            f"job {name} reaches {format_size(end)} into {job.paths[0]}, which is beyond `size`; "
            "qualify a directory instead"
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
