"""The options in force for one job, built up in the order in which fio applies them."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from storbench.base.errors import Refused, suggest
from storbench.dialects.fio.options import HONOURED, NAMES, REFUSED, completions, is_off

DEFAULT_PERCENTILES = [1, 5, *range(10, 100, 10), 95, 99, 99.5, 99.9, 99.95, 99.99]
_DEFAULTS: dict[str, Any] = {
    "rw": ("read", 0),
    "bs": [{4096: 1}] * 3,
    "ioengine": "psync",
    "rwmixread": 50,
    "kb_base": 1024,
    "randseed": 0x89,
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


class Setting(NamedTuple):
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

    def apply(self, setting: Setting) -> None:
        text, where = setting.text, setting.where
        name = completed(setting.name, NAMES, where)
        self.typed[name] = text
        if name in REFUSED:
            self.refusals.pop(name, None)
            if not is_off(name, text):
                self.refusals[name] = f"{where}{setting.name} is not supported; {REFUSED[name]}"
        elif name in HONOURED:
            try:
                self._set(name, HONOURED[name](text, self["kb_base"]))
            except Refused as error:
                raise Refused(f"{where}{setting.name}: {error}") from None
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
    same = {"bsrange": "bs", "cpumask": "cpus_allowed", "allrandrepeat": "randrepeat"}
    same["log_alternate_epoch"] = "log_unix_epoch"
    return same.get(name, name), value


def completed(typed: str, known: tuple[str, ...], where: str = "", dashes: str = "") -> str:
    # Consent to destroy data is never inferred from a prefix.
    names = [name for name in completions(typed, known) if name != "destroy-data" or name == typed]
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
