"""Workloads as a Windows command script for DiskSpd: the dialect's translation in reverse."""

import math
import re
from collections.abc import Mapping, Sequence

from storbench.base.errors import Refused
from storbench.base.units import exact_size
from storbench.workloads.block import Block
from storbench.workloads.block_options import SECTOR
from storbench.workloads.workload import Workload, check_rules

_DEFAULT_WARMUP = 5
_LARGEST_FILL_BLOCK = 16 * 2**20
_TRANSLATED = {
    *("pattern", "read_percent", "block_size", "random_percent", "repeats", "align", "stride"),
    *("size", "offset", "cursor", "start_increment", "engine", "threads", "queue_depth"),
    *("direct", "cache_hint", "write_through", "data", "max_rate", "think_time", "burst"),
    *("duration", "warmup", "cooldown", "steady", "steady_window"),
    # These are refused with reasons of their own.
    *("fsync", "fdatasync", "end_fsync", "passes", "ops", "total_bytes", "layout"),
    # These change no I/O that is measured.
    *("file_size", "max_error_rate", "stop_others", "delay"),
}


def options_for(workload: Workload) -> list[str]:
    """The switches, for a file that is written already. Refused says why there are none."""
    if not isinstance(workload, Block):
        raise Refused("only I/O on a file or a device can be given to DiskSpd")
    job = workload.limited_to(_TRANSLATED, "DiskSpd")
    _check(job)
    assert job.size
    # -c would make the file anew, and for an administrator it writes no data.
    switches = [f"-f{exact_size(job.offset + job.size)}", f"-b{exact_size(job.sizes[0])}"]
    if job.offset:
        switches.append(f"-B{exact_size(job.offset)}")
    switches += _order(job)
    switches += [f"-o{job.depth // job.threads}", f"-t{job.threads}"]
    switches.append(f"-w{_whole(100 * job.mix.get('write', 0), 'the percentage of writes')}")
    switches += [*_timing(job), *_cache(job), "-L"]
    if job.writes:
        switches.append("-Z" if job.data == "zeros" else "-Zr")  # its default data compresses
    return switches


def _check(job: Block) -> None:
    check_rules(
        [
            (job.waits_for_syncs or job.end_fsync, "DiskSpd issues no syncs"),
            (job.write_through == "sync", "DiskSpd's write-through is O_DSYNC, not O_SYNC"),
            (job.trims, "DiskSpd issues no trims"),
            (job.has_io_limit, "DiskSpd runs for a time, not for an amount of I/O"),
            (not isinstance(job.block_size, int), "DiskSpd has one block size"),
            (job.is_direct and job.sizes[0] % SECTOR, "DiskSpd's direct I/O is in whole sectors"),
            (job.engine in ("mmap", "null"), f"the {job.engine} engine has no translation"),
            (job.layout != "write", "a script for DiskSpd writes each file in full first"),
            (job.data not in ("random", "verifiable", "zeros"), "DiskSpd writes no given pattern"),
            ((job.stride or 0) < 0, "DiskSpd can't go backwards"),
            (job.is_random and job.stride is not None, "DiskSpd's random I/O has no stride"),
            (job.is_random and job.start_increment, "DiskSpd's random I/O has no start_increment"),
            (job.max_rate and job.think_time, "DiskSpd takes a rate or a think time, not both"),
        ]
    )


def _whole(number: float, what: str, tolerance: float = 1e-9) -> int:
    if not math.isclose(number, round(number), rel_tol=tolerance):
        raise Refused(f"DiskSpd takes only a whole number for {what}, not {number:g}")
    return round(number)


def _order(job: Block) -> list[str]:
    if job.is_random:
        switches = ["-r" + (exact_size(job.align) if job.align else "")]
        if job.random_percent is not None:
            switches.append(f"-rs{_whole(job.random_percent, 'random_percent')}")
        return switches
    stride = "" if job.stride is None else exact_size(job.stride)
    if job.threads == 1:
        return [f"-s{stride}"]
    # With no cursor given, one stream keeps the threads from reading each other's blocks.
    if job.cursor in (None, "shared"):
        return [f"-si{stride}"]
    step = job.start_increment
    if job.cursor == "sliced":
        step = (job.size or 0) // job.sizes[0] // job.threads * job.sizes[0]
    return [f"-s{stride}", f"-T{exact_size(step)}"] if step else [f"-s{stride}"]


def _timing(job: Block) -> list[str]:
    """Times are rounded up to whole seconds."""
    warmup, duration = job.fixed_timing
    assert duration
    if job.warmup is None and not job.steady:
        warmup = min(_DEFAULT_WARMUP, duration // 10)
    switches = [f"-d{math.ceil(duration)}"]
    if math.ceil(warmup) != _DEFAULT_WARMUP:
        switches.append(f"-W{math.ceil(warmup)}")
    if job.cooldown:
        switches.append(f"-C{math.ceil(job.cooldown)}")
    if job.max_rate:
        switches.append(f"-g{_whole(job.max_rate / job.threads, 'the rate of a thread', 0.01)}i")
    if job.think_time:
        switches += [f"-i{job.burst}", f"-j{_whole(job.think_time * 1000, 'think_time in ms')}"]
    return switches


def _cache(job: Block) -> list[str]:
    if job.direct:
        # Write-through changes no read, and published commands have -Sh.
        return ["-Sh" if job.write_through or not job.writes else "-Su"]
    hints = {"random": ["-fr"], "sequential": ["-fs"]}.get(job.cache_hint or "", [])
    return ["-Sbw" if job.write_through else "-Sb", *hints]


# The jobs run in a second shell, so that the first is left to clean up after Ctrl+C. The directory
# reaches only `pushd`, since DiskSpd gives a meaning to some paths and reads none in Unicode.
# DiskSpd writes for a time, not an amount, so :fill goes on from the last block that it counted.
_SCRIPT = """\
@echo off
{notes}
setlocal EnableExtensions DisableDelayedExpansion
if defined storbench_scratch goto jobs
{code_page}set "reports=%CD%"
set "script=%~f0"
{report_checks}

rem DiskSpd may be in the current directory, or beside this script.
set "PATH=%PATH%;%CD%;%~dp0"
pushd "{directory}"
if errorlevel 1 exit /b 2
set "storbench_scratch=storbench-script-%RANDOM%%RANDOM%%RANDOM%"
mkdir %storbench_scratch%
if errorlevel 1 exit /b 2
echo The scratch files are in %storbench_scratch% 1>&2
set "status=0"
{run_jobs} & (if errorlevel 1 set "status=1") & cmd /d /c rmdir /s /q %storbench_scratch%
popd
exit /b %status%

:taken
echo A job's report exists already; run this in an empty directory 1>&2
exit /b 2

:jobs
cd %storbench_scratch%
if errorlevel 1 exit /b 1
{commands}
exit /b 0

:fill
rem Its arguments are the file, its size, its number of blocks, and their size.
echo Running fill-%1 1>&2
diskspd.exe -c%2 -d0 %1 >nul
{check}
set /a written=0
:more
diskspd.exe -b%4 -B%written%b -s -o1 -t1 -w100 -d5 -W0 -Su -Zr -Rxml %1 >fill.xml
{check}
set /a count=0
for /f "tokens=1,2 delims=<> " %%a in (fill.xml) do if "%%a"=="WriteCount" set /a count=%%b
if %count% equ 0 exit /b 1
set /a written+=count
if %written% lss %3 goto more
exit /b 0
"""
_RUN_JOBS = 'cmd /d /v:off /c ""%%script%%""'  # the second shell expands the path, and only once
_CHECK = "if %errorlevel% neq 0 exit /b 1"  # a crash gives a negative status


def script(
    directory: str, jobs: Mapping[str, Block], fills: Sequence[Block], notes: Sequence[str]
) -> str:
    """`fills` give the files to write first, and each path is a scratch file's name."""
    commands = []
    for fill in fills:
        assert fill.size
        block = math.gcd(fill.size, _LARGEST_FILL_BLOCK)
        arguments = f"{fill.path} {exact_size(fill.size)} {fill.size // block} {exact_size(block)}"
        commands += [f"call :fill {arguments}", _CHECK]
    for name, job in jobs.items():
        if re.fullmatch(r"(?i)con|prn|aux|nul|(com|lpt)\d", name):
            raise Refused(f"on Windows, {name}.xml is a device; rename the job")
        command = f"diskspd.exe {' '.join(options_for(job))} -Rxml {job.path}"
        commands += [
            f"echo Running {name} 1>&2",
            f'{command} >"%reports%\\{name}.xml"',
            _CHECK,
        ]
    if len({name.casefold() for name in jobs}) < len(jobs):
        raise Refused("two jobs' names differ only in case, so Windows would give them one report")
    is_ascii = all(text.isascii() for text in (directory, *jobs))
    text = _SCRIPT.format(
        notes="\n".join(f"rem {note}" for note in notes),
        code_page="" if is_ascii else "chcp 65001 >nul\n",
        directory=_checked(directory).replace("%", "%%"),
        report_checks="\n".join(f'if exist "{name}.xml" goto taken' for name in jobs),
        run_jobs=_RUN_JOBS,
        check=_CHECK,
        commands="\n".join(commands),
    )
    return text.replace("\n", "\r\n")  # cmd can miss a label in a file with other line ends


def _checked(directory: str) -> str:
    if re.match(r"#\d+$|[\\/]{2}[.?][\\/]", directory):
        raise Refused(f"{directory} names a device; give a directory, such as E:\\test")
    if wrong := re.search(r'["<>|?*\x00-\x1f\ud800-\udfff]', directory):
        raise Refused(f"no Windows path holds {wrong[0]!r}; give a directory, such as E:\\test")
    directory = directory.replace("/", "\\")
    # E: alone is whichever directory was last current on that drive.
    return directory + "\\" if re.fullmatch("[A-Za-z]:", directory) else directory
