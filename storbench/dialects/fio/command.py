"""A fio command line and its job files: the switches, and the jobs that they define."""

import codecs
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import storbench
from storbench.base.errors import Refused, describe_os_error, suggest
from storbench.base.inputs import check_readable, protect
from storbench.base.options import items
from storbench.dialects.fio.options import BARE, NAMES, OptionText, Section, completed
from storbench.dialects.fio.values import evaluate
from storbench.linux.process import physical_memory

MAX_BYTES = 2**20  # of all job files and their includes together
MAX_INCLUDE_DEPTH = 8


@dataclass
class JobFileReader:
    warn: Callable[[str], None]
    paths: list[str] = field(default_factory=list)
    budget: int = MAX_BYTES

    def read(self, path: str, where: str = "") -> str:
        is_stdin = path == "-"
        try:
            if not is_stdin:
                check_readable(path, "a job file")
            source = sys.stdin.fileno() if is_stdin else path
            with open(source, "rb", closefd=not is_stdin) as file:
                data = file.read(self.budget + 1)
        except OSError as error:
            raise Refused(f"{where}can't read the job file {describe_os_error(error)}") from None
        protect("/dev/stdin" if is_stdin else path, "a job file")
        self.paths.append(path)
        return os.fsdecode(data.removeprefix(codecs.BOM_UTF8))  # its text is mostly file names

    def sections(self, text: str, path: str) -> list[tuple[str, list[OptionText]]]:
        """The settings are as written: `expand` those of the sections that are to run."""
        sections: list[tuple[str, list[OptionText]]] = []
        for line, where in self._lines(text, path, depth=0):
            if line.startswith("["):
                match = re.fullmatch(r"\[([^]]+)\]", line)
                if not match or not match[1].strip():
                    raise Refused(
                        f"{where}{line[:80]!r} is not a section header; write it as [name]"
                    )
                sections.append((match[1].strip(), []))
            elif not sections:
                raise Refused(f"{where}{line[:80]!r} is outside any section; put [global] above it")
            else:
                name, _, value = line.partition("=")
                sections[-1][1].append(OptionText(name.strip(), value.strip(), where))
        return sections

    def _lines(self, text: str, path: str, depth: int) -> Iterator[tuple[str, str]]:
        self._spend(len(text.encode(errors="replace")))
        if "\0" in text:
            raise Refused(f"{path} is not plain text; if it is a job file, save it as UTF-8")
        for number, raw in enumerate(re.split(r"\r\n?|\n", text.lstrip("\ufeff")), start=1):
            line = re.split("[;#]", raw, maxsplit=1)[0].strip()
            where = f"{path}:{number}: "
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

    def expand(self, setting: OptionText) -> OptionText:
        def variable(match: re.Match[str]) -> str:
            if match[1] not in os.environ:
                self.warn(f"{setting.where}{match[0]} is not set, so as in fio it is empty")
            value = os.environ.get(match[1], "")
            self._spend(len(value))
            return value

        text = re.sub(r"\$\{([^${}]*)\}", variable, setting.text).strip()
        where = setting.where + (f"from {setting.text[:80]}, " if text != setting.text else "")
        text, keywords = re.subn(r"\$(pagesize|mb_memory|ncpus)", _keyword, text)
        if keywords:
            # If it is not arithmetic, it may be a name or a size, which its option will parse.
            with suppress(Refused):
                text = str(evaluate(text, {"": 1}))
        return OptionText(setting.name, text, where)


def _keyword(match: re.Match[str]) -> str:
    page = os.sysconf("SC_PAGE_SIZE")
    memory = physical_memory() // 2**20
    return str({"pagesize": page, "mb_memory": memory, "ncpus": os.cpu_count()}[match[1]])


# Scripts look for `fio-`, and for the release whose shapes these are.
VERSION = f"fio-3.41-storbench-{storbench.__version__}"
MAX_JOBS = 1024  # clones included
FORMATS = ("terse", "json", "json+", "normal")  # in the order in which fio prints them

HONOURED_SWITCHES = (
    *("output", "output-format", "minimal", "append-terse", "terse-version", "section"),
    *("readonly", "parse-only", "warnings-fatal", "version", "help", "destroy-data", "accept"),
    *("bandwidth-log", "status-interval", "showcmd"),
)
INERT_SWITCHES = (
    *("eta", "eta-newline", "eta-interval"),
    *("alloc-size", "max-jobs", "aux-path"),
)
REFUSED_SWITCHES = {
    **dict.fromkeys(("client", "server", "daemonize", "remote-config"), "use --cluster"),
    **dict.fromkeys(("cmdhelp", "enghelp"), "docs/fio.md lists the options"),
    **dict.fromkeys(("debug", "idle-prof", "crctest"), "leave it out"),
    **dict.fromkeys(("cpuclock-test", "inflate-log", "merge-blktrace-only"), "leave it out"),
    **dict.fromkeys(("trigger", "trigger-file", "trigger-timeout"), "leave it out"),
    "trigger-remote": "leave it out",
}
_SWITCHES = (*HONOURED_SWITCHES, *INERT_SWITCHES, *REFUSED_SWITCHES)
_WITHOUT_VALUE = {
    *("minimal", "append-terse", "readonly", "parse-only", "warnings-fatal", "version", "help"),
    *("destroy-data", "bandwidth-log", "showcmd", *REFUSED_SWITCHES, *BARE),
}


@dataclass
class FioCommand:
    jobs: list[Section] = field(default_factory=list)
    global_options: dict[str, str] = field(default_factory=dict)
    switches: dict[str, list[str]] = field(default_factory=dict)
    job_files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    formats: list[str] = field(default_factory=list)
    terse_version: int = 3
    shown: list[str] = field(default_factory=list)  # for --showcmd, each job file as a command

    def last(self, switch: str, default: str = "") -> str:
        return self.switches.get(switch, [default])[-1]


def parse_command(words: Sequence[str], job_text: str | None = None) -> FioCommand:
    command = FioCommand()
    defaults = current = Section("global", command.warnings)
    paths = []
    for name, text in _arguments(words):
        if not name:
            paths.append(text)
        elif name in REFUSED_SWITCHES:
            raise Refused(f"--{name} is not supported; {REFUSED_SWITCHES[name]}")
        elif name in _SWITCHES:
            command.switches.setdefault(name, []).append(text)
        else:
            if name == "name":
                is_global = text.startswith("global")
                current = defaults if is_global else _add_job(command, defaults, text)
            current.apply(OptionText(name, text))
    command.global_options |= defaults.typed
    _choose_formats(command)
    if "showcmd" in command.switches:
        command.shown = [_as_command(path, JobFileReader(defaults.warn)) for path in paths]
        if not paths:
            raise Refused("--showcmd needs a job file")
    elif not {"version", "help"} & command.switches.keys():
        _read_files(command, defaults, paths, job_text)
        _check_jobs(command)
    return command


def _as_command(path: str, reader: JobFileReader) -> str:
    words = ["fio"]
    for title, settings in reader.sections(reader.read(path), path):
        if not title.startswith("global") or len(words) > 1:
            words.append(f"--name={shlex.quote(title)}")
        for name, text, where in map(reader.expand, settings):
            completed(name, NAMES, where)
            words.append(f"--{name}={shlex.quote(text)}" if text else f"--{name}")
    return " ".join(words) + " "


def _choose_formats(command: FioCommand) -> None:
    given = "terse" if "minimal" in command.switches else command.last("output-format", "normal")
    chosen = set(items(given) or [given])
    if "append-terse" in command.switches:
        chosen.add("terse")
    if unknown_formats := chosen.difference(FORMATS):
        name = min(unknown_formats)
        raise Refused(f"--output-format: {name!r} is not known; {suggest(name, FORMATS)}")
    if (version := command.last("terse-version", "3")) not in ("2", "3", "4", "5"):
        raise Refused(f"--terse-version: {version!r} is not known; use 2 to 5")
    if "json+" in chosen:
        chosen.discard("json")
    command.formats = [name for name in FORMATS if name in chosen]
    command.terse_version = int(version)


def _arguments(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Pairs of option and value, by the rules of getopt_long_only. A job file's option is ""."""
    rest = iter(words)
    for word in rest:
        if word == "--":
            yield from (("", path) for path in rest)
        elif word.startswith(("\N{EN DASH}", "\N{EM DASH}")):
            raise Refused(f"{word} starts with a typographic dash; type -- instead")
        elif word == "-" or not word.startswith("-"):
            yield "", word
        else:
            typed, equals, text = word.removeprefix("-").removeprefix("-").partition("=")
            typed = {"h": "help", "v": "version"}.get(typed, typed)
            name = completed(typed, (*NAMES, *_SWITCHES), dashes="--")
            if name == "showcmd" and equals:
                yield "", text
            elif equals and name in _WITHOUT_VALUE and name in HONOURED_SWITCHES:
                raise Refused(f"--{name} takes no value; give it bare, or leave it out")
            if not equals and name not in _WITHOUT_VALUE:
                text = next(rest, "--")
                if text.startswith("--"):
                    raise Refused(f"--{name} needs a value, as in --{name}=VALUE")
            yield name, text


def _add_job(command: FioCommand, defaults: Section, title: str) -> Section:
    if len(command.jobs) == MAX_JOBS:
        raise Refused(f"there are more jobs than the limit of {MAX_JOBS:,}; use fewer")
    command.jobs.append(defaults.child(title))
    return command.jobs[-1]


def _read_files(command: FioCommand, defaults: Section, paths: list[str], text: str | None) -> None:
    reader = JobFileReader(defaults.warn, command.job_files)
    if text is not None:
        _read_jobs(command, defaults, reader, text, "job file")
    for number, path in enumerate(paths):
        before = len(command.jobs)
        _read_jobs(command, defaults, reader, reader.read(path), path)
        if number > 0 and len(command.jobs) > before:  # each file waits for the one before
            command.jobs[before].values["stonewall"] = True


def _read_jobs(
    command: FioCommand, given: Section, reader: JobFileReader, text: str, path: str
) -> None:
    defaults = given.child("global")
    wanted = command.switches.get("section")
    for title, settings in reader.sections(text, path):
        if title.startswith("global"):
            section = defaults
        elif not wanted or title in wanted:
            section = _add_job(command, defaults, reader.expand(OptionText("", title)).text)
        else:
            continue
        # As in fio, these two apply first, wherever they stand in the section.
        for setting in sorted(settings, key=lambda s: s.name not in ("kb_base", "directory")):
            section.apply(reader.expand(setting))
    command.global_options |= defaults.typed


def _check_jobs(command: FioCommand) -> None:
    titles = [job.title for job in command.jobs]
    for wanted in command.switches.get("section", ()):
        if wanted not in titles:
            raise Refused(f"--section: no job is called {wanted!r}; check the job file")
    if not titles:
        raise Refused("no job is defined; give --name=NAME, or a job file with a [section]")
    if (count := sum(job["numjobs"] for job in command.jobs)) > MAX_JOBS:
        raise Refused(f"{count:,} jobs are more than the limit of {MAX_JOBS:,}; lower numjobs")
    for job in command.jobs:
        if job.refusals:
            raise Refused(next(iter(job.refusals.values())))
