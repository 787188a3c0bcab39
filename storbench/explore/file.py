"""A sweep as JSON: a result file's keys for each run, beside the options that it ran with."""

import json
import os
from typing import Any

from storbench.explore.points import Point
from storbench.explore.search import LimitSearch
from storbench.explore.series import Sweep, parse_limits
from storbench.results import file
from storbench.results.schema import check, list_of, option_schemas


def load(path: str | os.PathLike[str]) -> Any:
    """Read the Result, Sweep or Validation that `save` or `--save` wrote."""
    return file.read(path, _from_any_json)


def load_figures(path: str | os.PathLike[str]) -> Any:
    """Only a Result or a Sweep."""
    return file.read(path, _from_figures_json)


def _from_figures_json(data: dict[str, Any]) -> object:
    return from_json(data) if "swept" in data else file.from_json(data)


def _from_any_json(data: dict[str, Any]) -> object:
    if "checks" not in data:
        return _from_figures_json(data)
    from storbench.validation.report import Validation

    return Validation.from_json(data)


def dumps(sweep: Sweep) -> str:
    answer = {"limits": sweep.limits, "rate": sweep.rate} if isinstance(sweep, LimitSearch) else {}
    content = {
        "format": file.FORMAT,
        "swept": sweep.swept,
        "workload": sweep.workload,
        "status": sweep.status,
        "reason": sweep.reason,
        **answer,
        "points": [
            {"options": point.options, "result": file.to_json(point.result)}
            for point in sweep.points
        ],
    }
    return json.dumps(content, allow_nan=False) + "\n"


def from_json(data: dict[str, Any]) -> Sweep:
    file.check_header(data)
    check(data, {"swept": list_of(str), "limits": list_of(str), "rate": float | None})
    check(data, {"points": list_of({"options": option_schemas()})})
    swept = tuple(data["swept"])
    if not swept or ("limits" in data and "rate" not in swept):
        raise ValueError("it does not name the options that were swept")
    points = tuple(
        Point({name: point["options"][name] for name in swept}, file.from_json(point["result"]))
        for point in data["points"]
    )
    fields = {name: data[name] for name in ("workload", "status", "reason")}
    if "limits" in data:
        limits = tuple(limit.text for limit in parse_limits(data["limits"]))
        return LimitSearch(swept=swept, points=points, limits=limits, **fields)
    return Sweep(swept=swept, points=points, **fields)
