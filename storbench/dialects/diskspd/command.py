"""A DiskSpd command, read and checked by DiskSpd's rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from storbench.base.errors import Refused
from storbench.dialects.diskspd.switches import Word, read_switch, sort_words, words_of

# Their values add up; of any other switch, the last counts.
_CUMULATIVE = {"affinity": ",", "caching": "", "hints": ""}
_POSITIVE = ("block", "create", "all_threads", "depth", "thread_depth", "threads", "interval")
_PERCENTAGES = ("write_percent", "random_percent")


@dataclass
class Command:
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
        """K, M, G and T are powers of 1,024, and b is blocks. Nothing is 0."""
        digits = size.rstrip("KMGTBkmgtb")
        unit = size[len(digits) :].upper()
        scale = self.block if unit == "B" else 1024 ** " KMGT".index(unit or " ")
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
        """That use each target."""
        return self.count("all_threads") or self.count("threads", 1)


def parse(given: str | Sequence[Word]) -> Command:
    words = words_of(given)
    switches, targets = sort_words(words)
    command = Command(words, targets)
    for word in switches:
        _apply(command, word)
    if "help" not in command:
        _check(command)
    return command


def _apply(command: Command, word: str) -> None:
    setting, value = read_switch({"-h": "-Sh", "-S": "-Su"}.get(word, word))
    if setting in _POSITIVE and re.fullmatch(r"0+\D?", value):
        raise Refused(f"{word} is zero; give at least 1")
    if setting in _PERCENTAGES and int(value) > 100:
        raise Refused(f"{word} is out of range; give a percentage from 0 to 100")
    if setting in _CUMULATIVE and setting in command:
        value = command.values[setting] + _CUMULATIVE[setting] + value
    if setting:
        command.values[setting], command.typed[setting] = value, word


def _check(command: Command) -> None:
    for broken, message in _rules(command):
        if broken:
            raise Refused(message)
    for target in command.targets:
        if command.targets.count(target) > 1:
            raise Refused(f"{target} is given more than once; name each target once")


def _rules(command: Command) -> list[tuple[object, str]]:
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
