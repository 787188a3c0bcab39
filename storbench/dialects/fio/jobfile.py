"""A job file as sections of settings, with includes followed and variables expanded."""

import codecs
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from storbench.base.errors import Refused, describe_os_error
from storbench.base.inputs import check_readable, protect
from storbench.dialects.fio.section import Setting
from storbench.dialects.fio.values import evaluate

MAX_BYTES = 2**20  # of all job files and their includes together
MAX_INCLUDE_DEPTH = 8


@dataclass
class Reader:
    warn: Callable[[str], None]
    paths: list[str] = field(default_factory=list)
    budget: int = MAX_BYTES

    def read(self, path: str, where: str = "") -> str:
        try:
            if path != "-":
                check_readable(path, "a job file")
            with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as f:
                data = f.read(self.budget + 1)
        except OSError as error:
            raise Refused(f"{where}can't read the job file {describe_os_error(error)}") from None
        protect("/dev/stdin" if path == "-" else path, "a job file")
        self.paths.append(path)
        return os.fsdecode(data.removeprefix(codecs.BOM_UTF8))  # its text is mostly file names

    def sections(self, text: str, path: str) -> list[tuple[str, list[Setting]]]:
        """The settings are as written: `expand` those of the sections that are to run."""
        sections: list[tuple[str, list[Setting]]] = []
        for line, where in self._lines(text, path, depth=0):
            if line.startswith("["):
                if not (match := re.fullmatch(r"\[([^]]+)\]", line)) or not match[1].strip():
                    raise Refused(
                        f"{where}{line[:80]!r} is not a section header; write it as [name]"
                    )
                sections.append((match[1].strip(), []))
            elif not sections:
                raise Refused(f"{where}{line[:80]!r} is outside any section; put [global] above it")
            else:
                name, _, value = line.partition("=")
                sections[-1][1].append(Setting(name.strip(), value.strip(), where))
        return sections

    def _lines(self, text: str, path: str, depth: int) -> Iterator[tuple[str, str]]:
        self._spend(len(text.encode(errors="replace")))
        if "\0" in text:
            raise Refused(f"{path} is not plain text; if it is a job file, save it as UTF-8")
        for number, raw in enumerate(re.split(r"\r\n?|\n", text.lstrip("\ufeff")), start=1):
            line, where = re.split("[;#]", raw, maxsplit=1)[0].strip(), f"{path}:{number}: "
            if match := re.fullmatch(r"include\s+(.+)", line):
                yield from self._included(match[1], path, where, depth + 1)
            elif line.startswith("[") and depth:
                raise Refused(f"{where}an included file can't start a section; move it out")
            elif line:
                yield line, where

    def _included(self, name: str, path: str, where: str, depth: int) -> Iterator[tuple[str, str]]:
        if depth > MAX_INCLUDE_DEPTH:
            raise Refused(
                f"{where}includes nest over {MAX_INCLUDE_DEPTH} deep; does one include itself?"
            )
        found = name if os.path.exists(name) else str(Path(path).parent / name)
        return self._lines(self.read(found, where), found, depth)

    def _spend(self, size: int) -> None:
        self.budget -= size
        if self.budget < 0:
            raise Refused("the job files are over the limit of 1 MiB; is one of them a data file?")

    def expand(self, setting: Setting) -> Setting:
        def variable(match: re.Match[str]) -> str:
            if match[1] not in os.environ:
                self.warn(f"{setting.where}{match[0]} is not set, so as in fio it is empty")
            self._spend(len(value := os.environ.get(match[1], "")))
            return value

        text = re.sub(r"\$\{([^${}]*)\}", variable, setting.text).strip()
        where = setting.where + (f"from {setting.text[:80]}, " if text != setting.text else "")
        text, keywords = re.subn(r"\$(pagesize|mb_memory|ncpus)", _keyword, text)
        if keywords:
            with suppress(Refused):  # no arithmetic, but a name or a size, for its option to judge
                text = str(evaluate(text, {"": 1}))
        return Setting(setting.name, text, where)


def _keyword(match: re.Match[str]) -> str:
    page = os.sysconf("SC_PAGE_SIZE")
    memory = os.sysconf("SC_PHYS_PAGES") * page // 2**20
    return str({"pagesize": page, "mb_memory": memory, "ncpus": os.cpu_count()}[match[1]])
