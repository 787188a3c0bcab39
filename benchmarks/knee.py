"""Draws docs/images/knee.png: a depth sweep on this checkout's disk. Run it on an idle machine.

.venv/bin/python benchmarks/knee.py
"""

import argparse
import contextlib
import io
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

import storbench as sb

ROOT = Path(__file__).resolve().parents[1]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", default="4G")
parser.add_argument("--seconds", type=float, default=3, help="of each run")
parser.add_argument("--output", type=Path, default=ROOT / "docs/images/knee.png")
options = parser.parse_args()
output = options.output.resolve()

# The plot names the path, so keep the checkout's own place out of it.
with contextlib.chdir(ROOT):
    Path("build").mkdir(exist_ok=True)
    disk = sb.Block("build", size=options.size, duration=options.seconds)
    sweep = sb.sweep(disk, queue_depth=[2**n for n in range(9)], progress=True)
print(sweep)
sweep.require()

figure = Figure(figsize=(7.6, 4.0), layout="constrained")
sweep.plot(ax=figure.add_subplot())
figure.savefig(picture := io.BytesIO(), dpi=160)
Image.open(picture).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
    output, optimize=True
)
