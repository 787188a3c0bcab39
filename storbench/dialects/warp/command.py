"""A warp command line, read as Go reads flags. Messages quote names only: a value may be secret."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from storbench.base.errors import Refused, suggest
from storbench.dialects.warp import flags

T = TypeVar("T")
_TRUE, _FALSE = ("1", "t", "true"), ("", "0", "f", "false")


@dataclass(frozen=True, repr=False)
class Command:
    name: str
    values: Mapping[str, Any]  # of every flag that it has

    def __repr__(self) -> str:
        return f"<warp {self.name}>"

    def __getitem__(self, flag: str) -> Any:
        """False for another command's flag."""
        return self.values.get(flag, False)

    def read(self, flag: str, parse: Callable[[Any], T]) -> T:
        try:
            return parse(self[flag])
        except Refused as error:
            raise Refused(f"--{flag}: {error}") from None


def parse(command: str | Sequence[str]) -> Command:
    words = _split(command) if isinstance(command, str) else [str(word) for word in command]
    if words and os.path.basename(words[0]) == "warp":
        del words[0]
    before = next((n for n, word in enumerate(words) if not word.startswith("-")), len(words))
    name = words.pop(before) if before < len(words) else ""
    if name not in flags.COMMANDS:
        # After a flag, the word may be that flag's value.
        is_name = not before and re.fullmatch("[a-z-]{1,20}", name)
        problem = f"warp {name} is not supported" if is_name else "warp needs its command first"
        raise Refused(f"{problem}; use one of {', '.join(flags.COMMANDS)}")
    defaults = {**flags.COMMON, **flags.COMMANDS[name]}
    values = {**defaults, **_from_environment()}
    for flag, value in _given(iter(words), name, defaults):
        values[flag] = (*old, value) if isinstance(old := values[flag], tuple) else value
    return Command(name, values)


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line.replace("\\\n", ""))
    except ValueError as error:
        raise Refused(f"can't read the command: {str(error).lower()}") from None


def _switch(name: str, value: str) -> bool:
    if value.lower() not in _TRUE + _FALSE:
        raise Refused(f"{name} takes true or false")
    return value.lower() in _TRUE


def _variable(flag: str) -> str:
    return "WARP_" + flag.upper().replace("-", "_")


def _from_environment() -> dict[str, str | bool]:
    for name in map(_variable, flags.REFUSED_VARIABLES):
        if os.environ.get(name, "").lower() not in _FALSE:
            raise Refused(f"{name} is set, and is not supported; unset it")
    return {
        flag: _switch(_variable(flag), value) if flags.COMMON[flag] is False else value
        for flag in flags.VARIABLES
        if (value := os.environ.get(_variable(flag)))
    }


def _given(
    words: Iterator[str], command: str, defaults: Mapping[str, flags.Default]
) -> Iterator[tuple[str, Any]]:
    last = f"warp {command}"
    for word in words:
        if not (match := re.fullmatch(r"(?s)--?([a-z][\w.-]{0,30})(?:=(.*))?", word)):
            raise Refused(f"the word after {last} is not a flag; write --FLAG=VALUE")
        flag, value = flags.SHORT.get(match[1], match[1]), match[2]
        last = f"--{flag}"
        _check_known(flag, command, defaults)
        if defaults.get(flag) is False:
            yield flag, value is None or _switch(last, value)
        elif value is None and (value := next(words, None)) is None:
            raise Refused(f"{last} needs a value")
        elif flag in defaults:
            yield flag, value
        elif value.lower() not in flags.ONLY[flag]:
            raise Refused(f"warp's {last} is supported only as {' or '.join(flags.ONLY[flag])}")


def _check_known(flag: str, command: str, defaults: Mapping[str, flags.Default]) -> None:
    if flag in defaults or flag in flags.ONLY:
        return
    if flag in flags.REFUSED:
        raise Refused(f"warp's --{flag} is not supported; {flags.REFUSED[flag]}")
    remedy = suggest(f"--{flag}", [f"--{name}" for name in defaults])
    remedy = remedy if remedy.endswith("?") else "see `storbench warp --help`"
    raise Refused(f"warp {command} has no flag --{flag}; {remedy}")
