"""The notebooks, shortened, and what a running cell shows: all in a real Jupyter kernel."""

import json
import os
import re
import signal

import nbformat
import pytest
from nbclient import NotebookClient

from beds import ROOT

# What follows each notebook's first cell, and what its output must then hold.
SHORTENED = {
    "1-block-volume": (
        "SIZE, SECONDS, DEPTHS, LIMIT = '128M', 0.2, [1, 4, 16], 'p50 <= 1s'",
        ["Elastic SAN, fio (published)", "81800", "queue_depth", "p50 &lt;= 1s"],
    ),
    "2-minio": (
        "DATASET_MIB, OBJECTS, SECONDS = 20, 4, 0.2\n"
        "OBJECT_SIZES, CONCURRENCY = ['4k', '1M'], [1, 4]",
        ["published by Arm", "108.9", "times the smallest size"],
    ),
    "3-boto3": (
        "OBJECT_SIZES, CONCURRENCY, OBJECTS, SECONDS = ['4k', '1M'], 2, 4, 0.3",
        ["passed: ", "boto3 / native"],
    ),
    "4-regression": ("SIZE, SECONDS, RUNS = '8M', 0.3, 3", ["3 pairs", "not paired", "sync.p50"]),
    "5-training": (
        "SIZE_MIB, SUITE, H100S, SECONDS = 3, 'training-cosmoflow', 1, 0.2",
        ["a terabyte", "not an MLPerf result"],
    ),
}
# A path of the machine that made the outputs, or a credential.
PRIVATE = r"(?i)/(?:home|root|tmp|work|var|usr|mnt/(?!esan))\b|secret|access.?key|signature="


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


def execute(notebook, directory, client=NotebookClient, **options):
    """Returns the outputs of all cells."""
    client(notebook, resources={"metadata": {"path": directory}}, **options).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.fixture(autouse=True)
def _own_jupyter(monkeypatch, tmp_path):
    """The kernel is this environment's, whichever the user has installed."""
    for name in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))


def test_every_notebook_is_run_here_and_starts_with_its_settings():
    assert {path.stem for path in (ROOT / "notebooks").glob("*.ipynb")} == SHORTENED.keys()
    for notebook in map(read, SHORTENED):
        assert notebook.cells[0].cell_type == "code"


@pytest.mark.parametrize("name", SHORTENED)
def test_it_is_stored_with_the_outputs_of_one_clean_run(name):
    """scripts/record-outputs makes them."""
    code = [cell for cell in read(name).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    plots = [output.data.pop("image/png", None) for output in outputs if "data" in output]
    assert any(plots)
    assert (ROOT / "notebooks" / f"{name}.ipynb").stat().st_size < 200_000
    text = json.dumps(outputs)
    assert re.findall(PRIVATE, text) == []
    assert set(re.findall(r"https?://([\w.-]+)", text)) <= {"127.0.0.1"}


@pytest.mark.parametrize("name", SHORTENED)
@pytest.mark.alone  # a neighbour's writes can hold up the disk for all of a shortened run
def test_it_runs(name, disk_dir):
    notebook, (settings, expected) = read(name), SHORTENED[name]
    assert all(word in notebook.cells[0].source for word in re.findall(r"[A-Z_]{3,}", settings))
    notebook.cells.insert(1, nbformat.v4.new_code_cell(settings))
    outputs = execute(notebook, disk_dir)
    shown = [output.get("data", {"text/html": output.get("text")}) for output in outputs]
    text = "".join(data.get("text/html", "") for data in shown)
    assert [words for words in expected if words not in text] == []
    assert any("image/png" in data for data in shown)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
    assert {path.name for path in disk_dir.iterdir()} <= {"block-volume.html", "log-baseline.json"}


def cells(*sources):
    return nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))


def test_a_cell_shows_live_rate_and_latency_and_keeps_an_interrupted_sweep(disk_dir):
    frames = []

    class Watching(NotebookClient):
        patient = True

        def process_message(self, message, cell, index):
            html = message["content"].get("data", {}).get("text/html", "")
            frames.append(html)
            if self.patient and "2/2" in html and re.search(r"ops/s .* p99 ", html):
                self.patient = False
                os.kill(self.km.provisioner.pid, signal.SIGINT)
            return super().process_message(message, cell, index)

    notebook = cells(
        "import sys, storbench as sb\n"
        "disk = sb.Block('<i>.bin', size='1M', max_rate=100)\n"
        "sb.sweep(disk, duration=[0.1, 60])",
        "print(len(sys.last_value.result), 'ipywidgets' in sys.modules)",
    )
    *progress, error, printed = execute(notebook, disk_dir, Watching, allow_errors=True)
    assert any("&lt;i&gt;.bin" in frame for frame in frames)
    assert [output.data["text/html"] for output in progress] == [""]
    assert (error.ename, printed.text) == ("Interrupted", "2 False\n")
