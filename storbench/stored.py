"""Saved results, sweeps and validations: the one place that tells a file's kind."""

import os
from collections.abc import Container
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from storbench.base.errors import Refused
from storbench.results import file


class _Format(NamedTuple):
    key: str  # that only this kind of file has
    module: str  # with its from_json and dumps; imported on use, since a validation needs botocore


_FORMATS = {
    "validation": _Format("checks", "storbench.validation.report"),
    "sweep": _Format("swept", "storbench.sweeps.file"),
    "result": _Format("timeline", "storbench.results.file"),
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read the Result, Sweep or Validation that `save` or `--save` wrote."""
    return load_kind(path, _FORMATS)


def load_kind(path: str | os.PathLike[str], kinds: Container[str]) -> Any:
    return file.read(path, partial(_from_json, kinds))


def _from_json(kinds: Container[str], data: dict[str, Any]) -> object:
    file.check_format(data)
    kind = next((kind for kind, known in _FORMATS.items() if known.key in data), "result")
    if kind not in kinds:
        raise Refused(f"it holds a {kind}, not a result; open it with `storbench show`")
    return resolve_name(_FORMATS[kind].module).from_json(data)


def dumps(subject: Any) -> str:
    text: str = resolve_name(_FORMATS[subject.view].module).dumps(subject)
    return text
