"""A sweep as JSON: a result file's keys for each run, beside the options that it ran with."""

import json
from typing import Any

from storbench.results import file
from storbench.results.schema import check, list_of, option_schemas
from storbench.sweeps.search import LimitSearch
from storbench.sweeps.sweep import Point, Sweep, parse_limits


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
