"""The settings that multipath.conf gives a map. multipathd must have read the files since."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from storbench.base.reading import read_limited

ETC = Path("/etc")
_MAX_BYTES = 2**20
# Upstream's. Its table of hardware has no entry for Elastic SAN.
_BUILT_IN = {
    "path_grouping_policy": "failover",
    "path_selector": "service-time 0",
    "failback": "manual",
}

Section = tuple[str, dict[str, str]]


def map_settings(wwid: str, vendor: str, product: str) -> dict[str, str]:
    """Raises OSError or ValueError if a file can't be read."""
    files = [ETC / "multipath.conf", *_drop_ins(ETC / "multipath")]
    sections = [section for file in files if file.exists() for section in _sections(file)]
    settings = dict(_BUILT_IN)
    for wanted in ("defaults", "device", "overrides", "multipath"):  # the later wins
        for name, values in sections:
            if name == wanted and _applies(name, values, wwid, vendor, product):
                settings |= values
    return settings


def _drop_ins(directory: Path) -> list[Path]:
    try:
        # multipath makes it for root alone, but two links show anyone that it has no subdirectory.
        if directory.stat().st_nlink == 2:
            return []
        # Not `glob`, which takes a directory that it may not read for an empty one.
        return sorted(file for file in (directory / "conf.d").iterdir() if file.suffix == ".conf")
    except FileNotFoundError:
        return []


def _applies(name: str, values: dict[str, str], wwid: str, vendor: str, product: str) -> bool:
    if name == "device":
        return _matches(values.get("vendor", ""), vendor) and _matches(
            values.get("product", ""), product
        )
    return name != "multipath" or values.get("wwid") == wwid


def _matches(pattern: str, text: str) -> bool:
    try:
        return bool(re.search(pattern, text))
    except re.error:
        return pattern == "*"  # which old files have for "any"


def _sections(file: Path) -> Iterator[Section]:
    opened: list[Section] = []
    for line in (
        read_limited(file, _MAX_BYTES, "multipath's settings").decode(errors="replace").splitlines()
    ):
        lexer = shlex.shlex(line, posix=True, punctuation_chars="{}")
        lexer.commenters, lexer.whitespace_split = "#!", True
        words = list(lexer)
        if "{" in words:
            opened.append((words[0], {}))
        elif len(words) > 1 and opened:
            opened[-1][1][words[0]] = words[1]
        if "}" in words and opened:
            section = opened.pop()
            if not (opened and opened[0][0].startswith("blacklist")):
                yield section
