"""How much of an application's load the storage carries, in sentences, and the trials behind it."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from storbench.results.limits import Check
from storbench.results.metrics import parse_metric
from storbench.results.result import Result
from storbench.views.document import Fold, Paragraph, Table

_ABOUT_TRIALS = (
    "The load that was asked for ran in full, and most others briefly. A brief trial can pass on a "
    "burst, so the capacity may be lower than the highest that passed."
)


def own_checks(result: Result, suite: str) -> list[Check]:
    """The limits that its jobs were held to, at the load that was asked for."""
    jobs = set(_about(result, suite).get("jobs", ()))
    return [
        c for c in result.limits if (parts := set(c.rule.metric.parts(result))) and parts <= jobs
    ]


def _about(result: Result, suite: str) -> Mapping[str, Any]:
    about: Mapping[str, Any] = result.details.get("applications", {}).get(suite, {})
    return about


def verdict_on_load(result: Result, suite: str) -> str:
    """What follows the name of the storage, such as "carries 200 commits per second"."""
    capacity, checks = result.capacity[suite], own_checks(result, suite)
    asked, carries = _amount(capacity["asked"]), capacity["carries"]
    unit = _unit_for(capacity["asked"], capacity["unit"])
    verb, load = _verb(result, suite), f"{asked} {unit}{_at_mark(result, suite)}"
    if result.verdict != "invalid" and all(check.holds for check in checks):
        latency = next((check for check in checks if check.rule.metric.is_latency), None)
        beside = f" with {_latency_name(latency)} of {latency.measured}" if latency else ""
        if carries == capacity["asked"] and capacity["at_least"]:
            return f"{verb} {load}{beside}."
        if carries == capacity["asked"]:
            return f"{verb} {load}{beside}, and little more{_why(capacity)}."
        base = "feed" if verb == "feeds" else "carry"
        return f"{verb} {load}{beside}. It would {base} {_estimate(result, suite)}{_why(capacity)}."
    if capacity["at_least"] and result.verdict == "fail":  # which its own run had evidence for
        return f"falls short of {load}. It {verb} {_estimate(result, suite)}."
    if carries == 0 and capacity["asked"] == 1 and _about(result, suite).get("whole_units"):
        return capacity_sentence(result, suite)
    if not carries:
        none = f"{verb} none of" if carries == 0 else "falls short of"
        return f"{none} {load}{_why(capacity)}.{_busy(result, suite)}"
    return f"{verb} {_estimate(result, suite)} of {load}{_why(capacity)}."


def capacity_sentence(result: Result, suite: str) -> str:
    """Without a verdict. It follows the name of the storage too."""
    capacity = result.capacity[suite]
    unit = _unit_for(capacity["carries"], capacity["unit"]) + _at_mark(result, suite)
    if capacity["carries"] is None:
        return f"has no known capacity in {unit}{_why(capacity)}."
    amount = _estimate(result, suite) if capacity["carries"] else "no"
    return f"{_verb(result, suite)} {amount} {unit}{_why(capacity)}.{_busy(result, suite)}"


def _unit_for(load: float | None, unit: str) -> str:
    """For a load of 1, in the singular if its first word is plainly a regular plural."""
    return re.sub(r"^(\w*[^\Weisu])s\b", r"\1", unit) if load == 1 else unit


def _busy(result: Result, suite: str) -> str:
    """Where no load is carried, a further sentence on the lightest that was tried."""
    trials = [t for t in _about(result, suite).get("trials", ()) if t.get("busy") is not None]
    if result.capacity[suite]["carries"] != 0 or not trials:
        return ""
    trial = min(reversed(trials), key=lambda trial: trial["load"])
    who = "One" if trial["load"] == 1 else _amount(trial["load"])
    return f" {who} would be busy {_percent(trial['busy'])} of the time."


def _percent(share: float) -> str:
    """Rounded down, so that a miss never reads as its mark."""
    return f"{math.floor(share * 100)}%" if share >= 0.01 else "under 1%"


def capacity_cell(result: Result, suite: str) -> str:
    if suite not in result.capacity:
        return "not run"
    carries = result.capacity[suite]["carries"]
    return _estimate(result, suite) if carries else "unknown" if carries is None else "0"


def _verb(result: Result, suite: str) -> str:
    return "feeds" if _about(result, suite).get("mark") else "carries"


def _at_mark(result: Result, suite: str) -> str:
    mark = _about(result, suite).get("mark")
    model = _about(result, suite).get("model")
    whose = f"{model}'s" if model else "the"
    return f" at {whose} {mark * 100:g}% mark" if mark else ""


def _estimate(result: Result, suite: str) -> str:
    capacity = result.capacity[suite]
    amount = _amount(capacity["carries"])
    if capacity["at_least"]:
        return f"at least {amount}"
    return amount if _about(result, suite).get("whole_units") else f"about {amount}"


def _why(capacity: Mapping[str, Any]) -> str:
    if not capacity["gives_way"]:
        return ""
    return f"{'; above that, ' if capacity['at_least'] else ': '}{capacity['gives_way']}"


def _amount(load: float) -> str:
    return f"{load:,.10g}"


def _latency_name(check: Check) -> str:
    """Such as "a sync p99"."""
    metric = check.rule.metric
    series = metric.series.partition(".")[2].partition(".")[0]
    if metric.figure == "mean":
        return f"a mean {series} latency" if series else "a mean latency"
    return f"a {series} {metric.figure}" if series else f"a {metric.figure}"


def notes_on_units(result: Result) -> Iterator[str]:
    for suite in result.capacity:
        if note := _about(result, suite).get("note"):
            yield note


def trial_folds(result: Result) -> Iterator[Fold]:
    for suite, capacity in result.capacity.items():
        trials = sorted(_about(result, suite).get("trials", ()), key=lambda trial: trial["load"])
        metrics = list(dict.fromkeys(name for trial in trials for name in trial["measured"]))
        busy = ["busy"] if all(trial.get("busy") is not None for trial in trials) else []
        rows = [
            [
                _amount(trial["load"]),
                *(_percent(trial[name]) for name in busy),
                *(_cell(name, trial["measured"]) for name in metrics),
                trial["verdict"] if trial["verdict"] != "invalid" else ", ".join(trial["missed"]),
            ]
            for trial in trials
        ]
        if rows:
            table = Table([capacity["unit"], *busy, *metrics, ""], rows, labels=0, remarks=True)
            yield Fold(f"Trials of each load of {suite}", [Paragraph(_ABOUT_TRIALS, "note"), table])


def _cell(name: str, measured: Mapping[str, float]) -> str:
    return parse_metric(name).unit.format(measured[name]) if name in measured else "-"
