"""record_outputs.py [WORD...]: the work of scripts/record-outputs, inside its namespaces."""

import base64
import copy
import io
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

from beds import ROOT, disk_directory, io_cap, loop_device
from beds.host import run

VOLUME = Path("/mnt/esan")
VOLUME_SIZE = 2 * 2**30
# The README states these caps beside its sample.
CAPS = {"read_iops": 5000, "write_iops": 1500, "read_bytes": 200e6, "write_bytes": 200e6}
PICTURE = ROOT / "docs/images/qualification.png"
SAMPLE = re.compile(r"(?ms)^```console\n\$ (?P<command>.*?)\n(?P<output>.*?)^```$")


@contextmanager
def at_volume(directory: Path) -> Iterator[None]:
    run("mount", "--bind", directory, VOLUME)
    try:
        yield
    finally:
        run("umount", "--lazy", VOLUME)


def record_readme(path: Path) -> None:
    command = SAMPLE.search(path.read_text())["command"]
    with (
        loop_device(VOLUME_SIZE) as device,
        device.mounted() as directory,
        at_volume(directory),
        io_cap(device, **CAPS) as cap,
        tempfile.TemporaryDirectory() as outputs,
    ):
        done = subprocess.run(
            cap.command("sh", "-c", command),
            env=os.environ | {"COLUMNS": "80"},
            cwd=outputs,
            capture_output=True,
            text=True,
        )
        if done.returncode not in (0, 1):
            sys.exit(f"{done.stdout}{done.stderr}That is no verdict. Try again on a quiet machine.")
        (page,) = Path(outputs).glob("*.html")
        photograph(page)
    text = path.read_text()
    start, end = SAMPLE.search(text).span("output")
    diagnosis = done.stdout.partition("\nmetric ")[0]
    path.write_text(f"{text[:start]}{diagnosis}\n...\n{text[end:]}")


def photograph(page: Path) -> None:
    """Its first screen."""
    flags = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1000,632"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    run("chromium", *flags, f"--user-data-dir={page.parent}", f"--screenshot={PICTURE}", page)
    smaller = with_palette(base64.b64encode(PICTURE.read_bytes()).decode())
    PICTURE.write_bytes(base64.b64decode(smaller))


def record_notebook(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    metadata = copy.deepcopy(notebook.metadata)
    with disk_directory() as directory, at_volume(directory):
        NotebookClient(notebook, record_timing=False).execute(cwd=VOLUME)
    notebook.metadata = metadata  # the kernel adds its own versions
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_progress(output)]
            for output in cell.outputs:
                if "image/png" in output.get("data", {}):
                    output.data["image/png"] = with_palette(output.data["image/png"])
    nbformat.write(notebook, path)


def is_progress(output: nbformat.NotebookNode) -> bool:
    """A progress display is emptied when its run ends."""
    return output.get("data", {}).get("text/html") == ""


def with_palette(png: str) -> str:
    """The same plot in 256 colours, which takes far fewer bytes."""
    image = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    smaller = io.BytesIO()
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(smaller, "png", optimize=True)
    return base64.b64encode(smaller.getvalue()).decode()


def main(words: list[str]) -> None:
    if os.path.samefile("/proc/self/ns/mnt", f"/proc/{os.getppid()}/ns/mnt"):
        sys.exit("Run scripts/record-outputs, which keeps its mounts from the rest of the machine.")
    socket.sethostname("client")
    run("mount", "-t", "tmpfs", "none", VOLUME.parent)
    VOLUME.mkdir()
    with tempfile.TemporaryDirectory() as settings:
        for name in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR"):
            os.environ[name] = settings  # so that the kernel is this environment's
        for path in (ROOT / "README.md", *sorted(ROOT.glob("notebooks/*.ipynb"))):
            if not words or any(word in path.name for word in words):
                print(f"recording {path.name}", flush=True)
                record = record_notebook if path.suffix == ".ipynb" else record_readme
                record(path)


main(sys.argv[1:])
