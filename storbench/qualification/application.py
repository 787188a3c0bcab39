"""An application: jobs that run together at a load, and the search for the most that is carried.

The run at the load that was asked for comes first. The search then tries only loads on the open
side of it, so the capacity can't contradict the verdict.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from storbench.base.errors import Refused, RunFailed
from storbench.base.findings import INVALIDATING, Finding
from storbench.base.progress import Labelled, Progress, Task
from storbench.base.units import format_duration
from storbench.qualification.depth import Load
from storbench.qualification.suite import MAX_RATE, Suite, SuiteJob
from storbench.results.checks import has_fixed_latency, is_throttled
from storbench.results.limits import Check, check_all, held_up_by_cpu
from storbench.results.metrics import has_large_ops
from storbench.results.result import Result, join_jobs
from storbench.runner.progress import Step
from storbench.runner.run import prepare, run
from storbench.sweeps.run import HALVINGS, MAX_TRIALS, only_overloaded
from storbench.sweeps.search import SHORTFALL, Bisection, Trial, confirmed_rate
from storbench.workloads.block import Block
from storbench.workloads.files import Files
from storbench.workloads.labels import direction_of

PACING_OPTIONS = ("arrivals", "prefetch")  # which a job may have only together with its rate
PRECISION = 0.05
_USUAL_TRIALS = 10
_TRIAL_SHARE = 1 / 5  # of the duration
_LEAST_TRIAL_SECONDS, _MOST_TRIAL_SECONDS = 1.0, 10.0
_WARMUP_SHARE = 1 / 4  # of a trial
_LEAST_OPS = 2  # in the measured time, or a rare job would have no latency to judge
_MOST_DEPTH, _MOST_IN_FLIGHT = 256, 4 * 2**30  # that a depth is scaled to on one host, and in bytes
_MOST_STARVED = 8  # how many times its share a job may be taken to have lost, flat out
_BY_CHANCE = ("client-stalled", "unmeasured")  # findings that a short run may have only once
_LATE = 0.02  # seconds of its schedule that a busy client may lose at the very end
_NEAR = 1.3  # a rate that runs out within this factor of a load explains its slowness too


@dataclass(frozen=True)
class LoadTrial:
    load: float
    run: Result  # with the limits for that load

    @property
    def is_met(self) -> bool:
        return self.run.verdict == "pass"

    @property
    def missed(self) -> list[Check]:
        return [check for check in self.run.limits if not check.holds]

    @property
    def has_pauses(self) -> bool:
        return any(job.pauses for job in self.run.jobs.values())

    @property
    def busy(self) -> float | None:
        """The least share of its rate that a job with a mark achieved, on any host."""
        jobs = [job for job in self.run.jobs.values() if job.options.max_rate]
        parts = [part for job in jobs for part in job.hosts.values() or [job]]
        return min((min(1.0, p.iops / (p.options.max_rate or 1)) for p in parts), default=None)

    def describe(self) -> dict[str, Any]:
        checks = self.run.limits
        return {
            "load": self.load,
            "verdict": self.run.verdict,
            "busy": self.busy,
            "measured": {str(c.rule.metric): c.value for c in checks if not math.isnan(c.value)},
            "missed": [f.code for f in self.run.invalidating()]
            or [str(check.rule.metric) for check in self.missed],
        }


@dataclass
class Application:
    suite: Suite
    asked: float | None
    jobs: dict[str, Load]  # flat out, until `stage` gives them their rates
    rules: Mapping[str, SuiteJob]
    ceilings: Sequence[str]  # the limits that are the same at every load
    trials: list[LoadTrial] = field(default_factory=list)
    flat_out: Result | None = None
    is_searched: bool = False  # to the end

    def __post_init__(self) -> None:
        for name, job in self.jobs.items():
            if isinstance(job, Files) and job.has_io_limit:
                raise Refused(
                    f"job {name} ends with its last file, so it can't hold a load; to create "
                    'files at a rate, give kind = "files" and a duration, and no `files`'
                )
        if self.asked and self.asked > self._highest:
            raise Refused(
                f"load: {self.asked:,.10g} {self.suite.unit} is over {MAX_RATE:,.0f} operations "
                "per second; give a lower one"
            )

    @property
    def _highest(self) -> float:
        return MAX_RATE // max(self.rules[name].unit_rate for name in self.jobs)

    @property
    def seconds(self) -> float:
        return max(job.with_timing().duration or 0 for job in self.jobs.values())

    @property
    def _trial_seconds(self) -> float:
        usual = max(_LEAST_TRIAL_SECONDS, self.seconds * _TRIAL_SHARE)
        if self._mark and self.asked and self.trials and self.trials[0].has_pauses:
            return self.seconds  # or a trial could pass between two of them
        return min(usual, _MOST_TRIAL_SECONDS, self.seconds)

    @property
    def _mark(self) -> float:
        return max(self.rules[name].mark for name in self.jobs)

    @property
    def search_step(self) -> Step:
        seconds = _USUAL_TRIALS * (1 + _WARMUP_SHARE) * self._trial_seconds
        return Step("finding the capacity", self.suite.name, seconds)

    def stage(self, load: float, seconds: float | None = None) -> dict[str, Load]:
        """A job with a mark loses the time of a stall. Any other has to make up for it.

        The hosts of a cluster share the load equally.
        """
        seconds = seconds or self.seconds
        stage = {}
        for name, job in self.jobs.items():
            rules = self.rules[name]
            pacing = {key: rules.options[key] for key in PACING_OPTIONS if key in rules.options}
            units = load / (job.prepared.hosts if job.prepared else 1)
            if self.suite.whole_units and self.suite.kind == "objects":  # each has its readers
                job = _with_depth_for(units, job)
            rate = max(units * rules.unit_rate, _LEAST_OPS / seconds, 0.001)
            pacing["max_rate" if rules.mark else "rate"] = min(rate, MAX_RATE)
            stage[name] = job.replace(duration=seconds, **pacing)
        return stage

    def limits_at(self, load: float, seconds: float | None = None) -> list[str]:
        least = {name: self._least_rate(name, load, seconds or self.seconds) for name in self.jobs}
        return [*(f"{name}.iops >= {rate:.10g}" for name, rate in least.items()), *self.ceilings]

    def _least_rate(self, name: str, load: float, seconds: float) -> float:
        """The edges of the measured time, and the chance of Poisson arrivals, are allowed for."""
        rules = self.rules[name]
        rate = load * rules.unit_rate
        chance = 3 * math.sqrt(rate * seconds) if rules.options.get("arrivals") == "poisson" else 0
        share = rules.mark or 1 - max(SHORTFALL, _LATE / seconds)
        return round(max(0, min(rate * share, rate - (1 + chance) / seconds)), 2)

    def judged(self, result: Result, load: float, seconds: float | None = None) -> Result:
        """With the limits for that load. To fall behind fails, unless the client was the cause."""
        checks = check_all(result, self.limits_at(load, seconds))
        jobs = dict(result.jobs)
        for place, name in enumerate(self.jobs):
            if name not in jobs:
                continue
            job = jobs[name]
            if job.find("rate-missed") and checks[place].holds:
                threads = (t for part in (job, *job.hosts.values()) for t in part.threads)
                lag = format_duration(max(thread.backlog for thread in threads))
                checks[place] = replace(checks[place], breach=f"ended {lag} behind")
            if self.rules[name].mark and checks[place].holds and job.hosts:
                checks[place] = _held_on_each_host(checks[place], job)
            missed = [c for c in checks if not c.holds and name in c.rule.metric.parts(result)]
            if missed and (found := held_up_by_cpu(missed[0], job)):
                job = job.without_findings([found.code]).with_findings([found])
            jobs[name] = job.without_findings(["rate-missed"])
        return result.with_jobs(jobs).with_checks(checks)

    @contextmanager
    def prepared(self, progress: Progress) -> Iterator[None]:
        """Data is made once, but a log that appends to new space needs a new file for each run."""
        lasting = {
            name: job
            for name, job in self.jobs.items()
            if not isinstance(job, Block) or job.layout == "write" or job.reads
        }
        if not lasting:
            yield
            return
        with prepare(lasting, progress=progress) as ready:
            self.jobs |= ready
            yield

    def note_verdict(self, result: Result) -> None:
        """Of a plan that ran the load that was asked for."""
        if self.asked:
            own = join_jobs([{name: result.jobs[name] for name in self.jobs}])
            self.trials = [LoadTrial(self.asked, self.judged(own, self.asked))]

    def search(self, progress: Progress) -> None:
        step = self.search_step
        with progress.task(step.label(step.seconds or 0), _USUAL_TRIALS) as task:
            self.flat_out = self._try(self.jobs, "flat out", progress)
            if not self._objections:
                self._bisect(self._bisection(self.flat_out), progress, task)

    @property
    def _objections(self) -> list[Finding]:
        """Why no trial could be believed, such as that a cache answers."""
        found = self.flat_out.invalidating() if self.flat_out else []
        return [each for each in found if each.code not in _BY_CHANCE]

    def _bisect(self, bisection: Bisection, progress: Progress, task: Task) -> None:
        seconds, step = self._trial_seconds, self.search_step
        while (load := self._next_load(bisection)) and len(self.trials) < MAX_TRIALS:
            done = min(len(self.trials) + 1, _USUAL_TRIALS - 1)
            task.relabel(step.label((step.seconds or 0) * (1 - done / _USUAL_TRIALS)))
            task.update(done)
            label = f"{load:,.10g} {self.suite.unit}"
            trial = self._try(self.stage(load, seconds), label, progress)
            self.trials.append(LoadTrial(load, self.judged(trial, load, seconds)))
        self.is_searched = not load

    def _try(self, jobs: Mapping[str, Load], label: str, progress: Progress) -> Result:
        seconds = self._trial_seconds
        timing = {"duration": seconds, "warmup": seconds * _WARMUP_SHARE, "op_log": None}
        brief = {name: job.replace(**timing) for name, job in jobs.items()}
        try:
            return run(brief, progress=Labelled(progress, f"{self.suite.name}, {label}"))
        except RunFailed as error:
            # Errors are how a store says that it has too many requests. A disk has no excuse.
            is_store = all(job.kind == "s3" for job in jobs.values())
            if not (is_store and only_overloaded(error.result)):
                raise
            overloaded: Result = error.result
            return overloaded

    def _load_of(self, run: Result, names: Collection[str]) -> float:
        """The load that the rates of these jobs amount to."""
        needs = (self.rules[name].unit_rate * (self.rules[name].mark or 1) for name in names)
        return sum(run.jobs[name].iops for name in names) / sum(needs)

    def _scarcest(self, flat_out: Result) -> list[str]:
        """The writers or the others. Each group counts as one, since they may share a cap."""
        writers = [name for name, job in self.jobs.items() if direction_of(job) == "write"]
        others = [name for name in self.jobs if name not in writers]
        return min(filter(None, [writers, others]), key=partial(self._load_of, flat_out))

    def _bisection(self, flat_out: Result) -> Bisection:
        shared = self._load_of(flat_out, self._scarcest(flat_out))
        sure = min(self._load_of(flat_out, [name]) for name in self.jobs)
        least = 1 if self.suite.whole_units else 0.001
        bisection = Bisection(0, least, self._highest, PRECISION, self.suite.whole_units)
        start = min(shared, _MOST_STARVED * sure or shared, self._highest)
        lowest = min(sure or start, self.asked or start, start) / 2**HALVINGS
        start, lowest = (max(bisection.rounded(load), least) for load in (start, lowest))
        return replace(bisection, start=start, lowest=lowest)

    def _next_load(self, bisection: Bisection) -> float | None:
        """The load that was asked for may be far off, so it counts only once trials reach it."""
        if self.asked:
            load = bisection.next_rate([(trial.load, trial.is_met) for trial in self.trials[1:]])
            if load and (load > self.asked if self.trials[0].is_met else load < self.asked):
                return load
        return bisection.next_rate(self._outcomes)

    @property
    def _outcomes(self) -> list[Trial]:
        """The run that gave the verdict counts twice, so that no short trial repeats it."""
        outcomes = [(trial.load, trial.is_met) for trial in self.trials]
        return [*outcomes[:1], *outcomes] if self.asked else outcomes

    @property
    def _last_trials(self) -> list[LoadTrial]:
        """The last trial of each load, from the lowest."""
        return [trial for _, trial in sorted({t.load: t for t in self.trials}.items())]

    @property
    def best_run(self) -> Result | None:
        """The run at the capacity, or else the one that says most about why there is none."""
        carries, trials = confirmed_rate(self._outcomes), self._last_trials
        runs = [trial.run for trial in trials if trial.load == carries or not carries]
        return runs[0] if runs else self.flat_out

    def added_to(self, result: Result) -> Result:
        """A qualification's result, with this application's limits, capacity and trials."""
        about = {
            "jobs": list(self.jobs),
            "mark": self._mark,
            "model": self.suite.model,
            "whole_units": self.suite.whole_units,
            "note": self.suite.note,
            "limits": list(self.ceilings),
            "trials": [trial.describe() for trial in self.trials],
        }
        described = {**result.details.get("applications", {}), self.suite.name: about}
        return replace(
            self.judged(result, self.asked) if self.asked else result,
            capacity={**result.capacity, self.suite.name: self._capacity()},
            details={**result.details, "applications": described},
        )

    def _capacity(self) -> dict[str, Any]:
        carries = confirmed_rate(self._outcomes)
        missed = [trial for trial in self._last_trials if not trial.is_met]
        doubts = self._objections or (missed[0].run.invalidating() if missed else [])
        is_known = self.is_searched and bool(missed) and not doubts
        gives_way = ""
        if is_known:
            gives_way = self._gives_way(missed, is_lowest=not carries)
        elif doubts:
            gives_way = INVALIDATING.get(doubts[0].code, "the client ran out of CPU")
        return {
            "unit": self.suite.unit,
            "asked": self.asked,
            "carries": carries or (0.0 if is_known else None),
            "at_least": bool(carries) and not is_known,
            "gives_way": gives_way,
        }

    def _gives_way(self, missed: Sequence[LoadTrial], is_lowest: bool) -> str:
        """From the lowest load that missed. Just above it, a rate may have run out."""
        first = missed[0]
        near = _NEAR * first.load
        for trial in (trial for trial in missed if trial.load <= near):
            if behind := [check for check in trial.missed if check.rule.is_least_rate]:
                worst = min(behind, key=lambda check: check.value / (check.bound or math.inf))
                return _what_ran_out(trial.run.jobs[worst.rule.metric.series])
        if (flat_out := self.flat_out) and not is_lowest:
            names = self._scarcest(flat_out)
            if self._load_of(flat_out, names) <= near:
                return _what_ran_out(flat_out.jobs[names[0]])
        limit = first.missed[0].rule
        bound = limit.text.rpartition(limit.comparison)[2].strip()
        if is_lowest:
            return f"{limit.metric} is over {bound} even at {first.load:,.10g}"
        return f"{limit.metric} goes over {bound} first"


def _with_depth_for(units: float, job: Load) -> Load:
    """Bounded, since all that is in flight must still finish on storage that is far too slow."""
    each = getattr(job, "part_size", None) or max(1, *job.sizes)
    most = max(job.depth, min(_MOST_DEPTH, _MOST_IN_FLIGHT // each))
    depth = min(math.ceil(job.depth * units), most)
    return job.with_depth(depth, min(depth, job.threads or 1))


def _held_on_each_host(check: Check, job: Result) -> Check:
    """Accelerators take their steps together, so all wait for the slowest host."""
    name, slowest = min(job.hosts.items(), key=lambda host: host[1].iops)
    if check.rule.allows(slowest.iops * len(job.hosts)):
        return check
    return replace(check, breach=f"host {name} is below the mark")


def _what_ran_out(job: Result) -> str:
    direction = direction_of(job.options)
    if job.options.prefetch and job.pauses:
        return "pauses outlast the prefetch"
    if not _has_queued(job):
        depth = f" at a depth of {job.options.depth:,}" if job.options.depth > 1 else ""
        if depth and has_large_ops([job]):  # an evenly shared cap looks like a fixed latency
            return f"{direction} throughput runs out{depth}".lstrip()
        return f"{'sync' if job.syncs else direction} latency sets the limit{depth}".lstrip()
    what = "throughput runs" if has_large_ops([job]) else "IOPS run"
    return f"{direction} {what} out first".lstrip()


def _has_queued(job: Result) -> bool:
    """Whether operations waited within the storage, by their times from when they were issued."""
    names = [name for name in job.by_op if name == "sync" or name.endswith(".service")]
    timed = [job[name] for name in names] or [job]
    if job.options.depth == 1:
        return any(map(is_throttled, timed))
    return not all(has_fixed_latency(each) and not is_throttled(each) for each in timed)
