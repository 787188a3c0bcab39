"""The options of the load on many small files, and the rules between them."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from storbench.base.errors import Refused
from storbench.base.inputs import Input
from storbench.base.options import Group, Option, anchor, choice, flag, parse_path, weights, within
from storbench.base.units import parse_count, parse_size
from storbench.workloads.object_sizes import ObjectSizes, parse_object_sizes, size_cycle
from storbench.workloads.workload import Rules, Workload, check_rules

OPS = ("create", "stat", "read", "list", "rename", "delete")  # enum sb_file_op
CHANGING = frozenset({"create", "rename", "delete"})
DEFAULT_FILES = 10_000
DEFAULT_SIZE = 4096
MAX_FILES = 10**9
DIRECT_UNIT = 4096

Mix: TypeAlias = str | tuple[tuple[str, float], ...]


class NamedFiles(NamedTuple):
    """For a dialect whose tool names each file itself, and keeps it."""

    names: tuple[str, ...]
    are_directories: bool
    destroy_data: bool = False  # to delete a file that storbench did not create
    unlink: bool = False  # afterwards
    size_range: str | None = None  # in place of file_size, as a Block takes it
    size_unit: int = 1  # of the sizes in that range


def _mix(value: object) -> Mix:
    mix = weights(value, choice(*OPS))
    return mix if len(mix) > 1 else mix[0][0]


def _block_size(value: object) -> int:
    size = within(parse_size, DIRECT_UNIT, 2**30)(value)
    if size % DIRECT_UNIT:
        raise Refused(f"{value!r} is not a multiple of 4k")
    return size


@dataclass(frozen=True, repr=False, eq=False)
class Files(Workload):
    """Whole-file and metadata operations, each timed from its open to its close.

    It works in a new directory under `path`, which is removed afterwards.
    """

    kind: ClassVar[str] = "files"

    path: Option[str] = Option(MISSING, parse_path, "DIR", "A directory.", identity=False)
    _: KW_ONLY
    op: Option[Mix] = Option(
        "read",
        _mix,
        "OP",
        f"One of {', '.join(OPS)}, or weights such as read=90,create=10.",
        common=True,
        choices=OPS,
    )
    files: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_FILES),
        "N",
        "The number of files. A load that creates or deletes them ends when all are done. "
        "Default: 10,000; for creates with a duration, as many as there is time and room for.",
        common=True,
    )
    file_size: Option[ObjectSizes | None] = Option(
        None,
        parse_object_sizes,
        "SIZE",
        "The size of each file, weighted sizes such as 4k=90,1M=10, or a range such as 1k-1M, "
        "drawn evenly in the logarithm. Default: 4k.",
        common=True,
    )
    files_per_dir: Option[int] = Option(
        1000, within(parse_count, 1, MAX_FILES), "N", "The number of files in each directory."
    )
    block_size: Option[int] = Option(
        2**20, _block_size, "SIZE", "The most to read or write in one call."
    )
    direct: Option[bool] = Option(
        False, flag, "", "Bypass the page cache with O_DIRECT.", common=True
    )
    fsync: Option[bool] = Option(
        False, flag, "", "Call fsync on each new file before closing it.", Group.CACHE, common=True
    )
    drop_cache: Option[bool] = Option(
        True,
        flag,
        "",
        "Drop a file's clean pages before each read of it, and make each stat on a network file "
        "system ask the server.",
        Group.CACHE,
    )
    existing: Option[bool] = Option(
        False,
        flag,
        "",
        "Use the files that the directory already holds, and change nothing.",
        common=True,
    )
    named: NamedFiles | None = None
    finishes_files: bool = False  # for a suite: a file that was begun is never given up

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rules(self._rules())

    def _rules(self) -> Rules:
        ops = self.mix.keys()
        moves_data = bool(ops & {"create", "read"})
        return [
            (
                self.existing and self.changes_data,
                "`existing` only reads, so it can't create, rename or delete; leave it out to use "
                "new files",
            ),
            (
                self.existing and (self.verify or self.file_size is not None),
                "`existing` uses files as they are; leave out `verify` and file_size",
            ),
            (
                self.fsync and "create" not in ops,
                "`fsync` applies only to creates; use `op=create`",
            ),
            (
                (self.verify or self.total_bytes or self.direct) and not moves_data,
                "`verify`, `direct` and total_bytes apply only to creates and reads; use "
                "`op=create` or `op=read`",
            ),
            (
                self.total_bytes and not max(self.sizes),
                "empty files never reach total_bytes; use `ops`",
            ),
            (
                self.verify and {"create", "rename"} <= ops,
                "`verify` can't follow new files that are renamed; leave one of them out",
            ),
            (
                (self.passes or 0) > 1 and self.growth,
                "each file is created or deleted once; leave out `passes`, and use `repeat`",
            ),
        ]

    @property
    def mix(self) -> dict[str, float]:
        """Each operation's weight."""
        return {self.op: 1.0} if isinstance(self.op, str) else dict(self.op)

    @property
    def sizes(self) -> tuple[int, ...]:
        """File i has the size at i, modulo their number."""
        return size_cycle(DEFAULT_SIZE if self.file_size is None else self.file_size)

    @property
    def changes_data(self) -> bool:
        return bool(CHANGING & self.mix.keys())

    @property
    def growth(self) -> float:
        """Above zero if the files grow in number, and below if they run out."""
        return 0 if self.named else self.mix.get("create", 0) - self.mix.get("delete", 0)

    @property
    def is_open_ended(self) -> bool:
        """Whether it creates files for as long as it runs."""
        is_bound = self.duration or self.steady or self.ops or self.total_bytes
        return self.growth > 0 and self.files is None and bool(is_bound)

    @property
    def has_io_limit(self) -> bool:
        return super().has_io_limit or (bool(self.growth) and not self.is_open_ended)

    def with_timing(self, until_stopped: bool = False) -> Self:
        """A warm-up could use up the room for new files before anything is measured."""
        if self.is_open_ended and self.warmup is None:
            return self.replace(warmup=0).with_timing(until_stopped)
        return super().with_timing(until_stopped)

    @classmethod
    def inputs_of(cls, options: Mapping[str, Any]) -> Iterator[Input]:
        yield from super().inputs_of(options)
        if options.get("existing") and options.get("path"):
            yield Input(options["path"], "tree")
        if isinstance(named := options.get("named"), NamedFiles):
            yield from map(Input, named.names)

    def anchored(self) -> Self:
        return super().anchored().replace(path=anchor(self.path))
