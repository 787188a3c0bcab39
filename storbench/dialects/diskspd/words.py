"""A command as people paste it, split into switches and targets."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import TypeAlias

from storbench.dialects.diskspd.switches import is_switch
from storbench.errors import Refused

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
