"""Checks that JSON from a file has the types that the code expects, and names the field if not.

A schema is a type annotation, or a dict with a schema for some of an object's keys.
"""

import dataclasses
import json
import operator
from functools import cache, reduce
from types import GenericAlias, NoneType, UnionType
from typing import Any, get_args, get_origin, is_typeddict

from storbench.workloads.registry import KINDS

MAX_DEPTH = 32
MAX_NUMBER = 2**100  # above any sum of nanoseconds, and far from overflowing when multiplied

_NAMES = {
    NoneType: "null",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    bytes: "text",
    tuple: "a list",
    list: "a list",
}


def check(value: Any, schema: Any, field: str = "") -> None:
    """Raises ValueError."""
    if schema is Any:
        return
    choices = get_args(schema) if isinstance(schema, UnionType) else (schema,)
    for choice in choices:
        if _is_kind(value, _kind(choice)):
            for key, item, item_schema in _items(value, choice, field):
                check(item, item_schema, f"{field}.{key}" if field else key)
            return
    expected = dict.fromkeys(_NAMES.get(_kind(choice), "an object") for choice in choices)
    raise ValueError(f"{field or 'it'} is {json.dumps(value):.40}, not {' or '.join(expected)}")


def check_complete(value: dict[str, Any], cls: Any, field: str) -> None:
    """That it has every key of a TypedDict."""
    if missing := [key for key in fields_of(cls) if key not in value]:
        raise ValueError(f"{field} has no {missing[0]}")


def _kind(schema: Any) -> Any:
    return dict if isinstance(schema, dict) else get_origin(schema) or schema


def _is_kind(value: Any, kind: Any) -> bool:
    if kind in (int, float):  # some JSON tools write 4096 as 4096.0, and others 1.0 as 1
        return type(value) in (int, float) and (kind is float or value % 1 == 0)
    return isinstance(value, {tuple: list, bytes: str}.get(kind, kind))


def _items(value: Any, schema: Any, field: str) -> list[tuple[Any, Any, Any]]:
    """What a list or an object holds: each key, its value and its schema."""
    if isinstance(schema, dict):
        return [(key, value[key], schema[key]) for key in schema if key in value]
    parts = get_args(schema)
    if isinstance(value, dict):
        return [(key, item, parts[1]) for key, item in value.items()]
    if not isinstance(value, list):
        return []
    schemas = parts[:1] * len(value) if parts[-1] is ... or len(parts) == 1 else parts
    if len(value) != len(schemas):
        raise ValueError(f"{field} is not a list of {len(schemas)} values")
    return list(zip(range(len(value)), value, schemas, strict=True))


def check_bounds(value: Any, field: str = "", depth: int = 0) -> None:
    """Limits that hold for every field, including those that no schema describes."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(value, dict):
        for key, item in value.items():
            check_bounds(item, f"{field}.{key}" if field else key, depth + 1)
    elif isinstance(value, list):
        for item in value:
            check_bounds(item, field, depth + 1)
    elif isinstance(value, int | float) and not abs(value) <= MAX_NUMBER:
        raise ValueError(f"{field} has a number that is not finite, or is too large")


def list_of(schema: Any) -> Any:
    return GenericAlias(tuple, (schema, ...))


def map_of(schema: Any) -> Any:
    return GenericAlias(dict, (str, schema))


def fields_of(cls: Any) -> dict[str, Any]:
    """The schema of a dataclass or a TypedDict that was saved as an object."""
    if is_typeddict(cls):
        return dict(cls.__annotations__)
    return {field.name: field.type for field in dataclasses.fields(cls)}


@cache
def option_schemas() -> dict[str, Any]:
    """The options of every kind of workload, with the types that they are declared with."""
    types: dict[str, list[Any]] = {}
    for kind in (entry.workload for entry in KINDS.values()):
        declared = fields_of(kind)
        for name, option in kind.options().items():
            if not option.secret:
                types.setdefault(name, []).extend(get_args(declared[name]))
    types["headers"] = [list_of(str)]  # only their names are saved
    return {name: reduce(operator.or_, choices) for name, choices in types.items()}


def check_workload(workload: Any, field: str) -> None:
    stages = tuple[dict[str, Any], ...]
    check(workload, {"kind": str, "stages": stages, **option_schemas()}, field)
    for place, stage in enumerate(workload.get("stages", ())):
        for name, job in stage.items():
            check_workload(job, f"{field}.stages.{place}.{name}")
