"""A fio command line: its own switches, and the jobs that it and its job files define."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import storbench
from storbench.base.errors import Refused, suggest
from storbench.base.options import items
from storbench.dialects.fio.jobfile import Reader
from storbench.dialects.fio.options import BARE, NAMES
from storbench.dialects.fio.section import Section, Setting, completed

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
class Command:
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


def parse_command(words: Sequence[str], job_text: str | None = None) -> Command:
    command = Command()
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
            current.apply(Setting(name, text))
    command.global_options |= defaults.typed
    _choose_formats(command)
    if "showcmd" in command.switches:
        command.shown = [_as_command(path, Reader(defaults.warn)) for path in paths]
        if not paths:
            raise Refused("--showcmd needs a job file")
    elif not {"version", "help"} & command.switches.keys():
        _read_files(command, defaults, paths, job_text)
        _check_jobs(command)
    return command


def _as_command(path: str, reader: Reader) -> str:
    words = ["fio"]
    for title, settings in reader.sections(reader.read(path), path):
        if not title.startswith("global") or len(words) > 1:
            words.append(f"--name={shlex.quote(title)}")
        for name, text, where in map(reader.expand, settings):
            completed(name, NAMES, where)
            words.append(f"--{name}={shlex.quote(text)}" if text else f"--{name}")
    return " ".join(words) + " "


def _choose_formats(command: Command) -> None:
    given = "terse" if "minimal" in command.switches else command.last("output-format", "normal")
    chosen = set(items(given) or [given])
    if "append-terse" in command.switches:
        chosen.add("terse")
    if unknown_formats := chosen.difference(FORMATS):
        name = min(unknown_formats)
        raise Refused(f"--output-format: {name!r} is not known; {suggest(name, FORMATS)}")
    if (version := command.last("terse-version", "3")) not in ("2", "3", "4", "5"):
        raise Refused(f"--terse-version: {version!r} is not known; use 2 to 5")
    command.formats = [name for name in FORMATS if name in chosen and name + "+" not in chosen]
    command.terse_version = int(version)


def _arguments(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Pairs of option and value, by the rules of getopt_long_only. A job file has no option."""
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


def _add_job(command: Command, defaults: Section, title: str) -> Section:
    if len(command.jobs) == MAX_JOBS:
        raise Refused(f"there are more jobs than the limit of {MAX_JOBS:,}; use fewer")
    command.jobs.append(defaults.child(title))
    return command.jobs[-1]


def _read_files(command: Command, defaults: Section, paths: list[str], text: str | None) -> None:
    reader = Reader(defaults.warn, command.job_files)
    if text is not None:
        _read_jobs(command, defaults, reader, text, "job file")
    for number, path in enumerate(paths):
        before = len(command.jobs)
        _read_jobs(command, defaults, reader, reader.read(path), path)
        if number and command.jobs[before:]:
            command.jobs[before].values["stonewall"] = True


def _read_jobs(command: Command, given: Section, reader: Reader, text: str, path: str) -> None:
    defaults = given.child("global")
    wanted = command.switches.get("section")
    for title, settings in reader.sections(text, path):
        if title.startswith("global"):
            section = defaults
        elif not wanted or title in wanted:
            section = _add_job(command, defaults, reader.expand(Setting("", title)).text)
        else:
            continue
        for setting in sorted(settings, key=lambda s: s.name not in ("kb_base", "directory")):
            section.apply(reader.expand(setting))
    command.global_options |= defaults.typed


def _check_jobs(command: Command) -> None:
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
