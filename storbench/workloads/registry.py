"""The kinds of workload. The runner, the commands, sweeps and the plugin all find them here."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from storbench.workloads.block import Block
from storbench.workloads.files import Files
from storbench.workloads.s3 import S3, Download, Upload
from storbench.workloads.workload import Workload


class WorkloadKind(NamedTuple):
    workload: type[Workload]
    driver: str  # MODULE:CLASS, imported on first use, so that no kind pays for another's libraries
    # A kind with these is also a subcommand of `sweep` and `find-limit`.
    target_metavar: str = ""
    target_help: str = ""
    has_many_targets: bool = False


KINDS = {
    kind.workload.kind: kind
    for kind in (
        WorkloadKind(
            Block,
            "storbench.block.driver:BlockDriver",
            "PATH",
            "On a file, a directory or a block device.",
            has_many_targets=True,
        ),
        WorkloadKind(Files, "storbench.files.driver:FilesDriver", "DIR", "On many small files."),
        WorkloadKind(
            S3,
            "storbench.s3.driver:S3Driver",
            "URL",
            "On an S3 store: s3://BUCKET[/PREFIX] or ALIAS/BUCKET.",
        ),
        WorkloadKind(Upload, "storbench.s3.transfers:UploadDriver"),
        WorkloadKind(Download, "storbench.s3.transfers:DownloadDriver"),
    )
}
CLUSTER_EXECUTOR = "storbench.cluster.coordinator:Coordinator"


def described_by(description: Mapping[str, Any]) -> Workload:
    """A result's workload, to query but not to run. A plan gives one with no options set."""
    kind = KINDS.get(description.get("kind", ""))
    return (kind.workload if kind else Workload).described_by(description)
