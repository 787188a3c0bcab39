"""Prints the figures behind docs/performance.md. Run it with nothing else running."""

import argparse
import re

from beds import disk_directory
from speed import block, commands, files, s3
from speed.harness import HEADER, measure

GROUPS = {
    "null": lambda seconds, directory: block.null_rows(seconds),
    "disk": block.disk_rows,
    "tmpfs": lambda seconds, directory: files.tmpfs_rows(directory),
    "small-gets": s3.small_get_rows,
    "large-gets": s3.large_get_rows,
    "minio": s3.minio_rows,
    "start": lambda seconds, directory: commands.start_rows(directory),
    "fio": lambda seconds, directory: commands.fio_rows(directory),
    "results": lambda seconds, directory: commands.result_rows(directory),
}

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument(
    "words", nargs="*", help="regular expressions; measure only the rows whose work has all of them"
)
parser.add_argument(
    "--group",
    action="append",
    choices=GROUPS,
    help="set up the files and servers of only this group; may be repeated",
)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--seconds", type=int, default=3, help="of each timed run")
options = parser.parse_args()

print(HEADER)
with disk_directory() as directory:
    for group in options.group or GROUPS:
        for row in GROUPS[group](options.seconds, directory):
            if all(re.search(word, row.work) for word in options.words):
                print("\n".join(measure(row, options.rounds)), flush=True)
