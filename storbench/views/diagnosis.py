"""What a qualification found, in sentences. Each is left out unless the result has its evidence."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC
from functools import cached_property
from typing import Any, Literal

from storbench.base.findings import INVALIDATING
from storbench.base.units import format_decimal_size, format_duration, format_size, plural
from storbench.results.checks import rate_shift
from storbench.results.limits import Check
from storbench.results.measurement import AT_CAP
from storbench.results.metrics import jobs_of
from storbench.results.result import Result
from storbench.results.verdict import Verdict
from storbench.views.capacity import capacity_sentence, notes_on_units, own_checks, verdict_on_load
from storbench.views.document import VERDICT_TONES, Document, Paragraph, Table
from storbench.workloads.labels import direction_of

_FIGURES = {"iops": "IOPS", "throughput": "throughput", "mean": "latency"}
_LEAST_SCALED_SECONDS = 1.0
_SAME_RATE = 0.1  # how far a short trial may be from its job's rate
_MOST_NAMED = 3  # failed limits that get a sentence; the table of limits has them all
_VALIDATED = {"ok": "passed", "setting": "needed a boto3 setting", "unsupported": "unsupported"}


@dataclass(frozen=True, eq=False)
class Delivery:
    """One figure of the promise, beside what a job gave."""

    check: Check
    promised: float
    job: Result

    @property
    def figure(self) -> str:
        return self.check.rule.metric.figure

    @cached_property
    def direction(self) -> str:
        return direction_of(self.job.options) or "mixed"

    @property
    def name(self) -> str:
        """Such as `write IOPS`."""
        return f"{self.direction} {_FIGURES[self.figure]}"

    @property
    def subject(self) -> str:
        return {"read": "Reads", "write": "Writes"}.get(self.direction, "Mixed operations")

    @cached_property
    def burst(self) -> tuple[float, float, float] | None:
        """The rate at first, for how many seconds, and the rate afterwards."""
        if self.figure == "mean" or not self.job.iops or self.job.pauses:
            return None
        shift = rate_shift(self.job)
        if not (shift and shift.ends_burst):
            return None
        scale = self.check.value / self.job.iops
        return shift.before * scale, shift.seconds, shift.after * scale

    @property
    def lasting(self) -> float:
        return self.burst[2] if self.burst else self.check.value

    @property
    def is_short(self) -> bool:
        """Whether its figure misses the limit, and not only how steadily it was delivered."""
        return not (self.check.rule.allows(self.lasting) or self.is_outage)

    @property
    def is_outage(self) -> bool:
        return self.check.breach.startswith(("downtime", "no operation"))

    @property
    def downtime(self) -> float:
        """Of the whole run, as the verdict counts it."""
        return sum(pause.seconds for pause in (self.job.approach or self.job).pauses)

    @property
    def share(self) -> float:
        """Of the promise; less is worse."""
        if self.figure == "mean":
            return self.promised / self.lasting if self.lasting else math.inf
        return self.lasting / self.promised

    @property
    def is_capped(self) -> bool:
        return not self.burst and any(found.code == "capped" for found in self.job.findings)

    def text(self, value: float) -> str:
        return self.check.rule.format(value).removesuffix(".00")

    def with_unit(self, value: float) -> str:
        return self.text(value) + (" IOPS" if self.figure == "iops" else "")

    @property
    def cell(self) -> str:
        if self.is_outage:
            down = f"down for {_length(self.downtime)}" if self.downtime else "with a pause"
            return f"{self.text(self.check.value)}, {down}"
        if not self.burst:
            return self.text(self.check.value)
        before, seconds, after = self.burst
        return f"{self.text(before)} for {_length(seconds)}, then {self.text(after)}"


def name_of(result: Result) -> str:
    """What to call the storage that was qualified."""
    stages = result.workload.get("stages", ())
    places = (job.get("path") or job.get("url") for stage in stages for job in stage.values())
    target = result.details["qualified"].get("target") or next(places, None)
    return str(result.details.get("title") or target or "the storage")


def diagnosis(result: Result) -> Document:
    """The answer, the promise beside what was delivered, and why."""
    times = [_scaled_time(*each) for each in _scaled(result)]
    caveats = [text for _, full, jobs in _scaled(result) for text in _caveats(result, full, jobs)]
    if not result.verdict:
        capacities = list(_capacities(result, ""))
        answers = [" ".join([*capacities[:1], *times]), *capacities[1:]]
        return [
            *_paragraphs(filter(None, answers), "answer"),
            *_paragraphs([*caveats, *_validation(result)], "text"),
            *_paragraphs(_terms(result), "note"),
        ]
    verdict = result.judge()
    checks = [check for check in verdict.checks if isinstance(check, Check)]
    deliveries = _deliveries(result, checks)
    missed = [each for each in deliveries if each.check.outcome == "fail"]
    in_table = [each.check for each in deliveries]
    others = [check for check in checks if check.outcome == "fail" and check not in in_table]
    if leading := _leading_application(result, deliveries):
        answer = f"{name_of(result)} {verdict_on_load(result, leading)}"
    elif leading := _failed_only_flat_out(result, others, deliveries):
        flat_out = _answer(result, verdict, deliveries).removesuffix(".") + " when run flat out."
        answer = f"{flat_out} At a steady rate, it {capacity_sentence(result, leading)}"
    else:
        answer = _answer(result, verdict, deliveries)
    answer = " ".join([answer, *times])
    causes = [
        *_what_is_fine(deliveries),
        *(sentence for each in deliveries for sentence in _shape(each, each in missed[:1])),
        *_client(missed),
        *_other_failures(result, others, missed),
    ]
    lines = [" ".join(causes), *_validation(result), *_held(result, checks), *caveats]
    lines += _capacities(result, leading)
    return [
        Paragraph(f"{result.verdict.upper()}: {answer}", "verdict", VERDICT_TONES[result.verdict]),
        _promise_table(deliveries),
        *_paragraphs(filter(None, lines), "text"),
        *_paragraphs(_terms(result), "note"),
    ]


def _paragraphs(texts: Iterable[str], role: Literal["answer", "text", "note"]) -> Document:
    return [Paragraph(text, role) for text in texts]


def _leading_application(result: Result, deliveries: Sequence[Delivery]) -> str:
    """The suite whose load gives the answer, unless a promise or another limit says more."""
    asked = [suite for suite, capacity in result.capacity.items() if capacity["asked"]]
    missed = [suite for suite in asked if not all(c.holds for c in own_checks(result, suite))]
    if result.verdict == "pass":
        leading = [] if deliveries or result.unknown else asked
    elif result.verdict == "fail":
        leading = missed if all(each.check.holds for each in deliveries) else []
    else:
        codes = {found.code for found in result.invalidating()}
        is_client = result.status == "complete" and codes == {"client-bound"}
        leading = [suite for suite in missed if is_client and result.capacity[suite]["at_least"]]
    return leading[0] if leading else ""


def _failed_only_flat_out(
    result: Result, failed: Sequence[Check], deliveries: Sequence[Delivery]
) -> str:
    """The only suite, if its capacity would otherwise seem to contradict its verdict."""
    suites = list(result.details["qualified"].get("suites", ()))
    if result.verdict != "fail" or deliveries or len(suites) != 1 or not failed:
        return ""
    capacity = result.capacity.get(suites[0], {})
    jobs = (result.jobs[name] for check in failed for name in check.rule.metric.parts(result))
    is_flat_out = not any(job.options.caps for job in jobs)
    return suites[0] if is_flat_out and capacity.get("carries") and not capacity["asked"] else ""


def _capacities(result: Result, leading: str) -> Iterator[str]:
    for suite, capacity in result.capacity.items():
        if suite == leading or (result.status != "complete" and capacity["carries"] is None):
            continue
        is_judged = capacity["asked"] and result.verdict != "invalid"
        sentence = (verdict_on_load if is_judged else capacity_sentence)(result, suite)
        subject = "the storage" if result.verdict else name_of(result)
        if len(result.details["qualified"].get("suites", ())) > 1:
            subject = f"For {suite}, {subject}"
        elif result.verdict:
            subject = subject.capitalize()
        yield f"{subject} {sentence}"


def _scaled(result: Result) -> Iterator[tuple[str, int, list[Result]]]:
    """Each suite that has a full size, with its jobs, if all of them ran and can be believed."""
    for suite, scaling in result.details.get("scaled", {}).items():
        ran = (result.jobs.get(name) for name in scaling["jobs"])
        jobs = [job for job in ran if job is not None and job.valid and job.bytes]
        if jobs and len(jobs) == len(scaling["jobs"]):
            yield suite, scaling["full_size"], jobs


def _scaled_time(suite: str, full: int, jobs: Sequence[Result]) -> str:
    times = _listed(
        f"{_length(job.seconds * full / job.bytes)} to {direction_of(job.options)}" for job in jobs
    )
    subject, moved = f"A {format_decimal_size(full)} {suite}", jobs[0].bytes
    if math.isclose(moved, full, rel_tol=0.001):
        return f"{subject} took {times}."
    scaled = f"scaled {'up' if moved < full else 'down'} from {format_size(moved)}"
    return f"{subject} would take {times}, by an estimate {scaled}."


def _caveats(result: Result, full: int, jobs: Sequence[Result]) -> Iterator[str]:
    moved, shortest = jobs[0].bytes, min(job.seconds for job in jobs)
    if not math.isclose(moved, full, rel_tol=0.001):
        if any(check.rule.is_deadline for check in result.limits):
            yield f"Limits on seconds apply to the {format_size(moved)} that was moved."
        if shortest < _LEAST_SCALED_SECONDS:
            yield (
                f"One time is scaled from only {_length(shortest)}, so a burst or a cache may have "
                "made it far too low. Give a larger size."
            )
    if any(job.find("client-bound") for job in jobs):
        yield "The client was short of CPU, so the storage may be faster than those times."


def _deliveries(result: Result, checks: Sequence[Check]) -> list[Delivery]:
    """The worst first. Where several jobs measure one figure, the worst stands for them."""
    found = []
    for check in checks:
        names = list(check.rule.metric.parts(result))
        if check.promised and len(names) == 1 and not math.isnan(check.value):
            found.append(Delivery(check, check.promised, jobs_of(result)[names[0]]))
    worst: dict[str, Delivery] = {}
    for each in sorted(found, key=lambda each: (each.check.holds, not each.is_outage, each.share)):
        worst.setdefault(each.name, each)
    return list(worst.values())


def _promise_table(deliveries: Sequence[Delivery]) -> Table:
    measured = {each.direction for each in deliveries}
    directions = [name for name in ("read", "write", "mixed") if name in measured]
    rows = []
    for figure, label in _FIGURES.items():
        own = {each.direction: each for each in deliveries if each.figure == figure}
        if not own:
            continue
        promised = {name: own[name].text(own[name].promised) for name in directions if name in own}
        if len(set(promised.values())) > 1:
            promise = ", ".join(f"{text} {name}" for name, text in promised.items())
        else:
            promise = next(iter(promised.values()))
        cells = [own[name].cell if name in own else "" for name in directions]
        outcomes = {each.check.outcome for each in own.values()}
        gravest = next(word for word in ("invalid", "fail", "pass") if word in outcomes)
        rows.append([label, promise, *cells, gravest])
    return Table(["", "promised", *directions, ""], rows, remarks=True)


def _answer(result: Result, verdict: Verdict, deliveries: Sequence[Delivery]) -> str:
    name, count = name_of(result), len(verdict.checks)
    if verdict.failures:
        return verdict.summary
    if verdict.outcome == "invalid":
        words = {**INVALIDATING, "client-bound": "the client ran out of CPU"}
        causes = [words.get(found.code, found.code) for found in result.invalidating()]
        if result.status != "complete":
            causes = ["it did not complete"]
        why = f": {'; '.join(dict.fromkeys(causes))}" if causes else ""
        return f"this run of {name} can't pass any gate{why}."
    if deliveries and deliveries[0].check.outcome == "fail":
        return f"{name} {_shortfall(deliveries[0])}."
    if failed := sum(check.outcome == "fail" for check in verdict.checks):
        limits = f"{failed:,} of {count:,} limits" if count > 1 else "its limit"
        return f"{name} misses {limits}."
    directions = {each.direction for each in deliveries}
    if not deliveries:
        met = f"meets all {count:,} limits" if count > 1 else "meets its limit"
    elif directions in ({"read"}, {"write"}):
        met = f"delivers what was promised for {directions.pop()}s"
    else:
        met = "delivers what was promised"
    return f"{name} {verdict.with_unknown(met)}."


def _shortfall(each: Delivery) -> str:
    if each.figure == "mean":
        measured, promised = f"has a {each.name} of {each.check.measured}", each.text(each.promised)
        if (depth := each.job.options.depth) > 1:  # in another tool's report
            return f"{measured} at depth {depth:,}, but {promised} was promised at depth 1"
        return f"{measured}, not {promised}"
    if each.check.breach.startswith("downtime"):
        whole = each.job.approach or each.job
        return f"stopped answering for {_length(each.downtime)} of {_length(whole.seconds)}"
    if not each.is_short:
        return f"does not hold the promised {each.name}: {each.check.breach}"
    # Rounding must not make a miss read as a pass, or a trickle as nothing.
    is_close = each.share < 0.01 or each.check.rule.allows(round(each.share, 2) * each.promised)
    share = f"{math.floor(each.share * 1000) / 10:g}%" if is_close else f"{each.share:.0%}"
    if 0 < each.share < 0.001:
        share = "under 0.1%"
    delivered = f"delivers {share} of the promised {each.name}"
    if each.burst:
        return f"{delivered} after a burst"
    return f"{delivered}, with a {each.check.breach}" if each.check.breach else delivered


def _what_is_fine(deliveries: Sequence[Delivery]) -> Iterator[str]:
    """Worth saying only beside what is not."""
    outcomes: dict[str, set[str]] = {}
    for each in deliveries:
        outcomes.setdefault(each.subject, set()).add(each.check.outcome)
    if any("fail" in own for own in outcomes.values()):
        yield from (f"{name} meet the promise." for name in outcomes if outcomes[name] == {"pass"})


def _shape(each: Delivery, is_in_answer: bool) -> Iterator[str]:
    """How the rate behaved over time."""
    if each.check.outcome == "invalid":
        return
    if each.burst:
        before, seconds, after = each.burst
        yield (
            f"{each.subject} ran at {each.with_unit(before)} for {_length(seconds)}, then "
            f"{each.text(after)}, as when burst credits or a cache run out."
        )
    elif each.check.holds:
        return
    elif each.is_outage and each.job.pauses:
        longest = max(each.job.pauses, key=lambda pause: pause.seconds)
        began = each.job.time_at(longest.start).astimezone(UTC)
        count = len(each.job.pauses)
        pauses = "for" if count == 1 else f"{count:,} times, the longest for"
        yield (
            f"{each.subject} paused {pauses} {_length(longest.seconds)}, from "
            f"{began:%H:%M:%S} UTC, and averaged {each.with_unit(each.check.value)}."
        )
    elif each.is_short and each.is_capped and each.figure != "mean":
        rate = each.with_unit(each.check.value)
        yield f"{each.subject} stay flat at {rate}, as at a provisioned limit."
    elif each.check.breach and not is_in_answer:  # the table shows any other shortfall
        yield f"The storage {_shortfall(each)}."


def _client(missed: Sequence[Delivery]) -> Iterator[str]:
    short = [each for each in missed if each.is_short and each.figure != "mean"]
    plateaus = {each.name: (each, span) for each in short if (span := _plateau(each))}
    if not plateaus:
        return
    which = ""
    if len(plateaus) < len(missed):
        is_all = 1 < len(plateaus) == len(short)
        which = " of the low rates" if is_all else f" of the low {_listed(plateaus)}"
    spans = " and ".join(dict.fromkeys(span for _, span in plateaus.values()))
    cores = [each.job.cpu_seconds / each.job.seconds for each, _ in plateaus.values()]
    cpu = "" if any(map(math.isnan, cores)) else f", with {max(0.01, *cores):.0%} of a core"
    yield f"The client is not the cause{which}: depths {spans} gave the same rate{cpu}."


def _plateau(each: Delivery) -> str:
    """The depths, up to the deepest tried, at which an idle client got no more than the job did."""
    if any(found.code in ("client-bound", "under-loaded") for found in each.job.findings):
        return ""
    trials = each.job.details.get("trials", [])
    depths = []
    for depth in sorted({trial["depth"] for trial in trials}, reverse=True):
        tried = (trial for trial in trials if trial["depth"] == depth)
        best = max(tried, key=lambda trial: trial[each.figure])
        gap = abs(best[each.figure] - each.lasting)
        if best["client_bound"] or gap > _SAME_RATE * each.lasting:
            break
        depths.append(depth)
    return f"{depths[-1]:,} to {depths[0]:,}" if len(depths) > 1 else ""


def _other_failures(
    result: Result, checks: Sequence[Check], missed: Sequence[Delivery]
) -> Iterator[str]:
    caps = [each for each in missed if each.figure == "iops" and each.is_capped and each.is_short]
    for check in checks[:_MOST_NAMED]:
        metric = check.rule.metric
        bound = check.limit.partition(check.rule.comparison)[2].strip()
        fact = f"{metric} is {check.measured}, against a limit of {bound}"
        if check.breach and check.rule.allows(check.value):
            fact = f"{metric} does not hold: {check.breach}"
        names = list(metric.parts(result))
        if math.isnan(check.value):
            yield f"{metric} could not be measured."
        elif len(names) == 1 and any(_waits_at(cap, check, result, names[0]) for cap in caps):
            yield f"{_application(result, names[0])} fails for the same reason: {fact}."
        else:
            yield f"{fact}."


def _waits_at(cap: Delivery, check: Check, result: Result, name: str) -> bool:
    """Whether a job sent the device as much as the cap allows, and missed a latency by waiting."""
    job, metric = jobs_of(result)[name], check.rule.metric
    if not (metric.is_latency and job.seconds and direction_of(job.options) == cap.direction):
        return False
    # A sync may take several requests. The device's counts include the warm-up, as `issued` does.
    requests = job.details.get("device_traffic", {}).get(cap.direction, {}).get("requests", 0)
    issued = job.details.get("issued", {}).get(cap.direction, {}).get("ops", 0)
    own = job[cap.direction].iops if cap.direction in job else job.iops
    rate = own * requests / issued if requests and issued else own
    is_fast_enough = check.rule.allows(metric.figures(result).latency.min)
    is_beyond_cap = min(own, rate) > (1 + _SAME_RATE) * cap.check.value
    return rate >= AT_CAP * cap.check.value and not is_beyond_cap and is_fast_enough


def _application(result: Result, job: str) -> str:
    """A job goes by its suite's name, unless that suite has others."""
    for suite in result.details["qualified"].get("suites", ()):
        if [name for name in result.jobs if name.startswith(f"{suite}-")] == [job]:
            return str(suite)
    return job


def _held(result: Result, checks: Sequence[Check]) -> Iterator[str]:
    rates = [check for check in checks if check.rule.is_least_rate]
    lasting = rates or [check for check in checks if not check.rule.is_deadline]
    names = {name for check in lasting for name in check.rule.metric.parts(result)}
    jobs = {name: job for name, job in result.jobs.items() if name in names and job.seconds}
    if not jobs:
        return
    longest, *rest = sorted(jobs, key=lambda name: -jobs[name].seconds)
    most, least = jobs[longest].seconds, min(job.seconds for job in jobs.values())
    is_watched = "imported" not in result.details  # a mean does not show that a rate was held
    noun = "rate" if rates and result.verdict == "pass" and is_watched else "load"
    if least >= 0.9 * most:
        held = f"{'Each' if rest else 'The'} {noun} was held for {_length(least)}"
    else:
        others = f"the others for at least {_length(least)}"
        if len(rest) == 1:
            others = f"that of {rest[0]} for {_length(least)}"
        held = f"The {noun} of {longest} was held for {_length(most)}, and {others}"
    yield held + ("; a longer burst would not show." if noun == "rate" else ".")


def _length(seconds: float) -> str:
    """No finer than a job's edges are known."""
    if seconds >= 7200:
        return f"{round(seconds / 3600, 1):g} h"
    if seconds >= 120:
        return f"{round(seconds / 60, 1):g} min"
    if seconds >= 1:
        return f"{round(seconds, 1 if seconds < 10 else None):g} s"
    return format_duration(seconds)


def _validation(result: Result) -> Iterator[str]:
    counts: Mapping[str, int] = result.details["qualified"].get("validation", {})
    if not counts or result.failed_checks:
        return
    parts = (f"{counts[key]:,} {text}" for key, text in _VALIDATED.items() if key in counts)
    checks = plural(sum(counts.values()), "check")
    yield f"Validation with storbench and boto3: of {checks}, {', '.join(parts)}."
    if line := result.details["qualified"].get("consistency"):
        yield f"{line}."


def _terms(result: Result) -> Iterator[str]:
    """What it was held to, and what it left out."""
    asked: Mapping[str, Any] = result.details["qualified"]
    if promises := asked.get("promises"):
        within = f"{asked.get('tolerance', 0) * 100:g}%"
        figures = _listed(_promise_text(name, text) for name, text in promises.items())
        yield f"Promised: {figures}, to be met within {within}."
    yield from notes_on_units(result)
    if _judges_syncs(result):
        yield "This does not show that syncs are honest; `storbench durability` tests that."
    if tool := result.details.get("imported"):
        yield (
            f"Measured by {tool}, whose reports are judged on their means, with no other evidence. "
            "A burst, a pause, a cache or a busy client would not show."
        )
    for job, reason in asked.get("left_out", {}).items():
        yield f"{job} was left out: {reason}."
    if skipped := asked.get("skipped"):
        yield f"Only reads were measured. Not run on the device: {', '.join(skipped)}."
    if asked.get("set_up_unchecked"):
        yield "No Elastic SAN target was found, so the client's set-up was not checked."
    if differences := asked.get("differences"):
        yield (
            f"The client's set-up differs from the vendor's advice in {', '.join(differences)}. "
            "`storbench inspect` gives each fix."
        )


def _judges_syncs(result: Result) -> bool:
    limited = (check.rule.metric.plain.series.rpartition(".")[2] for check in result.limits)
    jobs = result.jobs.values()
    return "sync" in limited or any(job.syncs or job.options.writes_through for job in jobs)


def _listed(texts: Iterable[str]) -> str:
    *first, last = texts
    return f"{', '.join(first)} and {last}" if first else last


def _promise_text(name: str, figure: str) -> str:
    if name == "latency":
        return f"a latency of {figure}"
    direction = name.rpartition("_")[0]
    return f"{figure} for {direction}s" if direction else figure
