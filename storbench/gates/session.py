"""The gates of a pytest session, read from the plugin's JSON so that they can be shown."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from storbench.gates.comparison import Comparison, from_outcome
from storbench.results import file
from storbench.results.display import Displayed
from storbench.results.limits import Check
from storbench.results.result import Result
from storbench.results.schema import check, list_of

_TEST = {
    **dict.fromkeys(("id", "verdict"), str),
    "limits": list_of({"limit": str, "value": float | None, "breach": str}),
    "notes": tuple[str, ...],
}


class Gate(NamedTuple):
    id: str
    verdict: str
    limits: tuple[Check, ...]
    comparison: Comparison | None
    notes: tuple[str, ...]
    result: Result | None


@dataclass(frozen=True, repr=False)
class Gates(Displayed):
    view = "gates"

    tests: tuple[Gate, ...]


def from_json(data: dict[str, Any]) -> Gates:
    check(data, {"tests": list_of(_TEST)})
    return Gates(tuple(map(_gate, data["tests"])))


def _gate(test: dict[str, Any]) -> Gate:
    result = test["result"] and file.from_json(test["result"])
    limits = tuple(map(Check.from_json, test["limits"]))
    comparison = from_outcome(test["comparison"], result) if test["comparison"] and result else None
    return Gate(test["id"], test["verdict"], limits, comparison, tuple(test["notes"]), result)
