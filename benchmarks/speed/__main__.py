"""Prints the figures behind docs/performance.md. Run it with nothing else running."""

import argparse

from beds import disk_directory
from speed import block, commands, files, s3
from speed.harness import HEADER, measure

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument("words", nargs="*", help="measure only the rows whose work has all of these")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--seconds", type=int, default=3, help="of each timed run")
options = parser.parse_args()

print(HEADER)
with disk_directory() as directory:
    for group in (
        block.null_rows(options.seconds),
        block.disk_rows(options.seconds, directory),
        files.tmpfs_rows(directory),
        s3.small_get_rows(options.seconds, directory),
        s3.large_get_rows(options.seconds, directory),
        s3.minio_rows(options.seconds, directory),
        commands.start_rows(directory),
        commands.fio_rows(directory),
        commands.report_rows(directory),
    ):
        for row in group:
            if all(word in row.work for word in options.words):
                print("\n".join(measure(row, options.rounds)), flush=True)
