"""`mc cp`: its flags, its arguments as transfers, and the summary of what a copy took."""

import os
import re
import resource
import shlex
import time
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from storbench.base.errors import Refused
from storbench.base.options import items
from storbench.base.text import printable
from storbench.base.units import format_count, format_size, format_throughput, plural
from storbench.linux.process import process_stat
from storbench.s3.access import Aliases, Remote
from storbench.s3.store import connect
from storbench.s3.transfers import check_distinct, plan_downloads
from storbench.workloads.address import locate, parse_url
from storbench.workloads.plan import Plan, Work
from storbench.workloads.s3 import CHECKSUMS, MAX_PUT, Download, Upload

if TYPE_CHECKING:
    from storbench.results.result import Result


_USE_MC = "use mc itself for that"

# Each flag's names, and the remedy.
REFUSED = {
    "autocompletion": _USE_MC,
    "continue c": "a copy always starts afresh",
    "custom-header H": _USE_MC,
    "debug": "leave it out; an error names its request",
    "enc-c encrypt-key": _USE_MC,
    "encrypt": "use --enc-s3",
    "json": "use --save - for JSON",
    "legal-hold": _USE_MC,
    "limit-download": _USE_MC,
    "limit-upload": _USE_MC,
    "newer-than": _USE_MC,
    "older-than": _USE_MC,
    "preserve a": _USE_MC,
    "resolve": "put the address in the alias",
    "retention-duration": _USE_MC,
    "retention-mode": _USE_MC,
    "rewind": _USE_MC,
    "tags": _USE_MC,
    "version v": "run `storbench --version`",
    "version-id vid": _USE_MC,
    "zip": _USE_MC,
}
_REMEDIES = {name: remedy for names, remedy in REFUSED.items() for name in names.split()}

# mc reads these from the environment too. Ignoring one could flood a link.
_VARIABLES = ("limit-upload", "limit-download", "resolve", "json")
_CHECKSUMS = {kind.upper(): kind for kind in CHECKSUMS} | {"CRC64N": "crc64nvme"}
# In --attr these are headers. Any other name is the user's own metadata.
_STANDARD = re.compile(
    r"(?i)cache-control|content-(disposition|encoding|language|type)|expires|x-amz-.*"
)


@dataclass(frozen=True)
class Encryption:
    """What --enc-s3 and --enc-kms say: the `sse` for each ALIAS/BUCKET/PREFIX."""

    rules: Mapping[str, str]

    @classmethod
    def parse(cls, s3: Sequence[str], kms: Sequence[str]) -> Self:
        rules = dict.fromkeys(items(s3), "aes256")
        for rule in items(kms):
            place, _, key = rule.rpartition("=")
            if not (place and key):
                raise Refused("--enc-kms takes ALIAS/BUCKET/PREFIX=KEY")
            rules[place] = f"aws:kms:{key}"
        return cls(rules)

    def for_target(self, target: str) -> str | None:
        """The longest prefix wins. A copy has one `sse`, so no rule may cover only part of it."""
        directory = target.removesuffix("/") + "/"
        if inner := [p for p in self.rules if p.startswith(directory) and p != directory]:
            raise Refused(
                f"encrypting {inner[0]} may cover only part of this copy; name {target} instead"
            )
        covering = [place for place in self.rules if directory.startswith(place)]
        if self.rules and not covering:
            raise Refused(f"no --enc-s3 or --enc-kms prefix covers {target}; check them")
        return self.rules[max(covering, key=len)] if covering else None


def checksum_of(name: str | None, md5: bool) -> str | None:
    if name and name.upper() not in _CHECKSUMS:
        raise Refused(f"--checksum {name} is not supported; use one of {', '.join(_CHECKSUMS)}")
    if name and md5 and name.upper() != "MD5":
        raise Refused("--md5 and --checksum each choose a checksum; give only one")
    if name:
        return _CHECKSUMS[name.upper()]
    return "md5" if md5 else None


def headers_of(attributes: str) -> list[str]:
    """From KEY=VALUE;KEY=VALUE, in which quotes keep a semicolon."""
    reader = shlex.shlex(attributes, posix=True)
    reader.whitespace = ";"
    reader.whitespace_split = True
    reader.commenters = reader.escape = ""
    headers = []
    try:
        for pair in reader:
            name, value = pair.split("=", 1)
            name = name.strip()
            prefix = "" if _STANDARD.fullmatch(name) else "x-amz-meta-"
            headers.append(f"{prefix}{name}:{value}")
    except ValueError:
        raise Refused("--attr takes KEY=VALUE;KEY=VALUE, with its quotes closed") from None
    return headers


def screen(words: Sequence[str], take_a_value: Container[str] = ()) -> None:
    """Refuse other commands and flags by name. What follows them may be a secret."""
    has_command = False
    rest = iter(words)
    for word in rest:
        if word == "--":
            break
        name = word.lstrip("-").partition("=")[0] if word.startswith("-") else None
        if name in _REMEDIES:
            raise Refused(f"mc's {word.partition('=')[0]} is not supported; {_REMEDIES[name]}")
        if name in take_a_value and "=" not in word:
            next(rest, None)
        elif name is None and not has_command:
            if word != "cp":
                shown = word if word.isalpha() else "that"
                raise Refused(f"mc {shown} is not supported, only mc cp; {_USE_MC}")
            has_command = True


def screen_environment() -> None:
    for name in _VARIABLES:
        variable = "MC_" + name.upper().replace("-", "_")
        if os.environ.get(variable, "").lower() not in ("", "0", "false"):
            raise Refused(f"{variable} is set, and is not supported; unset it")


def to_work(
    words: Sequence[str],
    aliases: Aliases,
    whole: bool = False,
    encryption: Encryption | None = None,
    **options: Any,
) -> Work:
    """`words` are the sources and then the target; `options` are a transfer's."""
    if len(words) < 2 or not all(words):
        raise Refused("cp needs a source and a target, as in `mc cp -r dataset local/bucket/`")
    if any("://" in word and not os.path.exists(word) for word in words):
        raise Refused(f"mc takes ALIAS/BUCKET/KEY, not a URL; {aliases.hint()}")
    # A `~` that the shell left alone is a name, as it is to mc, and not the home directory.
    *sources, target = (f"./{word}" if word.startswith("~") else word for word in words)
    if (options["recursive"] or len(sources) > 1) and not target.endswith("/"):
        target += "/"  # then it is a directory, even for a single file
    remotes = [remote for source in sources if (remote := aliases.find(source))]
    if destination := aliases.find(target):
        if remotes:
            raise Refused("a copy from store to store is not supported; download, then upload")
        sizing = {"part_size": MAX_PUT, "disable_multipart": True} if whole else {}
        sse = encryption and encryption.for_target(target)
        settings = {**destination.options, **options, **sizing, "sse": sse}
        return Upload(sources[0], _url(destination), more_sources=tuple(sources[1:]), **settings)
    if len(remotes) < len(sources):
        raise Refused(f"each copy needs one side that starts with an alias; {aliases.hint()}")
    options |= {"storage_class": None, "headers": ()}  # as to mc, they mean nothing for a file
    return _downloads(remotes, target, options)


def _url(remote: Remote) -> str:
    if not remote.place.strip("/"):
        raise Refused(f"{remote.alias} names no bucket; write {remote.alias}/BUCKET")
    return parse_url(f"s3://{remote.place}")


def _downloads(remotes: list[Remote], target: str, options: dict[str, Any]) -> Work:
    buckets: dict[str, list[Remote]] = {}
    for remote in remotes:
        buckets.setdefault(f"{remote.alias}/{locate(_url(remote)).bucket}", []).append(remote)
    jobs = {
        name: Download(
            _url(one), target, more_sources=tuple(map(_url, rest)), **one.options, **options
        )
        for name, (one, *rest) in buckets.items()
    }
    if len(jobs) == 1:
        return jobs.popitem()[1]
    # Buckets are copied in turn, so check now that no two of them would write the same file.
    check_distinct(path for job in jobs.values() for path in _destinations(job))
    return Plan([{name: job} for name, job in jobs.items()])


def _destinations(job: Download) -> list[str]:
    with connect(job, must_list=False) as store:
        return [file.path for file in plan_downloads(job, store)[1]]


def _process_age() -> float:
    ticks = process_stat("self").start_time
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def summary(result: "Result") -> str:
    moved = f"{plural(result.ops, 'file')}, {format_size(result.bytes)}"
    rates = [format_throughput(result.throughput)]
    if result.ops > 1:
        rates.append(f"{format_count(result.iops)} files/s")
    if retries := result.counters.get("retries"):
        rates.append(f"{retries:,} retr{'ies' if retries > 1 else 'y'}")
    verb = "copied" if result.status == "complete" else f"{result.status} after"
    usage = resource.getrusage(resource.RUSAGE_SELF)
    shown = [*result.invalidating(), *(f for f in result.findings if f.code == "unchecked")]
    lines = [
        *(f"{finding.code}: {finding.message}" for finding in shown),
        f"{verb} {moved} in {result.seconds:.2f} s: {', '.join(rates)}",
        f"wall {_process_age():.2f} s, user {usage.ru_utime:.2f} s, system {usage.ru_stime:.2f} s",
    ]
    return "\n".join(map(printable, lines))
