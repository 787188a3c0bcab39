"""Each page's python, sh and console blocks run in order, in its own directory and bucket."""

import json
import os
import re
import subprocess
import sys

import manual
import pytest
from manual import PAGES, blocks_of, name_of

RUN = ("python", "sh")
COMMAND = r"(?:(?:storbench|pytest|pip|dask|apt-get) [a-z\"-]|scripts/|\.venv/)"
SHOWN = ("text", "json", "yaml", "toml", "ini", "c")

# What makes an example for a SAN fit any disk. Limits keep their metric and unit.
SUBSTITUTIONS = {
    r"/mnt/esan": "{volume}",
    r"http://localhost:9000": "{endpoint}",
    r"\bml-datasets\b": "{bucket}",
    r"\b(100G|1G|64M)\b": "16M",
    r"(duration[= ]\"?)[\d.]+s": r"\g<1>0.1s",
    r"--object-size 1M": "--object-size 64k --objects 20",
    r"(objects[= ])\d{3,}": r"\g<1>20",
    r"--iops 5000 --throughput 200MB/s": "--iops 1 --throughput 1B/s",
    r"--suite volume --suite etcd": "--suite postgres",  # etcd's limit depends on the disk
    r"--load 100\b": "--load 1 --latency 60s",  # and so does postgres's
    r"--runtime=\d+": "--runtime=200ms",
    r"(['\"][\w.]+ >=? )[\d.]+": r"\g<1>0.001",
    r"(['\"][\w.]+ <=? )[\d.]+(?=ms)": r"\g<1>60000",
    r"\brate=200\b": 'rate=50, accept="rate-missed"',
    r"else 1000\b": "else 20",  # mebibytes to upload
    r"passes=1,\n": "ops=50,\n",  # etcd's 10,000 syncs
    r"--storbench-only": r"\g<0> -k 'iops or queue' --storbench-repeat=2 --storbench-tolerance=99%",
}
# What no example may touch once it is shortened: devices, mounts, other hosts and the system.
OUTSIDE = re.compile(
    r"/dev/(?!null|urandom)|/mnt/|\b(?:https?|tcp)://(?!127\.0\.0\.1\b)"
    r"|\b(?:sudo|ssh|apt-get|dnf|pip|git clone)\b|\b(?:scripts|benchmarks|\.venv)/"
)


def examples(page):
    return [b for b in blocks_of(name_of(page), page.read_text()) if b.language in RUN]


def shortened(block, **places):
    code = block.code
    for pattern, replacement in SUBSTITUTIONS.items():
        code = re.sub(pattern, replacement.format(**places), code)
    outside = OUTSIDE.search(code)
    assert not outside, f"{block} has {outside[0]}; put <!-- not run: REASON --> above it"
    return block._replace(code=code)


@pytest.fixture
def follow(disk_dir, minio, bucket):
    """follow(blocks) runs them where a reader has a volume, a bucket, an alias and a dataset."""
    volume, home = disk_dir / "volume", disk_dir / "home"
    volume.mkdir()
    (home / "dataset").mkdir(parents=True)
    (home / "dataset" / "images.bin").write_bytes(os.urandom(2**20))
    (home / "pytest.ini").touch()  # or pytest would find the checkout's settings
    subprocess.run(["git", "init", "--quiet", home], check=True)
    alias = minio.endpoint_url.replace("//", f"//{minio.access_key}:{minio.secret_key}@")
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"MC_HOST_local": alias, "MPLBACKEND": "agg", "PYTHONPATH": str(manual.ROOT / "tests")}

    def run(blocks):
        places = {"volume": volume, "endpoint": minio.endpoint_url, "bucket": bucket}
        script = json.dumps([shortened(block, **places) for block in blocks if not block.excuse])
        command = [sys.executable, manual.__file__]
        return subprocess.run(command, input=script, text=True, cwd=home, env=env).returncode

    return run


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(not b.excuse for b in examples(page))], ids=name_of
)
def test_the_examples_run(page, follow):
    assert follow(examples(page)) == 0, "the last block in the captured output failed"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_example_escapes(page):
    """Even one that is not run must parse, and a command can't hide in another kind of block."""
    text = page.read_text()
    for block in blocks_of(name_of(page), text):
        assert block.language in RUN + SHOWN, f"{block}: name one of {RUN + SHOWN}"
        if block.language == "python":
            block.compiled()
        if block.language == "sh":
            subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)
        if block.language == "text":
            assert not re.search(f"(?m)^{COMMAND}", block.code), f"{block}: mark it as sh"
    prose = manual.FENCED.sub("", text)
    assert not re.findall(rf"(?m)^ *```.*|\n\n    {COMMAND}.*", prose)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("```python\nx = 1\n```\n```sh\ntouch f\n```\n```python\nopen('f'), x\n```", 0),
        ("```python\nimport storbench\nstorbench.no_such_name\n```", 1),
        ("```sh\nfalse | cat\ntrue\n```", 1),
        ("```console\n$ true\noutput\n$ false\n```", 1),
        ("<!-- not run: it fails -->\n```sh\nfalse\n```", 0),
    ],
    ids=["in order", "python", "sh", "console", "excused"],
)
def test_a_wrong_example_is_caught(follow, text, status):
    assert follow(blocks_of("page.md", text)) == status


def test_an_example_that_reaches_outside_is_not_run():
    (block,) = blocks_of("page.md", "```sh\nstorbench block /mnt/other\n```")
    with pytest.raises(AssertionError, match="not run: REASON"):
        shortened(block, volume="", endpoint="", bucket="")
