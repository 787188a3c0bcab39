"""warp's commands and flags, and a command line read as Go reads flags.

Messages quote only the names of flags, since a value may be a secret.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeAlias, TypeVar

from storbench.base.errors import Refused, refusals_about, suggest

# A switch's default is False, and that of a flag which may be repeated is an empty tuple.
Default: TypeAlias = str | bool | tuple[str, ...]

COMMON: dict[str, Default] = {
    "host": "127.0.0.1:9000",
    "bucket": "warp-benchmark-bucket",
    "concurrent": "20",
    "duration": "5m",
    "rps-limit": "0",
    "autoterm.dur": "15s",
    "autoterm.pct": "7.5",
    "analyze.skip": "0",
    "add-metadata": (),
    "tag": (),
    **dict.fromkeys(("access-key", "secret-key", "session-token", "region", "lookup"), ""),
    **dict.fromkeys(("prefix", "checksum", "storage-class"), ""),
    **dict.fromkeys(("tls", "insecure", "noprefix", "noclear", "keep-data", "autoterm"), False),
    **dict.fromkeys(("obj.randsize", "md5", "encrypt", "sse-s3-encrypt", "quiet"), False),
    **dict.fromkeys(("disable-multipart", "disable-sha256-payload"), False),
    # These change nothing.
    **dict.fromkeys(("no-color", "debug", "full", "stress", "analyze.v"), False),
    **dict.fromkeys(("sndbuf", "rcvbuf", "benchdata"), ""),
}
COMMANDS: dict[str, dict[str, Default]] = {
    "get": {
        "objects": "2500",
        "obj.size": "10MiB",
        "part.size": "",
        "range": False,
        "range-size": "",
        "list-existing": False,
    },
    "put": {"obj.size": "10MiB", "part.size": ""},
    "mixed": {
        "objects": "2500",
        "obj.size": "10MiB",
        "get-distrib": "45",
        "stat-distrib": "30",
        "put-distrib": "15",
        "delete-distrib": "10",
    },
    "stat": {"objects": "10000", "obj.size": "1KB", "list-existing": False},
    "list": {"objects": "10000", "obj.size": "1KB", "max-keys": "100"},
    "delete": {"objects": "25000", "obj.size": "1KiB", "batch": "100", "list-existing": False},
}
VARIABLES = ("host", "access-key", "secret-key", "session-token", "tls", "region")
SHORT = {"q": "quiet"}

# Flags that change nothing with these values, and are refused with any other.
ONLY = {
    "host-select": ("weighed", "roundrobin"),
    "obj.generator": ("random",),
    "signature": ("s3v4",),
    "versions": ("1",),
    "analyze.dur": ("1s",),
}

_USE_WARP = "use warp itself for that"
_REFUSED = {
    "json stdout analyze.out": "use --save FILE, or --save - for JSON",
    "analyze.op analyze.host": "the report has every operation and host",
    "warp-client syncstart": "use --cluster to run on many hosts",
    "ktls": "use --tls",
    "http2 disable-http-keepalive": "each request in flight keeps an HTTP/1.1 connection",
    "resolve-host": "give each address in --host",
    "list-flat": "a listing always descends; narrow it with --prefix",
    "part.size": "it applies only to warp put and warp get",
    "influxdb web serverprof rdma rdma.window sts-web-token post metadata": _USE_WARP,
}
REFUSED = {name: remedy for names, remedy in _REFUSED.items() for name in names.split()}
REFUSED_VARIABLES = ("ktls", "influxdb-connect", "rdma", "sts-web-token")


T = TypeVar("T")
_TRUE, _FALSE = ("1", "t", "true"), ("", "0", "f", "false")


@dataclass(frozen=True, repr=False)
class WarpCommand:
    name: str
    values: Mapping[str, Any]  # of every flag that it has

    def __repr__(self) -> str:
        return f"<warp {self.name}>"

    def __getitem__(self, flag: str) -> Any:
        """False for another command's flag."""
        return self.values.get(flag, False)

    def read(self, flag: str, parse: Callable[[Any], T]) -> T:
        with refusals_about(f"--{flag}"):
            return parse(self[flag])


def parse(command: str | Sequence[str]) -> WarpCommand:
    words = _split(command) if isinstance(command, str) else [str(word) for word in command]
    if words and os.path.basename(words[0]) == "warp":
        del words[0]
    before = len(list(takewhile(lambda word: word.startswith("-"), words)))
    name = words.pop(before) if before < len(words) else ""
    if name not in COMMANDS:
        # After a flag, the word may be that flag's value.
        is_name = not before and re.fullmatch("[a-z-]{1,20}", name)
        problem = f"warp {name} is not supported" if is_name else "warp needs its command first"
        raise Refused(f"{problem}; use one of {', '.join(COMMANDS)}")
    defaults = {**COMMON, **COMMANDS[name]}
    values = {**defaults, **_from_environment()}
    for flag, value in _given(iter(words), name, defaults):
        old = values[flag]
        values[flag] = (*old, value) if isinstance(old, tuple) else value  # a tuple may repeat
    return WarpCommand(name, values)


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
    for name in map(_variable, REFUSED_VARIABLES):
        if os.environ.get(name, "").lower() not in _FALSE:
            raise Refused(f"{name} is set, and is not supported; unset it")
    return {
        flag: _switch(_variable(flag), value) if COMMON[flag] is False else value
        for flag in VARIABLES
        if (value := os.environ.get(_variable(flag)))
    }


def _given(
    words: Iterator[str], command: str, defaults: Mapping[str, Default]
) -> Iterator[tuple[str, Any]]:
    last = f"warp {command}"
    for word in words:
        if not (match := re.fullmatch(r"(?s)--?([a-z][\w.-]{0,30})(?:=(.*))?", word)):
            raise Refused(f"the word after {last} is not a flag; write --FLAG=VALUE")
        flag, value = SHORT.get(match[1], match[1]), match[2]
        last = f"--{flag}"
        _check_known(flag, command, defaults)
        if defaults.get(flag) is False:
            yield flag, value is None or _switch(last, value)
            continue
        if value is None:
            value = next(words, None)
        if value is None:
            raise Refused(f"{last} needs a value")
        if flag in defaults:
            yield flag, value
        elif value.lower() not in ONLY[flag]:
            raise Refused(f"warp's {last} is supported only as {' or '.join(ONLY[flag])}")


def _check_known(flag: str, command: str, defaults: Mapping[str, Default]) -> None:
    if flag in defaults or flag in ONLY:
        return
    if flag in REFUSED:
        raise Refused(f"warp's --{flag} is not supported; {REFUSED[flag]}")
    remedy = suggest(f"--{flag}", [f"--{name}" for name in defaults])
    remedy = remedy if remedy.endswith("?") else "see `storbench warp --help`"
    raise Refused(f"warp {command} has no flag --{flag}; {remedy}")
