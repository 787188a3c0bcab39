"""A dataset that goes up to a store and comes down again, and is then removed on both sides."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from storbench.base import signals
from storbench.base.errors import Refused
from storbench.base.outputs import temporary_directory
from storbench.base.progress import Progress
from storbench.base.units import format_size
from storbench.local import scratch
from storbench.local.held import holding, route_to
from storbench.runner.context import RunContext
from storbench.s3.cleanup import claim, new_prefix
from storbench.s3.store import connect
from storbench.workloads.s3 import Download, TransferWorkload, Upload

_PIECE = 16 * 2**20


def transfers(directory: str, url: str, options: Mapping[str, Any]) -> dict[str, TransferWorkload]:
    """Of the `options`, each takes those that apply to it."""

    def own(kind: type[TransferWorkload]) -> dict[str, Any]:
        return {name: value for name, value in options.items() if name in kind.options()}

    return {
        "upload": Upload(os.path.join(directory, "dataset"), url, **own(Upload)),
        "download": Download(url, os.path.join(directory, "copy"), **own(Download)),
    }


def check_space(size: int) -> None:
    directory = temporary_directory()
    if (free := scratch.free_space(directory)) < 2 * size:
        raise Refused(
            f"the dataset and its copy need {format_size(2 * size)}, and {directory} has "
            f"{format_size(free)} free; give a smaller `size`, or set TMPDIR"
        )


@contextmanager
def dataset(
    size: int, url: str, options: Mapping[str, Any], progress: Progress
) -> Iterator[dict[str, TransferWorkload]]:
    upload = transfers("", url, options)["upload"]
    prefix = new_prefix(upload.location.directory)
    with (
        connect(upload) as store,
        claim(store, prefix, progress, owns_prefix=True, has_uploads=True),
        RunContext() as context,
    ):
        parent = temporary_directory()
        place = holding(None, [parent], context).locate(parent)
        name, root = scratch.make(scratch.DATASET, place.route, context)
        directory = os.path.join(parent, name)
        with (
            open(f"{route_to(root)}/dataset", "xb") as file,
            progress.task("writing the dataset", size) as task,
        ):
            for done in range(0, size, _PIECE):
                file.write(os.urandom(min(_PIECE, size - done)))
                task.update(done)
        server = f"{upload.alias}/" if upload.alias else "s3://"
        yield transfers(directory, f"{server}{store.bucket}/{prefix}dataset", options)
        try:
            context.close()
        except OSError as error:  # no reason to lose what was measured
            signals.report_leftover(error)
