"""`qualify`, by storbench or by another tool: a suite as its script, and its reports judged."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import storbench
from storbench.base.errors import Refused, refusals_about
from storbench.base.findings import finding, parse_codes
from storbench.base.inputs import protect
from storbench.base.options import choice
from storbench.base.progress import Progress
from storbench.base.text import printable
from storbench.base.units import format_count, format_duration
from storbench.qualification.depth import Load
from storbench.qualification.run import Qualification, Suites, sets_depth
from storbench.qualification.suite import DEFAULT_TOLERANCE, Suite
from storbench.qualification.target import DEFAULT_SIZE, SuiteTarget
from storbench.results.imported import joined, shortfall
from storbench.results.limits import Check, check_all
from storbench.results.measurement import AT_CAP
from storbench.results.result import Result
from storbench.runner.progress import progress_for
from storbench.runner.run import Cluster, Live, calling
from storbench.runner.timeouts import probe_with_timeout
from storbench.workloads.block import Block
from storbench.workloads.block_options import PATTERNS, shares
from storbench.workloads.labels import option_text


class ScriptTool(NamedTuple):
    name: str
    writer: str  # the module with its `options_for` and `script`, imported on use
    suffix: str  # of its reports


TOOLS = {
    "fio": ScriptTool("fio", "storbench.dialects.fio.writing", ".json"),
    "diskspd": ScriptTool("DiskSpd", "storbench.dialects.diskspd.writing", ".xml"),
}
_SHARED_FILE = "data"
_MIB = 2**20
_OWN_FILE_SIZE = 2**30  # as for any new file
# In place of a search: the depth in all and the threads of Microsoft's Elastic SAN guide.
_GENEROUS, _GENEROUS_LARGE = (512, 8), (128, 4)
_LARGE = 128 * 2**10
_MOST_BLOCKING_THREADS = 64


def qualify(
    target: str | os.PathLike[str] | None = None,
    suites: Suites = (),
    *,
    iops: float | str | None = None,
    read_iops: float | str | None = None,
    write_iops: float | str | None = None,
    throughput: float | str | None = None,
    read_throughput: float | str | None = None,
    write_throughput: float | str | None = None,
    latency: float | str | None = None,
    tolerance: float | str = DEFAULT_TOLERANCE,
    require: Iterable[str] | str = (),
    load: float | str | None = None,
    sustain: float | str | None = None,
    title: str | None = None,
    script: str | None = None,
    from_: str | os.PathLike[str] | None = None,
    cluster: Cluster = None,
    progress: Progress | bool | None = None,
    live: Live = None,
    **options: Any,
) -> Any:
    """Run suites on a directory, file, device or s3:// URL, and return a Result with a `verdict`.

    `iops`, `throughput` and `latency`, the mean at depth 1, are what was promised, to be met
    within `tolerance`. A figure for reads or writes takes the place of the general one. `require`
    holds further limits. `sustain` is how long to run the first job that is held to a rate.
    `title` names the storage in reports. `options`, such as `size`, `duration`, `destroy_data` or
    `endpoint_url`, are set in every job. `progress` and `live` are as for `run`.

    For a suite that describes an application, `load` is how many of its units must be carried, and
    the result's `capacity` says how many can be. The training suites and checkpoint also run on a
    `cluster`, whose hosts share the `load` and each have a `size`.

    With `script`, "fio" or "diskspd", it runs nothing, and returns the text of a script for that
    tool and the directory `target`. `from_`, in place of `target`, judges the reports that it left.
    """
    options |= {
        "iops": iops,
        "read_iops": read_iops,
        "write_iops": write_iops,
        "throughput": throughput,
        "read_throughput": read_throughput,
        "write_throughput": write_throughput,
        "latency": latency,
        "tolerance": tolerance,
        "require": require,
        "load": load,
        "sustain": sustain,
        "title": title,
        "cluster": cluster,
    }
    if from_ is not None:
        if target is not None or script is not None:
            raise Refused("`from_` reads reports, and takes no target and no `script`")
        return ScriptedQualification(from_, suites, **options).from_reports()
    if target is None:
        raise Refused("give a target to qualify, or a directory of reports as `from_`")
    if script is not None:
        return ScriptedQualification(target, suites, **options).script(script)
    qualification = Qualification(target, suites, **options)
    with calling(live, progress_for(progress)) as watched:
        return qualification.run(watched)


class _ScriptDirectory(SuiteTarget):
    """The script's, which may be on another machine, or that of its reports."""

    def _probe_kind(self) -> str:
        path = os.path.normpath(self.path).replace("//", "/")
        # Another machine's device is known only by its name.
        is_device = path.startswith("/dev/") and not f"{path}/".startswith("/dev/shm/")
        if is_device or probe_with_timeout(lambda: _is_other_than_directory(self.path)):
            raise Refused(
                f"{self.path} is not a directory; a script takes only one on the volume, and "
                "leaves its reports in another"
            )
        return "directory"

    def _default_size(self, among: int = 1, taken: int = 0) -> int:
        return DEFAULT_SIZE


class ScriptedQualification(Qualification):
    """Nothing is changed in its `target`."""

    _target_type = _ScriptDirectory

    def __init__(self, target: str | os.PathLike[str], suites: Suites = (), **options: Any) -> None:
        if options.get("destroy_data"):
            raise Refused("a script writes only its own scratch files; leave out destroy_data")
        if options.get("cluster") is not None:
            raise Refused("a script runs on one host; leave out `cluster`")
        super().__init__(target, suites, **options)
        self.left_out: dict[str, str] = {}  # why the tool can't run each of these jobs

    def _jobs(self, suite: Suite) -> Iterable[tuple[str, Load]]:
        if self._target.is_store or suite.kind == "s3":
            raise Refused("fio and DiskSpd need a directory; only storbench can qualify a store")
        in_turn = {name: job for name, job in suite.jobs.items() if not job.unit_rate}
        if self._loads[suite.name] or not in_turn:
            raise Refused(
                f"only storbench can run suite {suite.name} at a load and find its capacity; "
                "qualify the target itself, without `script` or `from_`"
            )
        for name, job in super()._jobs(replace(suite, jobs=in_turn)):
            if isinstance(job, Block) and job.size and job.size < job.sizes[-1]:
                raise Refused(f"size: {job.size:,} bytes do not hold a block of {name}; raise it")
            yield name, job

    def _inspect(self) -> None:
        """The tool's client is not this machine."""

    def _judged(self, name: str, job: Result, checks: list[Check]) -> tuple[Result, list[Check]]:
        """A report has only means, and its options as evidence."""
        own = self._jobs_by_name[name].caps
        caps = job.options.caps.items()
        held = {op: cap for op, cap in caps if cap < AT_CAP * own.get(op, math.inf)}
        if any(check.rule.is_least_rate and not check.holds for check in checks):
            held |= job.capped_by_options()  # the suite's own limit may pass, but can't fail
        if not held:
            return job, checks
        op = min(held, key=held.__getitem__)
        message = (
            f"The report was made under a rate limit or think time, of {format_count(held[op])} "
            f"{op or 'operation'}s per second at most, so it does not show what the storage can "
            "do. Run the job again without that."
        )
        return job.with_findings([finding("under-loaded", message)]), checks

    def _jobs_for(self, tool: ScriptTool) -> dict[str, Block]:
        """Those that it can run, each on the name of its scratch file. It notes the others."""
        writer, jobs = import_module(tool.writer), {}
        for number, (name, job) in enumerate(self._jobs_by_name.items(), start=1):
            try:
                if not isinstance(job, Block):
                    raise Refused(f"only I/O on one file can be given to {tool.name}")
                fixed = self._fixed(name, job)
                writer.options_for(fixed)
            except Refused as error:
                self.left_out[name] = str(error)
                continue
            jobs[name] = fixed.replace(
                path=f"job{number}" if self._rules[name].own_file else _SHARED_FILE
            )
        if not jobs:
            name, reason = next(iter(self.left_out.items()))
            raise Refused(f"{tool.name} can run no job of these suites ({name}: {reason})")
        return jobs

    def _fixed(self, name: str, job: Block) -> Block:
        """With a size, and with a generous depth where storbench might search for one."""
        rules = self._rules[name]
        size = job.size or _OWN_FILE_SIZE
        job = job.replace(size=size)
        is_open = rules.find_depth or (rules.promise and not sets_depth(job, rules.options))
        if not is_open or rules.promise == "latency" or sets_depth(job, self._options):
            return job
        depth, threads = _GENEROUS_LARGE if job.sizes[-1] >= _LARGE else _GENEROUS
        blocks = max(1, size // job.sizes[-1])
        if job.is_synchronous:
            depth = min(depth, _MOST_BLOCKING_THREADS, blocks)
        depth = min(depth, job.max_depth)
        if sets_depth(job, rules.options) and job.depth >= depth:
            return job
        if job.offset_increment or job.start_increment or job.cursor:
            threads = job.threads  # more would change the offsets
        return job.with_depth(
            max(depth, job.threads), max(job.threads, min(threads, blocks, depth))
        )

    def script(self, name: str) -> str:
        with refusals_about("script"):
            tool = TOOLS[choice(*TOOLS)(name)]
        jobs = self._jobs_for(tool)
        suites = ", ".join(suite.name for suite in self._suites)
        notes = [
            f"Written by storbench {storbench.__version__}, for {tool.name}. Suites: {suites}.",
            "It writes scratch files in a new subdirectory, and removes them afterwards.",
            f"It leaves JOB{tool.suffix} in the current directory, for `storbench qualify --from`.",
            *self.notes_on_left_out(),
        ]
        writer = import_module(tool.writer)
        return str(writer.script(self._target.path, jobs, list(_fills(jobs.values())), notes))

    def notes_on_left_out(self) -> list[str]:
        return [f"{name} is left out: {reason}." for name, reason in self.left_out.items()]

    def from_reports(self) -> Result:
        tool = self._tool_of_reports()
        jobs = self._jobs_for(tool)
        paths = {name: os.path.join(self._target.path, name + tool.suffix) for name in jobs}
        if missing := [name for name, path in paths.items() if not os.path.exists(path)]:
            raise Refused(
                f"{self._target.path} has no report of {', '.join(missing)}, such as "
                f"{missing[0]}{tool.suffix}; run the whole script, and give the same `suites`"
            )
        reports = {name: self._report(name, jobs[name], paths[name]) for name in jobs}
        versions = " and ".join(dict.fromkeys(job.details["imported"] for job in reports.values()))
        inspects = any(suite.inspect for suite in self._suites)
        remark = "The client's set-up was not checked either." if inspects else ""
        whole = joined([{name: job} for name, job in reports.items()], versions, (), remark=remark)
        unjudged = self._drop_limits_of_left_out()
        result = self._with_verdict(whole)
        _check_answered(result)
        # The reports don't name the storage, and their own directory is not it.
        about = {**result.details["qualified"], "target": "", "left_out": self.left_out}
        result = replace(result, details={**result.details, "qualified": about})
        if unjudged and result.verdict != "fail":
            message = (
                f"{tool.name} can't run {', '.join(unjudged)}, which a pass needs. Use a tool that "
                "can, or `accept=left-out` to judge the other jobs alone."
            )
            result = result.with_findings([finding("left-out", message)])
        accept = parse_codes(self._options.get("accept", ()))
        return result.reworded(lambda f: replace(f, accepted=f.accepted or f.code in accept))

    def _tool_of_reports(self) -> ScriptTool:
        directory = self._target.path
        if not os.path.isdir(directory):
            raise Refused(f"{directory} does not exist; give the directory with the reports")
        starts = [os.path.join(directory, name) for name in self._rules]
        found = [t for t in TOOLS.values() if any(os.path.exists(s + t.suffix) for s in starts)]
        if len(found) > 1:
            raise Refused(f"{directory} has reports of both fio and DiskSpd; keep them apart")
        if not found:
            first = next(iter(self._rules))
            raise Refused(
                f"{directory} has no report of {', '.join(self._rules)}, such as {first}.json "
                f"or {first}.xml; run the script there, and give the same `suites`"
            )
        return found[0]

    def _report(self, name: str, job: Block, path: str) -> Result:
        from storbench.stored import load_kind

        loaded: Result = load_kind(path, ["result"])
        protect(path, "a report that was read as input")
        if "imported" not in loaded.details or "qualified" in loaded.details:
            raise Refused(
                f"{path} is not a report of fio or DiskSpd; open it with `storbench show`"
            )
        if len(loaded.jobs) > 1:
            raise Refused(f"{path} holds {len(loaded.jobs):,} jobs; it needs only {name}")
        (report,) = loaded.jobs.values()
        if not {"pattern", "block_size", "direct"} <= report.workload.keys():
            raise Refused(f"{path} does not say what load was run; use the script's command")
        ran = _load_of(Block.described_by(report.workload))
        for aspect, wanted in _load_of(job).items():
            if ran[aspect] != wanted:
                raise Refused(
                    f"{path} differs from the job {name} in its {aspect}: it has {ran[aspect]}, "
                    f"and the suite has {wanted}; use the script's command"
                )
        asked = self._sustained.get(name, 0)
        if report.status == "complete" and shortfall("it", report.seconds, asked):
            raise Refused(
                f"sustain: {path} covers only {format_duration(report.seconds)}; write the script "
                "with the same time and the same promise"
            )
        if loaded.status != "complete":
            report = replace(report, status=loaded.status, reason=loaded.reason)
        shown = {"size": report.workload.get("file_size"), **report.workload}  # as -c made it
        return replace(report, workload=shown).without_findings(["imported"])

    def _drop_limits_of_left_out(self) -> list[str]:
        """Returns those of these jobs that had any, or that their suite requires."""
        prefixes = tuple(f"{name}." for name in self.left_out)
        self._promise.required = [t for t in self._promise.required if not t.startswith(prefixes)]
        return [
            name for name in self.left_out if self._limits.pop(name) or self._rules[name].required
        ]


def _is_other_than_directory(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)


def _fills(jobs: Iterable[Block]) -> Iterator[Block]:
    """A write of each file in full, unless its suite measures writes to newly allocated space."""
    users: dict[str, list[Block]] = {}
    for job in jobs:
        users.setdefault(job.paths[0], []).append(job)
    for path, sharing in users.items():
        if path == _SHARED_FILE or any(job.reads or job.layout == "write" for job in sharing):
            yield Block(
                path,
                pattern="write",
                block_size=_MIB,
                size=math.ceil(max(map(_end_of, sharing)) / _MIB) * _MIB,
                passes=1,
                queue_depth=8,
                engine="libaio",
                direct=any(job.direct for job in sharing),
                layout="allocate",
                end_fsync=True,
            )


def _end_of(job: Block) -> int:
    end: int = job.offset + (job.threads - 1) * job.offset_increment + (job.size or 0)
    return max(end, job.file_size) if isinstance(job.file_size, int) else end


def _load_of(job: Block) -> dict[str, str]:
    """What a report must share with its job, in words that are equal if the loads are."""
    sizes = (
        job.block_size if op == "read" else job.write_block_size or job.block_size for op in job.mix
    )
    syncs = _given(job, "fsync", "fdatasync", "end_fsync", "write_through")
    return {
        "pattern": _pattern_text(job),
        "block size": " and ".join(dict.fromkeys(map(_sizes_text, sizes))),
        "mix": f"{100 * job.mix.get('read', 0):g}% reads",
        "caching": "direct I/O" if job.is_direct else "buffered I/O",
        "syncs": ", ".join(syncs) if syncs and job.writes else "none",
    }


def _pattern_text(job: Block) -> str:
    if job.pattern not in PATTERNS:  # such as fio's read:4k, which skips blocks
        return printable(job.pattern)
    order = "random" if job.is_random else "sequential"
    if job.random_percent not in (None, 100):
        order = f"{job.random_percent:g}% random"
    shapes = _given(job, "zipf", "pareto", "normal", "zones")
    if job.stride != job.block_size:
        shapes += _given(job, "stride")
    operations = " and ".join(f"{op}s" for op in job.mix)
    return ", ".join([f"{order} {operations}", *shapes])


def _given(job: Block, *names: str) -> list[str]:
    values = {name: getattr(job, name) for name in names}
    return [f"{name}={option_text(name, value)}" for name, value in values.items() if value]


def _sizes_text(sizes: Any) -> str:
    weights = sorted(shares(sizes))
    whole = sum(weight for _, weight in weights)
    percents = [[size, round(100 * weight / whole)] for size, weight in weights]
    return option_text("block_size", percents if len(percents) > 1 else percents[0][0])


def _check_answered(result: Result) -> None:
    """A figure that a report lacks is no fault of the storage."""
    for check in result.limits:
        if math.isnan(check.value) and result.valid:
            check_all(result, [check.limit], is_lenient=False)  # it may say why
            raise Refused(f"{check.limit}: the reports don't have this figure; leave the limit out")
