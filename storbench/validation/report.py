"""What a validation found."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import botocore

from storbench.base.errors import Refused
from storbench.base.outputs import write_atomically
from storbench.results import file
from storbench.results.display import Displayed
from storbench.results.result import Status
from storbench.results.schema import check, list_of
from storbench.results.verdict import Judged, Verdict
from storbench.validation.checks import Row
from storbench.validation.speed import ClientComparison
from storbench.validation.target import Bucket

INTERRUPTED_ROW = Row("the rest", "failed", "", "", "not tried: interrupted")
_TEXTS = ("url", "endpoint_url", "region", "boto3_version")
_ANSWERS = {
    "failed": "failed",
    "ok": "ok",
    "unsupported": "unsupported",
    "setting": "with a boto3 setting",
}
_SCHEMA = {
    **dict.fromkeys(_TEXTS, str),
    "passed": bool,
    "insecure": bool,
    "buckets": tuple[dict[str, Any], ...] | None,
    "checks": list_of(dict.fromkeys(Row._fields, str)),
    "speed": list_of({"load": str}),
}


@dataclass(repr=False, eq=False)
class Validation(Displayed, Judged):
    """`validation["ranges"]` is one row of the table."""

    view = "validation"

    url: str = ""
    endpoint_url: str = ""
    region: str = ""
    buckets: list[Bucket] | None = None  # None if this key may not list them
    rows: list[Row] = field(default_factory=list)
    speed: list[ClientComparison] = field(default_factory=list)
    boto3_version: str = botocore.__version__
    insecure: bool = False  # the server's certificate was not checked

    def __getitem__(self, check: str) -> Row:
        return {row.check: row for row in self.rows}[check]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Validation {self.conclusion()}>"

    @property
    def failures(self) -> list[str]:
        verdict = self.judge()
        return [*verdict.failures, *verdict.objections]

    @property
    def status(self) -> Status:
        return "interrupted" if INTERRUPTED_ROW in self.rows else "complete"

    @property
    def reason(self) -> str:
        """Why it is not complete."""
        return "" if self.status == "complete" else self.status

    @property
    def passed(self) -> bool:
        return not self.judge().stops()

    def conclusion(self) -> str:
        return self._conclusion(len(self.failures))

    def _conclusion(self, failed: int) -> str:
        counts = Counter[str](row.verdict for row in self.rows)
        counts["failed"] = failed
        parts = (f"{counts[answer]} {word}" for answer, word in _ANSWERS.items() if counts[answer])
        return f"{'FAILED' if failed else 'passed'}: {', '.join(parts)}"

    def judge(
        self, *limits: str, accept: str | Iterable[str] = (), is_gate: bool = True
    ) -> Verdict:
        """It fails if the clients differed, or any data was wrong.

        A limit must hold on each of the engine's timed loads that has its figure.
        """
        failures = [f"{row.check}: {row.note}" for row in self.rows if row.verdict == "failed"]
        objections = [
            f"{comparison.load} through {client}: {objection}"
            for comparison in self.speed
            for client, result in (("storbench", comparison.storbench), ("boto3", comparison.boto3))
            for objection in result.objections(accept)[:1]
        ]
        if failed := len(failures) + len(objections):
            summary = f"{self.url} at {self.endpoint_url} {self._conclusion(failed)}"
            return Verdict(failures=tuple(failures), objections=tuple(objections), summary=summary)
        parts = [part for limit in limits for part in self._held_to(limit, accept)]
        return Verdict(parts=tuple(parts), summary="a timed load is invalid")

    def _held_to(self, limit: str, accept: str | Iterable[str]) -> Iterator[tuple[str, Verdict]]:
        refusals = []
        for comparison in self.speed:
            try:
                yield comparison.load, comparison.storbench.judge(limit, accept=accept)
            except Refused as refusal:
                refusals.append(refusal)
        if len(refusals) == len(self.speed):
            raise next(iter(refusals), Refused("limits are for the timed loads; add `speed`"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON, atomically."""
        write_atomically(path, dumps(self), updates=file.SAVED_RESULT)


def dumps(validation: Validation) -> str:
    listed = [
        {"name": name, "created": created and created.isoformat()}
        for name, created in validation.buckets or ()
    ]
    buckets = None if validation.buckets is None else listed
    speed = [
        {"load": load, "storbench": file.to_json(ours), "boto3": file.to_json(theirs)}
        for load, ours, theirs in validation.speed
    ]
    texts = {name: getattr(validation, name) for name in _TEXTS}
    found = {
        "insecure": validation.insecure,
        "buckets": buckets,
        "checks": [row._asdict() for row in validation.rows],
        "speed": speed,
    }
    return json.dumps({"format": file.FORMAT, "passed": validation.passed, **texts, **found}) + "\n"


def from_json(data: dict[str, Any]) -> Validation:
    file.check_format(data)
    check(data, _SCHEMA)
    rows = [Row._make(row[name] for name in Row._fields) for row in data["checks"]]
    if not rows or {row.verdict for row in rows} - {*_ANSWERS}:
        raise ValueError("its checks are missing, or a verdict is not known")
    check(data["buckets"] or [], list_of({"name": str, "created": str | None}), "buckets")
    buckets = data["buckets"] and [
        Bucket(b["name"], datetime.fromisoformat(b["created"]) if b["created"] else None)
        for b in data["buckets"]
    ]
    speed = [
        ClientComparison(r["load"], file.from_json(r["storbench"]), file.from_json(r["boto3"]))
        for r in data["speed"]
    ]
    texts = {name: data[name] for name in _TEXTS}
    insecure = data.get("insecure", False)
    return Validation(buckets=buckets, rows=rows, speed=speed, insecure=insecure, **texts)
