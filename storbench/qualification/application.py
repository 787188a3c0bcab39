"""An application: jobs that run together at a load, and the search for the most that is carried.

The run at the load that was asked for comes first. The search then tries only loads on the open
side of it, so the capacity can't contradict the verdict. Brief trials can ride on a cap's burst,
so the capacity is a slightly lower load that then lasted as long as a run at `load` would.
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
from storbench.results.checks import client_bound, has_fixed_latency, is_throttled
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
_USUAL_TRIALS = 8
_MARGINS = (0.1, 0.1, 0.2, 0.4)  # by which each load is lowered, until one lasts
_MOST_HELD_SECONDS = 60.0
_TRIAL_SHARE = 1 / 5  # of the duration
_LEAST_TRIAL_SECONDS, _MOST_TRIAL_SECONDS = 1.0, 10.0
_WARMUP_SHARE = 1 / 4  # of a trial
_LEAST_OPS = 2  # in the measured time, or a rare job would have no latency to judge
_MOST_DEPTH, _MOST_IN_FLIGHT = 256, 4 * 2**30  # that a depth is scaled to on one host, and in bytes
_MOST_STARVED = 8  # how many times its share a job may be taken to have lost, flat out
_BY_CHANCE = ("client-stalled", "unmeasured")  # findings that a short run may have only once
_LATE = 0.02  # seconds of its schedule that a busy client may lose at the very end
_FAR_BEHIND = 0.9  # of a rate
_FAR_LONGER = 10  # times a wait for a CPU
_NEAR = 1.3  # a rate that runs out within this factor of a load explains its slowness too


@dataclass(frozen=True)
class LoadTrial:
    load: float
    run: Result  # with the limits for that load
    is_brief: bool = False

    @property
    def is_met(self) -> bool:
        return self.run.verdict == "pass"

    @property
    def missed(self) -> list[Check]:
        return [check for check in self.run.limits if not check.holds]

    @property
    def blames_storage(self) -> bool:
        return any(_held_up_by_storage(check, self.run) for check in self.missed)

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
    def _held_seconds(self) -> float:
        """A mark has its own slack, so its trials are confirmed only by repeating them."""
        return 0 if self._mark else min(self.seconds, _MOST_HELD_SECONDS)

    @property
    def _mark(self) -> float:
        return max(self.rules[name].mark for name in self.jobs)

    @property
    def search_step(self) -> Step:
        seconds = _USUAL_TRIALS * (1 + _WARMUP_SHARE) * self._trial_seconds
        return Step("finding the capacity", self.suite.name, seconds + self._held_seconds)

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
            if found := next(filter(None, (held_up_by_cpu(c, job) for c in missed)), None):
                job = job.without_findings([found.code]).with_findings([found])
            jobs[name] = job.without_findings(["rate-missed"])
        result = result.with_jobs(jobs).with_checks(checks)
        if any(_held_up_by_storage(check, result) for check in checks if not check.holds):
            return self._despite_cpu(result)
        return result

    def _despite_cpu(self, result: Result) -> Result:
        """Where the storage was plainly the limit, a busy client is only worth a note."""
        jobs = dict(result.jobs)
        for name in self.jobs.keys() & jobs.keys():
            if found := jobs[name].find("client-bound"):
                note = replace(found, invalidates=False)
                jobs[name] = jobs[name].without_findings([found.code]).with_findings([note])
        return result.with_jobs(jobs)

    def _with_verdict(self, result: Result, load: float) -> Result:
        """If that load was missed, the lighter trials also show whose doing it was."""
        result = self.judged(result, load)
        if not self.trials or self.trials[0].is_met:
            return result
        if any(trial.blames_storage for trial in self.trials):
            return self._despite_cpu(result)
        found = next((each for each in self._doubts if each.code == "client-bound"), None)
        if found is None or self.trials[0].run.invalidating():
            return result
        found = replace(found, message=f"At a lighter load, {found.message}")
        jobs = {name: result.jobs[name].without_findings([found.code]) for name in self.jobs}
        doubted = {name: job.with_findings([found]) for name, job in jobs.items()}
        return result.with_jobs({**result.jobs, **doubted})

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
                bisection = self._bisection(self.flat_out)
                is_narrowed = self._bisect(bisection, progress, task)
                if self._held_seconds:
                    self._hold(bisection, progress)
                self.is_searched = is_narrowed

    @property
    def _objections(self) -> list[Finding]:
        """Why no trial could be believed, such as that a cache answers."""
        found = self.flat_out.invalidating() if self.flat_out else []
        return [each for each in found if each.code not in _BY_CHANCE]

    def _bisect(self, bisection: Bisection, progress: Progress, task: Task) -> bool:
        step = self.search_step
        while (load := self._next_load(bisection)) and len(self.trials) < MAX_TRIALS:
            done = min(len(self.trials) + 1, _USUAL_TRIALS - 1)
            task.relabel(step.label((step.seconds or 0) * (1 - done / _USUAL_TRIALS)))
            task.update(done)
            self._try_load(load, progress, is_brief=True)
        return not load

    def _hold(self, bisection: Bisection, progress: Progress) -> None:
        load = confirmed_rate(self._outcomes_of(self.trials)) or 0
        for margin in (0, *_MARGINS) if bisection.is_whole else _MARGINS:
            load = bisection.rounded(load * (1 - margin))
            if load <= (self._carries or 0):
                return
            trial = self._try_load(load, progress, is_brief=False)
            if trial.is_met:
                return
            load = min(load, *(self._load_of(trial.run, [name]) for name in self.jobs))

    def _try_load(self, load: float, progress: Progress, is_brief: bool) -> LoadTrial:
        seconds = self._trial_seconds if is_brief else self._held_seconds
        label = f"{load:,.10g} {self.suite.unit}"
        trial = self._try(self.stage(load, seconds), label, progress, is_brief)
        self.trials.append(LoadTrial(load, self.judged(trial, load, seconds), is_brief))
        return self.trials[-1]

    def _try(
        self, jobs: Mapping[str, Load], label: str, progress: Progress, is_brief: bool = True
    ) -> Result:
        seconds = self._trial_seconds
        timing = {"duration": seconds, "warmup": seconds * _WARMUP_SHARE} if is_brief else {}
        timed = {name: job.replace(**timing, op_log=None) for name, job in jobs.items()}
        try:
            return run(timed, progress=Labelled(progress, f"{self.suite.name}, {label}"))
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
            load = bisection.next_rate(self._outcomes_of(self.trials[1:]))
            if load and (load > self.asked if self.trials[0].is_met else load < self.asked):
                return load
        return bisection.next_rate(self._outcomes_of(self.trials))

    def _outcomes_of(self, trials: Sequence[LoadTrial]) -> list[Trial]:
        """A whole run counts twice, so that it is not repeated. So does a pass that one follows."""
        outcomes = []
        for trial in trials:
            is_settled = not trial.is_brief or (trial.is_met and self._held_seconds)
            outcomes += [(trial.load, trial.is_met)] * (2 if is_settled else 1)
        return outcomes

    @property
    def _carries(self) -> float | None:
        if not self._held_seconds:
            return confirmed_rate(self._outcomes_of(self.trials))
        return max((t.load for t in self.trials if t.is_met and not t.is_brief), default=None)

    @property
    def _last_trials(self) -> list[LoadTrial]:
        """The last trial of each load, from the lowest."""
        return [trial for _, trial in sorted({t.load: t for t in self.trials}.items())]

    @property
    def best_run(self) -> Result | None:
        """The run at the capacity, or else the one that says most about why there is none."""
        carries, trials = self._carries, self._last_trials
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
            self._with_verdict(result, self.asked) if self.asked else result,
            capacity={**result.capacity, self.suite.name: self._capacity()},
            details={**result.details, "applications": described},
        )

    @property
    def _missed(self) -> list[LoadTrial]:
        return [trial for trial in self._last_trials if not trial.is_met]

    @property
    def _doubts(self) -> list[Finding]:
        """About the lowest load that missed, unless the storage plainly ran out just above it."""
        missed = self._missed
        if self._objections or not missed:
            return self._objections
        near = (trial for trial in missed if trial.load <= _NEAR * missed[0].load)
        if any(trial.blames_storage and not trial.run.invalidating() for trial in near):
            return []
        return list(missed[0].run.invalidating())

    def _capacity(self) -> dict[str, Any]:
        carries, missed, doubts = self._carries, self._missed, self._doubts
        is_known = self.is_searched and bool(missed) and not doubts
        if self._held_seconds and any(trial.is_met for trial in self.trials):
            # On storage that is erratic, no load near the misses may have lasted.
            is_known = is_known and 2 * (carries or 0) >= missed[0].load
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
        missed = [trial for trial in missed if not trial.run.invalidating()]
        first = missed[0]
        near = _NEAR * first.load
        for trial in (trial for trial in missed if trial.load <= near):
            if behind := [check for check in trial.missed if check.rule.is_least_rate]:
                worst = min(behind, key=lambda check: check.value / (check.bound or math.inf))
                return _what_ran_out(self._most_telling(trial, worst.rule.metric.series))
        if (flat_out := self.flat_out) and not is_lowest:
            names = self._scarcest(flat_out)
            if self._load_of(flat_out, names) <= near:
                return _what_ran_out(flat_out.jobs[names[0]])
        limit = first.missed[0].rule
        bound = limit.text.rpartition(limit.comparison)[2].strip()
        if is_lowest:
            return f"{limit.metric} is over {bound} even at {first.load:,.10g}"
        return f"{limit.metric} goes over {bound} first"

    def _most_telling(self, trial: LoadTrial, name: str) -> Result:
        """At depth 1, a job just over a cap hardly waits at it. Flat out, it does."""
        job = trial.run.jobs[name]
        is_unclear = job.options.depth == 1 and not (self._mark or _has_queued(job))
        return self.flat_out.jobs[name] if self.flat_out and is_unclear else job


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


def _held_up_by_storage(check: Check, result: Result) -> bool:
    """Whether one job missed this limit in a way that no wait for a CPU explains.

    Either even its fastest operation was too slow, or it fell far behind while its operations
    spent far longer in the storage than its threads waited for their turns.
    """
    metric = check.rule.metric
    names = list(metric.parts(result))
    if math.isnan(check.value) or len(names) != 1:
        return False
    job = result.jobs[names[0]]
    if client_bound(job):
        return False
    if metric.is_latency:
        return not check.rule.allows(metric.figures(result).latency.min)
    if not check.rule.is_least_rate or check.value >= _FAR_BEHIND * check.bound:
        return False
    turns = sum(thread.switches + thread.preemptions for thread in job.threads)
    wait = sum(thread.run_delay for thread in job.threads) / max(turns, 1)
    served = (job[name] for name in job.by_op if name == "sync" or name.endswith(".service"))
    return bool(turns) and any(each.latency.mean > _FAR_LONGER * wait for each in served)
