"""`qualify`: suites and a promise as one plan with limits, and its run."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

from storbench.base.errors import Interrupted, Refused, RunFailed, refusals_about
from storbench.base.progress import Progress
from storbench.base.units import parse_duration
from storbench.qualification.application import Application
from storbench.qualification.depth import (
    DepthSearch,
    Load,
    held_to_last,
    trial_seconds,
    with_evidence_of_load,
    with_evidence_of_storage,
)
from storbench.qualification.inspection import Inspection, inspect
from storbench.qualification.suite import Promise, Suite, SuiteJob, load_suite, parse_load
from storbench.qualification.target import SuiteTarget, parse_target
from storbench.results.limits import Check, Limit, check_all, parse_limit
from storbench.results.measurement import Status
from storbench.results.result import Result, join_jobs
from storbench.runner.context import RunContext, ended_by, exception_for
from storbench.runner.driver import check_limits, check_workload, hold_workload
from storbench.runner.progress import Step, Timetable, progress_for, steps_of
from storbench.runner.run import Cluster, prepare, run
from storbench.s3.access import is_store
from storbench.workloads.block import Block
from storbench.workloads.plan import Plan, Stage
from storbench.workloads.s3 import S3

MAX_TITLE = 200
_USUAL_TRIALS = 5

Suites = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]


class Qualification:
    """Making one checks the suites and the target, and changes nothing but to remove orphans."""

    _target_type = SuiteTarget

    def __init__(
        self,
        target: str | os.PathLike[str],
        suites: Suites = (),
        *,
        load: float | str | None = None,
        sustain: float | str | None = None,
        title: str | None = None,
        cluster: Cluster = None,
        **options: Any,
    ) -> None:
        self._promise = Promise.taken_from(options)
        self._title = _parse_title(title)
        path = parse_target(target)
        self._cluster = cluster
        names = [suites] if isinstance(suites, str | os.PathLike) else list(dict.fromkeys(suites))
        default = "store" if is_store(path) else "volume"
        self._suites = [load_suite(name) for name in names or [default]]
        self._target = self._target_type(path, self._suites, options, cluster is not None)
        self._options = self._target.options
        self._loads = _loads_asked(self._suites, load)
        self._rules: dict[str, SuiteJob] = {}
        self.skipped: list[str] = []
        self._left_out: dict[str, str] = {}
        self._failed_checks: list[str] = []
        self._validation: dict[str, int] = {}
        self._consistency = ""
        self._jobs_by_name = dict(job for suite in self._suites for job in self._jobs(suite))
        if self.skipped and any(name.startswith("write_") for name in self._promise.figures):
            raise self._target.needs_consent("testing a promise for writes")
        latency = self._take_latency_limit()
        self._promise.check_measured(
            (self._rules[name].promise, job) for name, job in self._jobs_by_name.items()
        )
        self._limits = {name: self._limits_of(name) for name in self._rules}
        self._trial_seconds = {name: trial_seconds(job) for name, job in self._jobs_by_name.items()}
        self._sustained: dict[str, float] = {}
        if sustain is not None:
            self._sustain(sustain)
        self._applications = [
            self._application(suite, latency) for suite in self._suites if self._paced(suite)
        ]
        self.plan = Plan([*self._stages(self._jobs_by_name), *self._stages_of_searches()])
        self._check_limits()
        self._searches: dict[str, DepthSearch] = {}
        self._inspection = self._inspect() if any(s.inspect for s in self._suites) else None

    def _inspect(self) -> Inspection | None:
        return inspect(self._target.path)

    def _jobs(self, suite: Suite) -> Iterable[tuple[str, Load]]:
        self._target.check_takes(suite)
        runnable = 0
        if is_left_out := self._must_leave_out_load(suite):
            reason = "it would overwrite the target. Qualify a directory to find the capacity"
            self._left_out[f"The load of {suite.name}"] = reason
        for job_name, rules in suite.jobs.items():
            if (rules.unless_load and self._loads[suite.name]) or (rules.unit_rate and is_left_out):
                continue
            name = self._name_of(suite, job_name)
            job = self._target.workload(suite.kind, rules)
            if self._target.lacks_consent(job):
                if rules.limits or rules.required or rules.unit_rate:
                    raise self._target.needs_consent(f"suite {suite.name}")
                self.skipped.append(name)
                continue
            if name in self._rules:
                raise Refused(f"two jobs of these suites are called {name!r}; rename a suite")
            self._target.check_within(name, job, rules)
            runnable += 1
            self._rules[name] = rules
            yield name, job
        if not runnable:
            raise self._target.needs_consent(f"suite {suite.name}")

    def _must_leave_out_load(self, suite: Suite) -> bool:
        """A capacity that nobody asked for is no reason to write to a file, or to refuse it."""
        if self._loads[suite.name] or all(rules.unit_rate for rules in suite.jobs.values()):
            return False
        return self._target.is_overwritten_by_load(suite)

    def _name_of(self, suite: Suite, job: str) -> str:
        """Among several suites a job takes its suite's name, but checkpoint-write only once."""
        is_named = suite.kind == "objects" and job.startswith(f"{suite.name}-")
        return job if is_named or len(self._suites) == 1 else f"{suite.name}-{job}"

    def _paced(self, suite: Suite) -> list[str]:
        """The jobs of its application."""
        names = (self._name_of(suite, name) for name, job in suite.jobs.items() if job.unit_rate)
        return [name for name in names if name in self._rules]

    def _take_latency_limit(self) -> str:
        """`latency` bounds the applications' latencies, unless it may be meant for another job."""
        rules = self._rules.values()
        limits = (parse_limit(text) for job in rules if job.unit_rate for text in job.limits)
        if "latency" not in self._promise.figures or not any(x.metric.is_latency for x in limits):
            return ""
        if any(job.promise == "latency" for job in rules):
            return ""
        if any(job.unless_load and job.limits for job in rules):
            raise Refused(
                "latency: the verdict is that of a flat-out test, which keeps its own limit; "
                "give `load` too, to judge a load by this latency"
            )
        amount, unit = self._promise.figures.pop("latency")
        return f"{amount:.10g}{unit}"

    def _application(self, suite: Suite, latency: str) -> Application:
        jobs = {name: self._jobs_by_name[name] for name in self._paced(suite)}
        ceilings = []
        for name in jobs:
            for limit in map(parse_limit, self._rules[name].limits):
                own = f"{limit.metric} {limit.comparison} {latency}"
                ceilings.append(
                    f"{name}.{own if latency and limit.metric.is_latency else limit.text}"
                )
        is_whole_plan = len(jobs) == len(self._jobs_by_name)
        for limit in map(parse_limit, self._promise.required):
            if limit.is_ceiling and (is_whole_plan or limit.text.partition(".")[0] in jobs):
                ceilings.append(limit.text)
        return Application(suite, self._loads[suite.name], jobs, self._rules, ceilings)

    def _stages(self, jobs: Mapping[str, Load]) -> list[Stage]:
        """The jobs that run in turn, and then each application at the load that was asked for."""
        in_turn = [{name: job} for name, job in jobs.items() if not self._rules[name].unit_rate]
        return [*in_turn, *(app.stage(app.asked) for app in self._applications if app.asked)]

    def _shown_by_search(self) -> list[Application]:
        """Those whose suite has nothing else to show than the run at its capacity."""
        return [
            app
            for app in self._applications
            if not app.asked and len(app.jobs) == len(app.suite.jobs)
        ]

    def _stages_of_searches(self) -> list[Stage]:
        return [app.stage(1) for app in self._shown_by_search()]

    def _limits_of(self, name: str) -> list[Limit]:
        """The promise first, then the suite's limits, then those of the user that name the job."""
        rules, prefix = self._rules[name], f"{name}."
        if rules.unit_rate:  # its application holds it to them
            return []
        texts = [*self._promise.limits_for(rules.promise, self._jobs_by_name[name]), *rules.limits]
        texts += (t.removeprefix(prefix) for t in self._promise.required if t.startswith(prefix))
        return [parse_limit(text) for text in dict.fromkeys(texts)]

    def _promised(self, name: str) -> str:
        """The figure of the promise that this job is held to, if any."""
        return self._promise.name_for(self._rules[name].promise, self._jobs_by_name[name])

    def _least_rates(self, name: str) -> list[Limit]:
        return [limit for limit in self._limits[name] if limit.is_least_rate]

    def _sustain(self, time: float | str) -> None:
        """Lengthen the first job that is held to a rate, or else the first that can go on."""
        with refusals_about("sustain"):
            seconds = parse_duration(time)
            asked = [name for s in self._suites if self._loads[s.name] for name in self._paced(s)]
            endless = asked + [
                name
                for name, job in self._jobs_by_name.items()
                if not (job.has_io_limit or self._rules[name].unit_rate)
            ]
            if not endless:
                remedy = (
                    "give `load`" if any(map(self._paced, self._suites)) else "add the suite volume"
                )
                raise Refused(f"every job of these suites ends with its work; {remedy}")
            name = next(filter(self._least_rates, endless), endless[0])
            job = self._jobs_by_name[name]
            if seconds < (job.duration or 0):
                raise Refused(
                    f"{time!r} is shorter than the {job.duration:g} s that {name} runs anyway; "
                    "give a longer time, such as 1h"
                )
            job = job.replace(duration=seconds, steady=None, steady_window=None)
        self._jobs_by_name[name] = job
        self._sustained[name] = seconds

    def _check_limits(self) -> None:
        stages: list[Stage] = list(self.plan.stages)
        if self._target.dataset_size:
            from storbench.qualification.dataset import transfers

            copies = transfers("", self._target.path, self._options).items()
            stages += [{f"dataset-{name}": job} for name, job in copies]
        limits = [f"{name}.{limit.text}" for name, own in self._limits.items() for limit in own]
        check_limits([*limits, *self._promise.required], Plan(stages))
        for app in self._applications:
            check_limits(app.limits_at(1), app.stage(1))

    @property
    def job_count(self) -> int:
        return len(self.plan.jobs) + (2 if self._target.dataset_size else 0)

    @property
    def finds_capacity(self) -> bool:
        return bool(self._applications)

    @property
    def seconds(self) -> float:
        """About how long the loads take at most, without making their data."""
        return sum(step.seconds or 0 for step in self._steps())

    def _steps(self) -> list[Step]:
        """The search for each depth, the jobs themselves, and the search for each capacity."""
        searches = []
        for number, name in enumerate(self._jobs_by_name, start=1):
            if self._is_searched(name):
                seconds = _USUAL_TRIALS * 1.25 * self._trial_seconds[name]
                searches.append(Step(f"tuning job {number} of {self.job_count}", name, seconds))
        stages = self._stages(self._jobs_by_name)
        jobs = steps_of(Plan(stages)) if stages else []
        return [*searches, *jobs, *(app.search_step for app in self._applications)]

    def run(self, progress: Progress | bool | None = None) -> Result:
        given = progress_for(progress)
        shown = given.with_callbacks([])  # trials and validation are no part of the result
        watched = given.wrapping(self._with_verdict)
        self._target.check_room_for_objects()
        for job in self._jobs_by_name.values() if self._cluster is None else ():
            check_workload(job)
        if self._target.dataset_size:
            from storbench.qualification import dataset  # it loads botocore

            dataset.check_space(self._target.dataset_size)
        try:
            if any(suite.validate for suite in self._suites) and not self._validate(shown):
                reason = "Nothing was measured. `storbench validate` has the details."
                return self._with_verdict(self._not_run("failed", reason))
            if not self._race_writers(shown):
                reason = (
                    f"{self._consistency}. Nothing was measured. "
                    "`storbench validate --consistency` has the details."
                )
                return self._with_verdict(self._not_run("failed", reason))
            with ExitStack() as stack:
                jobs = self._with_shared_data(stack, shown)
                timetable = Timetable(shown, self._steps())
                jobs = {
                    name: self._tuned(name, job, shown, timetable) for name, job in jobs.items()
                }
                for app in self._applications:
                    app.jobs = {name: jobs[name] for name in app.jobs}
                    if self._cluster is None:
                        stack.enter_context(app.prepared(shown))
                stages = self._stages(jobs)
                if self._target.dataset_size:
                    made = dataset.dataset(
                        self._target.dataset_size, self._target.path, self._options, shown
                    )
                    copies = stack.enter_context(made).items()
                    stages += [{f"dataset-{name}": job} for name, job in copies]
                watched.seconds_after = sum(
                    app.search_step.seconds or 0 for app in self._applications
                )
                result = run(Plan(stages), progress=watched) if stages else self._not_run()
                return self._with_verdict(self._with_searches(result, shown))
        except (RunFailed, Interrupted) as error:
            partial = error.result
            if not isinstance(partial, Result):
                partial = self._not_run("interrupted", "interrupted")
            elif partial.workload.get("kind") != "plan":  # a trial, or making the data
                partial = self._not_run(partial.status, partial.reason)
            raise type(error)(str(error), self._with_verdict(partial)) from None

    def _with_searches(self, result: Result, progress: Progress) -> Result:
        """However a search ends, what was measured before it is kept."""
        try:
            for app in self._applications:
                app.note_verdict(result)
            for app in self._applications:
                app.search(progress)
        except (RunFailed, Refused, KeyboardInterrupt) as error:
            raise exception_for(ended_by(error, self._with_best_runs(result))) from None
        return self._with_best_runs(result)

    def _with_best_runs(self, result: Result) -> Result:
        runs = [best.jobs for app in self._shown_by_search() if (best := app.best_run)]
        if not runs:
            return result
        stages = result.workload["stages"] if result.jobs else []
        return join_jobs([*({name: result.jobs[name] for name in s} for s in stages), *runs])

    def _not_run(self, status: Status = "complete", reason: str = "") -> Result:
        return Result(workload=self.plan.describe(), status=status, reason=reason)

    def _validate(self, progress: Progress) -> bool:
        from storbench.validation import OPTIONS
        from storbench.validation.run import validate

        access = {name: value for name, value in self._options.items() if name in OPTIONS}
        access |= {"duration": None, "concurrency": None}
        validation = validate(self._target.path, progress=progress, **access)
        self._failed_checks = [row.check for row in validation.rows if row.verdict == "failed"]
        self._validation = dict(Counter(row.verdict for row in validation.rows))
        return validation.passed

    def _race_writers(self, progress: Progress) -> bool:
        """False only if a suite requires consistency, and the store did not show it."""
        asked = {suite.consistency for suite in self._suites}
        if not any(asked):
            return True
        from storbench.validation import OPTIONS
        from storbench.validation.report import judge_consistency
        from storbench.validation.run import check_consistency

        access = {name: value for name, value in self._options.items() if name in OPTIONS}
        try:
            rows = check_consistency(S3(self._target.path, **access), progress)
        except KeyboardInterrupt:
            raise Interrupted("interrupted", None) from None
        verdict = judge_consistency(rows)
        self._consistency = verdict.summary
        if "require" not in asked:
            return True
        self._failed_checks = ["consistency"] if verdict.failures else []
        return not verdict.stops()

    def _with_shared_data(self, stack: ExitStack, progress: Progress) -> dict[str, Load]:
        """In a directory, one scratch file serves all the jobs that don't ask for their own."""
        if self._cluster is not None:  # all at once, so that the same hosts run every job
            plan = Plan([{name: job} for name, job in self._jobs_by_name.items()])
            ready = stack.enter_context(prepare(plan, cluster=self._cluster, progress=progress))
            return cast(dict[str, Load], ready.jobs)
        context = stack.enter_context(RunContext())
        # Held from here on, so that every trial and job stays on this volume.
        jobs = {name: hold_workload(job, context) for name, job in self._jobs_by_name.items()}
        sharing = {
            name: job
            for name, job in jobs.items()
            if isinstance(job, Block) and not self._rules[name].own_file
        }
        if self._target.kind != "directory" or not sharing:
            return jobs
        largest = max(sharing.values(), key=lambda job: job.size or 0)
        file = Block(
            self._target.path, size=largest.size, direct=largest.direct, timeout=largest.timeout
        )
        file = file.replace(prepared=largest.prepared)
        data = stack.enter_context(prepare(file, progress=progress)).prepared
        return jobs | {name: job.replace(prepared=data) for name, job in sharing.items()}

    def _tuned(self, name: str, job: Load, progress: Progress, timetable: Timetable) -> Load:
        rules = self._rules[name]
        least_rates = self._least_rates(name)
        promised = least_rates[0] if self._promised(name).endswith("iops") else None
        search = DepthSearch(job, name, least_rates, promised, progress, self._trial_seconds[name])
        self._searches[name] = search
        if self._is_searched(name):
            from_lightest = rules.find_depth and not sets_depth(job, rules.options)
            with timetable.next_step():
                search.search(from_lightest)
        search.check_latency()
        return search.job

    def _is_searched(self, name: str) -> bool:
        """A depth that the user gave stays, and so does a suite's unless it says `find_depth`."""
        job, rules = self._jobs_by_name[name], self._rules[name]
        if sets_depth(job, self._options) or rules.promise == "latency":
            return False
        if sets_depth(job, rules.options):
            return rules.find_depth and bool(self._least_rates(name))
        return rules.find_depth or bool(self._promised(name))

    def _with_verdict(self, result: Result) -> Result:
        inspection = self._inspection
        about = {
            "suites": [suite.name for suite in self._suites],
            "target": self._target.path,
            **self._promise.describe(),
            "skipped": self.skipped,
            **({"left_out": self._left_out} if self._left_out else {}),
            "failed_checks": self._failed_checks,
            "validation": self._validation,
            "consistency": self._consistency,
            "differences": [each.name for each in inspection.differences] if inspection else [],
            "set_up_unchecked": bool(inspection and not inspection.product),
        }
        titled = {"title": self._title} if self._title else {}
        details = {**result.details, **titled, "qualified": about}
        if scaled := {s.name: self._scaling(s) for s in self._suites if s.full_size}:
            details["scaled"] = scaled
        result = replace(result, details=details)
        jobs = dict(result.jobs)
        checks: list[Check] = []
        for name, limits in self._limits.items():
            own = check_all(result, (f"{name}.{limit.text}" for limit in limits))
            if name in jobs:
                jobs[name], own = self._judged(name, jobs[name], own)
            checks += own
        result = result.with_jobs(jobs).with_checks(checks)
        for app in self._applications:
            result = app.added_to(result)
        # A limit that was judged above keeps its outcome.
        return result.with_checks(check_all(result, self._promise.required))

    def _scaling(self, suite: Suite) -> dict[str, Any]:
        jobs = [self._name_of(suite, name) for name in suite.jobs]
        return {"full_size": suite.full_size, "jobs": jobs}

    def _judged(self, name: str, job: Result, checks: list[Check]) -> tuple[Result, list[Check]]:
        search = self._searches[name]
        rates = [check for check in checks if check.rule.is_least_rate]
        held = [
            held_to_last(check, job, limit, search) if limit.is_least_rate else check
            for check, limit in zip(checks, self._limits[name], strict=True)
        ]
        job = with_evidence_of_load(job, search, not all(check.holds for check in rates))
        if self._promised(name):
            job = with_evidence_of_storage(job, held[0])
        return job.without_findings(self._chosen_by_suite(name)), held

    def _chosen_by_suite(self, name: str) -> list[str]:
        """The findings that would only repeat what the suite asks for."""
        rules, is_block = self._rules[name], isinstance(self._jobs_by_name[name], Block)
        codes = [] if "direct" in self._options else ["buffered"]
        is_sized_by_user = "size" in self._options or "size" not in rules.options
        if rules.own_file or not (is_block and is_sized_by_user):
            codes += ["reread", "retrimmed"]
        if any(rules in suite.jobs.values() for suite in self._suites if suite.kind == "objects"):
            codes += ["too-short", "depth-not-reached"]  # a few large objects, judged by their rate
        return codes


def _loads_asked(suites: Sequence[Suite], load: object) -> dict[str, float | None]:
    """By the name of the suite."""
    applications = [suite for suite in suites if suite.unit]
    if load is not None and not applications:
        raise Refused(
            f"load: suite {suites[0].name} describes no application; add one that does, such as "
            "etcd or postgres"
        )
    loads: dict[str, float | None] = dict.fromkeys(suite.name for suite in suites)
    if applications and len(loads) < len(suites):
        raise Refused("two of these suites have the same name; rename one")
    for suite in applications:
        loads[suite.name] = suite.load if load is None else parse_load(load, suite.whole_units)
    return loads


def sets_depth(job: Load, options: Mapping[str, Any]) -> bool:
    return any(options.get(name) for name in job.depth_options)


def _parse_title(title: object) -> str:
    if title is None:
        return ""
    if not isinstance(title, str) or len(title) > MAX_TITLE:
        raise Refused(f"title: give text of at most {MAX_TITLE} characters")
    return title.strip()
