"""What sets two workloads or two environments apart."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from storbench.results.result import Result


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[str, ...]:
    """A line for each setting that differs, such as `queue_depth 32 -> 64`."""
    before, after = (dict(_settings("", json.loads(json.dumps(side)))) for side in (old, new))
    return tuple(
        f"{name} {_shown(before.get(name))} -> {_shown(after.get(name))}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    )


def circumstances(result: Result) -> dict[str, Any]:
    """What was run, and where."""
    hosts = {"hosts": len(result.hosts)} if result.hosts else {}
    # A copy's options say nothing of its files.
    copies = result.workload.get("kind") in ("upload", "download")
    copied = {"copied": {"files": result.ops, "bytes": result.bytes}} if copies else {}
    return {**result.workload, **hosts, **copied, "environment": result.environment}


def _settings(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value, start=1))
    if not isinstance(value, dict):
        yield name, value
        return
    for key, item in value.items():
        if key != "seed" or isinstance(item, dict):  # each run draws its own; a job may be so named
            yield from _settings(f"{name}.{key}" if name else key, item)


def _shown(value: Any) -> str:
    return "unset" if value is None else str(value)
