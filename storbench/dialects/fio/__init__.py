"""fio's command lines and job files as plans, and results in fio's shapes."""

import os
import re
import shlex
import warnings
from collections.abc import Sequence
from typing import Any

from storbench.base.errors import Refused
from storbench.dialects.fio.command import FioCommand, parse_command
from storbench.dialects.fio.planning import translate
from storbench.runner.timeouts import probe_with_timeout
from storbench.workloads.plan import Plan

_STARTS_WITH_SECTION = re.compile(r"[\s\ufeff]*+(?:[;#][^\r\n]*+\s*+)*+\[")


def from_fio(source: str | Sequence[str] | os.PathLike[str], **options: Any) -> Plan:
    """The plan for a fio command line, its arguments as a list, a job file's text, or its Path.

    `options`, such as `destroy_data` or `accept`, are set in every job. Nothing is touched, but a
    size that the job leaves to its file is read now.
    """
    command = _parsed(source)
    plan = probe_with_timeout(lambda: translate(command)).plan
    for message in command.warnings:
        warnings.warn(message, stacklevel=2)
    return plan.replace(**options)


def _parsed(source: object) -> FioCommand:
    if isinstance(source, os.PathLike):
        return parse_command(["--", os.fsdecode(source)])
    if isinstance(source, str) and _STARTS_WITH_SECTION.match(source):
        return parse_command([], job_text=source)
    if isinstance(source, str):
        words = _split(source)
    elif isinstance(source, Sequence) and all(isinstance(w, str | os.PathLike) for w in source):
        words = [os.fsdecode(word) for word in source]
    else:
        raise Refused("give a fio command line, a list of arguments, a job file's text or a Path")
    for program in ("sudo", "storbench", "fio"):
        if words and not words[0].startswith("-") and os.path.basename(words[0]) == program:
            del words[0]
    return parse_command(words)


def _split(line: str) -> list[str]:
    without_comments = re.sub(r"(?m)^[ \t]*#.*", "", line)
    try:
        return shlex.split(re.sub(r"\\\r?\n", "", without_comments))
    except ValueError as error:
        raise Refused(f"can't split the command line ({error}); check its quotes") from None
