"""Every DiskSpd switch, and a pasted command split into switches and targets."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from storbench.base.errors import Refused

_COUNT = r"\d{1,19}"
_SECONDS = rf"({_COUNT})s?"
_SIZE = rf"{_COUNT}[KMGTBkmgtb]?"
_CPUS = r"(?:g0,)?\d{1,4}(?:-\d{1,4})?"


class Switch(NamedTuple):
    name: str
    form: str  # of what follows the name; its first group, or else all of it, is the value
    example: str
    setting: str = ""  # none if it changes nothing here


SWITCHES = (
    Switch("?", "", "-?", "help"),
    Switch("a", rf"g?|{_CPUS}(?:,{_CPUS})*", "-a0,1,2 (processor group 0 only)", "affinity"),
    Switch("A", _COUNT, "-A1234"),
    Switch("b", rf"{_COUNT}[KMGTkmgt]?", "-b4K", "block"),
    Switch("B", rf"{_SIZE}(?::{_SIZE})?", "-B1G or -B1G:4G", "bounds"),
    Switch("c", _SIZE, "-c100G", "create"),
    Switch("C", _SECONDS, "-C5, in whole seconds", "cooldown"),
    Switch("d", _SECONDS, "-d60, in whole seconds", "duration"),
    Switch("D", rf"(?:{_COUNT})?", "-D or -D500, in milliseconds", "interval"),
    Switch("f", "[rst]+", "-fr", "hints"),
    Switch("f", _SIZE, "-f10G", "end"),
    Switch("F", _COUNT, "-F4", "all_threads"),
    Switch("g", rf"{_COUNT}i?", "-g2048, in bytes per millisecond, or -g500i", "throttle"),
    Switch("h", "", "-h", "caching"),
    Switch("i", _COUNT, "-i8", "burst"),
    Switch("I", "[123]", "-I1 (very low), -I2 (low) or -I3 (normal)", "priority"),
    Switch("j", _COUNT, "-j10, in milliseconds", "think_time"),
    Switch("l", "", "-l"),
    Switch("L", "", "-L", "latency"),
    Switch("n", "", "-n", "unpinned"),
    Switch("o", _COUNT, "-o32", "depth"),
    Switch("O", _COUNT, "-O32", "thread_depth"),
    Switch("P", rf"(?:{_COUNT})?", "-P65536"),
    Switch("r", rf"(?:{_SIZE})?", "-r or -r4K", "random"),
    Switch("rdabs", rf"\d{{1,3}}/{_SIZE}(?::\d{{1,3}}/{_SIZE})*", "-rdabs90/10G", "size_zones"),
    Switch("rdpct", r"\d{1,3}/\d{1,3}(?::\d{1,3}/\d{1,3})*", "-rdpct90/10:5/20", "percent_zones"),
    Switch("rs", _COUNT, "-rs70", "random_percent"),
    Switch("R", "p?(?:text|xml)|p", "-Rtext or -Rxml", "report"),
    Switch("s", rf"i?(?:{_SIZE})?", "-s, -s64K or -si", "sequential"),
    Switch("S", "[bhruw]*", "-Sh, or -S with any of b, h, r, u and w", "caching"),
    Switch("t", _COUNT, "-t8", "threads"),
    Switch("T", _SIZE, "-T1G", "thread_stride"),
    Switch("v", "s?", "-v"),
    Switch("w", _COUNT, "-w30, the percentage of writes", "write_percent"),
    Switch("W", _SECONDS, "-W5, in whole seconds", "warmup"),
    Switch("x", "", "-x"),
    Switch("z", rf"(?:{_COUNT})?", "-z or -z42", "seed"),
    Switch("Z", rf"r?|{_SIZE}", "-Z, -Zr or -Z1M", "data"),
)

UNSUPPORTED = {
    r"e(?:[pqcs]|[A-Z_]+)?": "event tracing is Windows' own; leave it out",
    r"N[vni]|S[bhruw]*m[bhruw]*": "there is no memory-mapped I/O; leave it out",
    r"p": "I/Os are not issued in parallel at one offset; leave it out",
    r"X.*": "XML profiles are not read; give the same workload as switches",
    r"y[sfrpe].+": "named events are Windows' own; leave it out",
    rf"Z{_SIZE},.*": "write data can't come from a file; use -Zr or -Z",
}


def _match(text: str) -> tuple[Switch, str] | None:
    for switch in SWITCHES:
        if found := re.fullmatch(f"{re.escape(switch.name)}({switch.form})", text, re.ASCII):
            return switch, found[min(2, found.re.groups)]
    return None


def is_switch(text: str) -> bool:
    return _match(text) is not None


def read_switch(word: str) -> tuple[str, str]:
    """The setting and its value."""
    text = word[1:]
    if found := _match(text):
        return found[0].setting, found[1]
    for form, reason in UNSUPPORTED.items():
        if re.fullmatch(form, text):
            raise Refused(f"{word} is not supported: {reason}")
    similar = [switch for switch in SWITCHES if text.startswith(switch.name)]
    if not similar:
        raise Refused(f"{word} is not a DiskSpd switch; see `storbench diskspd --help`")
    longest = max(len(switch.name) for switch in similar)
    examples = " or ".join(switch.example for switch in similar if len(switch.name) == longest)
    raise Refused(f"{word} is not understood; write it as {examples}")


Word: TypeAlias = str | os.PathLike[str]

_PROGRAM = re.compile(r"(.*[\\/])?diskspd(32|64)?L?(\.exe)?", re.IGNORECASE)
# The line continuations of cmd, PowerShell and sh.
_CONTINUATION = re.compile(r"(?<=\s)[\^`\\][ \t]*\r?\n")
# What web pages and word processors make of a hyphen.
_DASH = re.compile(r"^[\u2010-\u2015\u2212]")
_SHELL = re.compile(r"\d?>|[<|&;]")


def words_of(command: str | Sequence[Word]) -> list[str]:
    """Without the program's name."""
    words = _split(command) if isinstance(command, str) else _listed(command)
    for launcher in ("&", "sudo", "storbench"):
        if words[:1] == [launcher]:
            del words[0]
    if words and _PROGRAM.fullmatch(words[0]):
        del words[0]
    # A no-break space does not split words for a shell.
    parts = (word.split() if _DASH.sub("-", word)[:1] == "-" else [word] for word in words)
    return [_DASH.sub("-", part) for split in parts for part in split]


def _listed(command: Sequence[Word]) -> list[str]:
    try:
        return [os.fsdecode(word) for word in command]
    except TypeError:
        raise Refused("give a DiskSpd command as text, or as a list of its words") from None


def _split(line: str) -> list[str]:
    lexer = shlex.shlex(_CONTINUATION.sub(" ", line.lstrip("\ufeff")), posix=True)
    lexer.whitespace_split = True
    lexer.whitespace += "\N{NO-BREAK SPACE}"
    lexer.escape = lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:
        raise Refused("the command has a quote that is never closed; close it") from None


def sort_words(words: list[str]) -> tuple[list[str], list[str]]:
    """The switches, each with a dash, and the targets."""
    switches = [word for word in words if word.startswith("-")]
    others = [word for word in words if not word.startswith("-")]
    slashed = [word for word in others if _is_slashed_switch(word)]
    if switches and slashed:
        word = slashed[0]
        raise Refused(f"{word} may be a switch or a new file; write -{word[1:]} or /.{word}")
    targets = [_checked_target(word) for word in others if word not in slashed]
    return switches + ["-" + word[1:] for word in slashed], targets


def _is_slashed_switch(word: str) -> bool:
    """Windows also starts a switch with a slash, as Linux does a path."""
    return (
        word.startswith("/")
        and "/" not in word[1:]
        and is_switch(word[1:])
        and not os.path.lexists(word)
    )


def _checked_target(word: str) -> str:
    if re.match(r"[A-Za-z]:", word):
        raise Refused(
            f"{word} has a Windows drive letter; change only the path, to a Linux one such as "
            "/mnt/data/test.dat"
        )
    if re.fullmatch(r"#\d+", word):
        raise Refused(f"{word} is a Windows disk number; name the device instead (see lsblk)")
    if "\\" in word:
        raise Refused(f"{word} is a Windows path; give a Linux one, such as /mnt/data/test.dat")
    if _SHELL.match(word):
        raise Refused(f"{word} is for a shell, not for DiskSpd; leave it and what follows out")
    if re.fullmatch(r"\d+[KMGTb]?", word, re.IGNORECASE) and not os.path.lexists(word):
        raise Refused(
            f"{word} stands alone; join it to its switch, as in -d10, or write ./{word} for a file"
        )
    return word
