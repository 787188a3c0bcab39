"""Every DiskSpd switch, and a command read and checked by DiskSpd's rules."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from storbench.base.errors import Refused
from storbench.workloads.workload import Rules, check_rules

_COUNT = r"\d{1,19}"
_SECONDS = rf"({_COUNT})s?"
_SIZE = rf"{_COUNT}[KMGTBkmgtb]?"
_CPUS = r"(?:g0,)?\d{1,4}(?:-\d{1,4})?"


class Switch(NamedTuple):
    name: str
    form: str  # a pattern for what follows the name; the value is its group, if it has one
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
            has_own_group = found.re.groups > 1
            return switch, found[2] if has_own_group else found[1]
    return None


def _read_switch(word: str) -> tuple[str, str]:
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


def _words_of(command: str | Sequence[Word]) -> list[str]:
    """Without the program's name."""
    words = _split(command) if isinstance(command, str) else _listed(command)
    for launcher in ("&", "sudo", "storbench"):
        if words[:1] == [launcher]:
            del words[0]
    if words and _PROGRAM.fullmatch(words[0]):
        del words[0]
    parts = []
    for word in words:
        # A shell does not split at a no-break space, so one word may hold several switches.
        is_switch = _DASH.sub("-", word).startswith("-")
        parts += word.split() if is_switch else [word]
    return [_DASH.sub("-", part) for part in parts]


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


def _sort_words(words: list[str]) -> tuple[list[str], list[str]]:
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
        and _match(word[1:]) is not None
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


# Their values add up; of any other switch, the last counts.
_CUMULATIVE = {"affinity": ",", "caching": "", "hints": ""}
_POSITIVE = ("block", "create", "all_threads", "depth", "thread_depth", "threads", "interval")
_PERCENTAGES = ("write_percent", "random_percent")


@dataclass
class DiskSpdCommand:
    words: list[str]
    targets: list[str]
    values: dict[str, str] = field(default_factory=dict)  # by setting
    typed: dict[str, str] = field(default_factory=dict)  # the switch that gave each

    def __contains__(self, setting: str) -> bool:
        return setting in self.values

    def text(self, setting: str) -> str:
        return self.values.get(setting, "")

    def count(self, setting: str, default: int = 0) -> int:
        return int(self.text(setting) or default)

    def size(self, setting: str) -> int:
        return self.bytes_of(self.text(setting))

    def bytes_of(self, size: str) -> int:
        """K, M, G and T are powers of 1,024, and b is blocks. An empty size is 0."""
        digits = size.rstrip("KMGTBkmgtb")
        unit = size[len(digits) :].upper()
        scale = self.block if unit == "B" else 1024 ** ("", "K", "M", "G", "T").index(unit)
        return int(digits or 0) * scale

    @property
    def block(self) -> int:
        return self.size("block") or 64 * 1024

    @property
    def duration(self) -> int:
        return self.count("duration", 10)

    @property
    def is_random(self) -> bool:
        return "random" in self or "random_percent" in self

    @property
    def is_interlocked(self) -> bool:
        return self.text("sequential").startswith("i")

    @property
    def is_direct(self) -> bool:
        return bool(set("hru") & set(self.text("caching")))

    @property
    def writes_through(self) -> bool:
        return bool(set("hw") & set(self.text("caching")))

    @property
    def threads(self) -> int:
        """How many threads use each target."""
        return self.count("all_threads") or self.count("threads", 1)


def parse(given: str | Sequence[Word]) -> DiskSpdCommand:
    words = _words_of(given)
    switches, targets = _sort_words(words)
    command = DiskSpdCommand(words, targets)
    for word in switches:
        _apply(command, word)
    if "help" not in command:
        _check(command)
    return command


def _apply(command: DiskSpdCommand, word: str) -> None:
    setting, value = _read_switch({"-h": "-Sh", "-S": "-Su"}.get(word, word))
    if setting in _POSITIVE and re.fullmatch(r"0+\D?", value):
        raise Refused(f"{word} is zero; give at least 1")
    if setting in _PERCENTAGES and int(value) > 100:
        raise Refused(f"{word} is out of range; give a percentage from 0 to 100")
    if setting in _CUMULATIVE and setting in command:
        value = command.values[setting] + _CUMULATIVE[setting] + value
    if setting:
        command.values[setting], command.typed[setting] = value, word


def _check(command: DiskSpdCommand) -> None:
    check_rules(_rules(command))
    for target in command.targets:
        if command.targets.count(target) > 1:
            raise Refused(f"{target} is given more than once; name each target once")


def _rules(command: DiskSpdCommand) -> Rules:
    strided, hints = command.size("thread_stride"), command.text("hints")
    zoned = "percent_zones" in command, "size_zones" in command
    return [
        (not command.targets, "there is no target; end the command with a file or a device"),
        (
            command.is_random and "sequential" in command,
            "-r and -rs are random, and -s is sequential; give only one",
        ),
        (
            "all_threads" in command and command.count("threads") > 1,
            "-F counts threads in all, and -t for each target; give only one",
        ),
        (
            "thread_depth" in command and "all_threads" not in command,
            "-O is the depth of the threads of -F; give -F too, or use -o",
        ),
        (
            strided and (command.is_random or command.is_interlocked),
            "-T spaces threads' own sequential cursors; leave it out with -r, -rs or -si",
        ),
        (strided and command.threads == 1, "-T spaces several threads; give -t or -F too"),
        (
            bool(command.count("burst")) != bool(command.count("think_time")),
            "-i is the I/Os of a burst, and -j the pause after it; give both",
        ),
        (
            command.count("burst") and command.text("throttle").strip("0i"),
            "-g and the bursts of -i and -j both pace the load; give only one",
        ),
        (
            "end" in command and ":" in command.text("bounds"),
            "-f and the length in -B both end the region; give only one",
        ),
        (
            command.is_direct and "b" in command.text("caching"),
            "-Sb turns the cache on, and -S, -Sh, -Sr, -Su and -h turn it off; give only one",
        ),
        (
            "unpinned" in command and re.search(r"\d", command.text("affinity")),
            "-a pins threads and -n leaves them free; give only one",
        ),
        (any(zoned) and not command.is_random, "-rd shapes random offsets; give -r too"),
        (all(zoned), "-rdpct and -rdabs are two distributions; give only one"),
        (
            not command.is_direct and {"r", "s"} <= set(hints),
            "-fr and -fs are opposite cache hints; give only one",
        ),
        (
            not command.duration and "create" not in command,
            "-d0 only creates the file; give its size with -c, or a duration",
        ),
    ]
