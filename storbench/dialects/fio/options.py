"""Every fio job option, and the values in force for one job as fio would apply them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from storbench.base.errors import Refused, refusals_about, suggest
from storbench.dialects.fio import values
from storbench.dialects.fio.values import Parser, T, one_of, per_direction
from storbench.workloads.block_options import parse_nice

ALIASES = {
    "blockalign": "ba",
    "blocksize": "bs",
    "blocksize_range": "bsrange",
    "blocksize_unaligned": "bs_unaligned",
    "disable_bw": "disable_bw_measurement",
    "fileoffset": "offset",
    "fill_fs": "fill_device",
    "io_limit": "io_size",
    "iodepth_batch_complete": "iodepth_batch_complete_min",
    "iodepth_batch_submit": "iodepth_batch",
    "iomem": "mem",
    "iomem_align": "mem_align",
    "log_max_value": "log_window_value",
    "nr_files": "nrfiles",
    "ratecycle": "rate_cycle",
    "ratemin": "rate_min",
    "readwrite": "rw",
    "ss": "steadystate",
    "ss_dur": "steadystate_duration",
    "ss_interval": "steadystate_check_interval",
    "ss_ramp": "steadystate_ramp_time",
    "threads": "thread",
    "timeout": "runtime",
    "wait_for_previous": "stonewall",
}

SERIAL_ENGINES = ("psync", "sync", "vsync", "pvsync", "pvsync2", "posixaio")
FILE_ENGINES = ("filecreate", "filestat", "filedelete", "dircreate", "dirstat", "dirdelete")
_ENGINES = (*SERIAL_ENGINES, *FILE_ENGINES, "libaio", "io_uring", "mmap", "null")
_CHECKSUMS = (
    *("1", "md5", "crc64", "crc32c", "crc32c-intel", "crc32", "crc16", "crc7", "xxhash", "meta"),
    *("sha1", "sha256", "sha512", "sha3-224", "sha3-256", "sha3-384", "sha3-512"),
)
_LAYOUTS = {"none": "none", "0": "none", "keep": "keep", "truncate": "truncate"}
_LAYOUTS |= dict.fromkeys(("native", "posix", "1"), "allocate")


def _each(value: T, names: str) -> dict[str, T]:
    """The same value for each of the space-separated names."""
    return dict.fromkeys(names.split(), value)


HONOURED: dict[str, Parser] = {
    **_each(values.name, "name filename_format cpus_allowed wait_for"),
    **_each(values.anything, "description write_bw_log write_iops_log write_lat_log"),
    "write_hist_log": values.anything,
    **_each(values.boolean, "log_offset log_prio log_issue_time"),
    **_each(values.seconds, "steadystate_duration steadystate_ramp_time"),
    "steadystate_check_interval": values.seconds,
    "steadystate": values.criterion,
    "log_hist_msec": values.number,
    "log_hist_coarseness": one_of({str(level): level for level in range(7)}),
    "log_window_value": one_of(
        {**_each("avg", "0 avg"), **_each("max", "1 max"), "": "max", **_each("both", "2 both")}
    ),
    **_each(values.paths, "filename directory"),
    **_each(values.size_or_share, "size io_size offset offset_increment"),
    **_each(values.positive, "iodepth numjobs nrfiles loops thinktime_blocks"),
    "filesize": values.file_size,
    **_each(values.number, "rate_cycle verify_interval iodepth_batch"),
    **_each(values.number, "iodepth_batch_complete_min"),
    **_each(values.boolean, "pre_read unlink_each_loop rate_ignore_thinktime disk_util"),
    "stat_type": one_of(_each(None, "stat lstat statx")),
    **_each(values.number, "number_ios fsync fdatasync randseed offset_align"),
    **_each(values.number, "iodepth_low openfiles log_avg_msec verify_backlog lockmem"),
    **_each(values.seconds, "runtime ramp_time startdelay"),
    **_each(values.percent, "rwmixread rwmixwrite buffer_compress_percentage dedupe_percentage"),
    **_each(values.boolean, "direct buffered randrepeat allrandrepeat invalidate overwrite"),
    **_each(values.boolean, "end_fsync fsync_on_close unlink create_only allow_file_create"),
    **_each(values.boolean, "do_verify file_append per_job_logs create_on_open stats"),
    **_each(values.boolean, "fill_device log_unix_epoch log_alternate_epoch serialize_overlap"),
    **_each(values.switch, "time_based group_reporting stonewall new_group exitall"),
    **_each(values.switch, "norandommap zero_buffers verify_only hipri"),
    **_each(values.pattern, "buffer_pattern verify_pattern"),
    **_each(per_direction(values.number), "rate rate_iops rate_min rate_iops_min ba"),
    "rw": values.access,
    "bs": per_direction(values.block_size),
    "bsrange": per_direction(values.block_range),
    "bssplit": per_direction(values.block_split),
    "percentage_random": per_direction(values.percent),
    "random_distribution": values.distribution,
    "percentile_list": values.percentiles,
    "cpumask": values.cpu_mask,
    "numa_cpu_nodes": values.numa_cpus,
    "numa_mem_policy": one_of(
        _each(None, "default local"), "buffers are on their thread's node; use numa_cpu_nodes"
    ),
    "nice": lambda text, base: parse_nice(text),
    "prio": one_of({str(level): level for level in range(8)}),
    "prioclass": one_of({"0": None, "1": "realtime", "2": "best-effort", "3": "idle"}),
    "unified_rw_reporting": one_of(
        {**_each(None, "0 none"), **_each("mixed", "1 mixed"), **_each("both", "2 both")}
    ),
    "kb_base": one_of({"1024": 1024, "1000": 1000}),
    "ioengine": one_of(
        {**{engine: engine for engine in _ENGINES}, "aio": "libaio"},
        "use libaio, io_uring, psync or mmap on a file or a block device",
    ),
    "sync": one_of({"0": None, "none": None, "1": "sync", "sync": "sync", "dsync": "dsync"}),
    "fadvise_hint": one_of(
        {"0": "none", "1": None, "random": "random", "sequential": "sequential"}
    ),
    "fallocate": one_of(_LAYOUTS),
    "file_service_type": values.file_service,
    "thinktime": values.microseconds,
    "rate_process": one_of({"linear": "even", "poisson": "poisson"}),
    "verify": one_of({**_each(None, "0 none null"), **{n: n for n in (*_CHECKSUMS, "pattern")}}),
    "continue_on_error": one_of(
        {name: name for name in ("0", "none", "1", "all", "io", "read", "write")}
    ),
}

# These change nothing here, each for the reason given.
INERT = {
    **_each(
        "They tune fio's own cost, and storbench makes its own choice",
        "thread clocksource gtod_cpu mem mem_align hugepage-size random_generator softrandommap "
        "userspace_reap fixedbufs registerfiles nonvectored sqthread_poll sqthread_poll_cpu "
        "iodepth_batch_complete_max cpus_allowed_policy "
        "thinktime_spin force_async",
    ),
    **_each(
        "Every figure is always measured",
        "gtod_reduce disable_lat disable_clat disable_slat disable_bw_measurement "
        "clat_percentiles lat_percentiles slat_percentiles significant_figures bwavgtime "
        "iopsavgtime error_dump",
    ),
    **_each(
        "Each write has fresh data",
        "refill_buffers scramble_buffers buffer_compress_chunk",
    ),
    **_each(
        "Files are laid out and synced first, and a device in use is never written",
        "create_serialize create_fsync unique_filename allow_mounted_write",
    ),
    **_each("The first error ends all jobs", "exitall_on_error verify_fatal"),
    **_each(
        "Every block is checked whole, and no state is kept in files",
        "verify_offset verify_dump verify_async verify_async_cpus "
        "verify_state_save verify_backlog_batch verify_write_sequence verify_header_seed",
    ),
    **_each(
        "They only modify an option that is refused",
        "latency_window latency_percentile latency_run flow_id flow_sleep",
    ),
    **_each(
        "A duplicate repeats the thread's last write, which gives the same share of duplicates",
        "dedupe_mode dedupe_working_set_percentage dedupe_global",
    ),
    **_each(
        "Logs are not held in memory",
        "log_entries log_compression log_compression_cpus",
    ),
}

# These are refused unless they have the value that turns them off: 0, or as OFF says.
REFUSED = {
    **_each("pace the job with rate_iops", "thinkcycles thinktime_iotime flow"),
    **_each("gate the result with --require", "max_latency"),
    **_each("use `storbench find-limit`", "latency_target"),
    **_each("name the files with filename", "opendir"),
    **_each("use sb.verify on a saved result", "verify_state_load"),
    **_each("run the command yourself", "exec_prerun exec_postrun ioscheduler"),
    **_each(
        "give each priority a job of its own, with prioclass",
        "priohint cmdprio_percentage cmdprio_class cmdprio cmdprio_bssplit",
    ),
    **_each(
        "start storbench under setpriv or systemd-run",
        "uid gid cgroup cgroup_nodelete cgroup_weight",
    ),
    **_each(
        "leave it out",
        "atomic bs_unaligned bs_is_seq_rand rw_sequencer io_submit_mode "
        "hipri_percentage nowait uncached lockfile filetype exit_what "
        "sync_file_range write_barrier write_hint ignore_error unit_base "
        "verify_pattern_interval sprandom profile "
        "thinktime_blocks_type experimental_verify block_error_percentiles "
        "log_store_compressed log_alternate_epoch_clock_id job_start_clock_id",
    ),
    **_each(
        "trim in a job of its own, with rw=trim",
        "num_range trim_percentage trim_verify_zero trim_backlog trim_backlog_batch",
    ),
    **_each(
        "storbench has no zoned devices, placement or traces",
        "zonemode "
        "zonesize zonecapacity zonerange zoneskip read_beyond_wp max_open_zones job_max_open_zones "
        "ignore_zone_limits zone_reset_threshold zone_reset_frequency recover_zbd_write_error fdp "
        "dataplacement plid_select plids dp_scheme write_iolog read_iolog read_iolog_chunked "
        "replay_no_stall replay_redirect replay_scale replay_align replay_time_scale replay_skip "
        "merge_blktrace_file merge_blktrace_scalars merge_blktrace_iters",
    ),
}
OFF = {
    "rw_sequencer": "sequential",
    "io_submit_mode": "inline",
    "exit_what": "group",
    "thinktime_blocks_type": "complete",
    "unit_base": "8",
    **_each("none", "lockfile filetype zonemode write_hint dataplacement"),
}
_ZERO_IS_A_NAME = ("uid", "gid", "cgroup", "opendir", "write_iolog", "read_iolog")

NAMES = (*HONOURED, *INERT, *REFUSED, *ALIASES)
# On a command line these take a value only after `=`.
BARE = {
    *(name for name, parser in HONOURED.items() if parser is values.switch),
    *("thread", "refill_buffers", "exitall_on_error", "userspace_reap", "fixedbufs"),
    *("registerfiles", "sqthread_poll", "bs_unaligned"),
}


def _is_off(name: str, text: str) -> bool:
    return text == OFF.get(name) or (text == "0" and name not in _ZERO_IS_A_NAME)


def _completions(typed: str, known: Sequence[str]) -> list[str]:
    """The options that match exactly or else by prefix, with aliases resolved."""
    if typed in known:
        return [ALIASES.get(typed, typed)]
    return sorted({ALIASES.get(name, name) for name in known if typed and name.startswith(typed)})


READ, WRITE, TRIM = 0, 1, 2  # the indexes into an option that has a value for each direction
DEFAULT_SEED = 0x89
DEFAULT_PERCENTILES = [1, 5, *range(10, 100, 10), 95, 99, 99.5, 99.9, 99.95, 99.99]
_DEFAULTS: dict[str, Any] = {
    "rw": ("read", 0),
    "bs": [{4096: 1}] * 3,
    "ioengine": "psync",
    "rwmixread": 50,
    "kb_base": 1024,
    "randseed": DEFAULT_SEED,
    "fallocate": "allocate",
    "rate_process": "even",
    "filename_format": "$jobname.$jobnum.$filenum",
    "percentile_list": DEFAULT_PERCENTILES,
    "percentage_random": [100] * 3,
    **{name: [0] * 3 for name in ("rate", "rate_iops", "rate_min", "rate_iops_min", "ba")},
    "bssplit": [None] * 3,
    **dict.fromkeys(("iodepth", "numjobs", "nrfiles", "loops"), 1),
    **dict.fromkeys(("randrepeat", "invalidate", "do_verify"), True),
    **dict.fromkeys(("allow_file_create", "per_job_logs", "stats", "disk_util"), True),
}
_BY_DIRECTION = (
    "bs",
    "bssplit",
    "rate",
    "rate_iops",
    "rate_min",
    "rate_iops_min",
    "ba",
    "percentage_random",
)


class OptionText(NamedTuple):
    name: str
    text: str
    where: str = ""  # such as "job.fio:3: "


@dataclass
class Section:
    """`section["bs"]` is an option's parsed value, or None if it is unset and has no default."""

    title: str
    warnings: list[str]
    values: dict[str, Any] = field(default_factory=lambda: dict(_DEFAULTS))
    files: tuple[str, ...] = ()
    refusals: dict[str, str] = field(default_factory=dict)  # a later value may withdraw one
    typed: dict[str, str] = field(default_factory=dict)  # its own options, for the report

    def __getitem__(self, name: str) -> Any:
        return self.values.get(name)

    @property
    def name(self) -> str:
        return str(self["name"] or self.title)

    def child(self, title: str) -> Self:
        inherited = {name: value for name, value in self.values.items() if name != "name"}
        return replace(self, title=title, values=inherited, refusals=dict(self.refusals), typed={})

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def apply(self, setting: OptionText) -> None:
        text, where = setting.text, setting.where
        name = completed(setting.name, NAMES, where)
        self.typed[name] = text
        if name in REFUSED:
            self.refusals.pop(name, None)
            if not _is_off(name, text):
                self.refusals[name] = f"{where}{setting.name} is not supported; {REFUSED[name]}"
        elif name in HONOURED:
            with refusals_about(f"{where}{setting.name}"):
                self._set(name, HONOURED[name](text, self["kb_base"]))
            if self["kb_base"] == 1024 and re.fullmatch(r"(?i)\d+[kmgtp]ib", text):
                self.warn(f"{name}={text} is in powers of 1000, as in fio; 1024 is {text[:-2]}")

    def _set(self, name: str, value: Any) -> None:
        name, value = _canonical(name, value)
        if name == "filename":
            self._add_files(value)
        elif name == "directory" and self.files:
            self.warn(f"directory comes after filename {self.files[0]}, so as in fio it is ignored")
        elif name == "verify_pattern":
            self.values.setdefault("verify", "meta")
        if name in _BY_DIRECTION:
            pairs = zip(value, self[name], strict=True)
            value = [old if new is None else new for new, old in pairs]
        self.values[name] = value

    def _add_files(self, names: list[str]) -> None:
        if self.files:
            self.warn(f"as in fio, filename {names[0]} is used beside {self.files[0]}, not instead")
        directory = self["directory"][0].rstrip("/") + "/" if self["directory"] else ""
        self.files += tuple(directory + name for name in names)


def _canonical(name: str, value: Any) -> tuple[str, Any]:
    """Options that are two ways to say one thing, so that the later wins."""
    if name == "rwmixwrite":
        return "rwmixread", 100 - value
    if name == "buffered":
        return "direct", not value
    same = {
        "bsrange": "bs",
        "cpumask": "cpus_allowed",
        "allrandrepeat": "randrepeat",
        "log_alternate_epoch": "log_unix_epoch",
    }
    return same.get(name, name), value


def completed(typed: str, known: tuple[str, ...], where: str = "", dashes: str = "") -> str:
    # Consent to destroy data is never inferred from a prefix.
    names = [name for name in _completions(typed, known) if name != "destroy-data" or name == typed]
    if not names:
        raise Refused(f"{where}{_unknown(typed, known)}")
    if len(names) > 1:
        raise Refused(
            f"{where}{dashes}{typed} is ambiguous; write it out, as {' or '.join(names[:4])}"
        )
    return names[0]


def _unknown(name: str, known: tuple[str, ...]) -> str:
    remedy = suggest(name.lower(), known)
    shown = remedy if remedy.endswith("?") else "docs/fio.md lists the options"
    return f"{name[:80]!r} is not an option that storbench fio knows; {shown}"
