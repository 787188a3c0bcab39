"""`storbench diskspd` on real files and devices."""

import json
import os
import re
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import storbench as sb
from beds import MiB, io_cap, loop_device
from beds.host import VENV_BIN
from storbench.dialects.diskspd.command import parse
from storbench.dialects.diskspd.report import (
    iops_deviation,
    sample_seconds,
    sampled_iops,
    text_report,
    xml_report,
)
from storbench.results.measurement import Metrics
from storbench.results.series import Series
from storbench.results.timeline import Timeline


@pytest.fixture
def diskspd(cli, disk_dir):
    return lambda line: cli("diskspd", *line.split(), cwd=disk_dir)


def totals(report):
    """The cells of the three `total:` lines, cut as scripts do."""
    lines = (line.removeprefix("total:") for line in report.splitlines() if line[:6] == "total:")
    return [[cell.strip() for cell in line.split("|")] for line in lines]


def shortened(command, **options):
    quick = {"duration": 0.05, "warmup": 0, "cooldown": 0}
    return sb.from_diskspd(command).replace(**{**quick, **options})


def test_the_text_report_has_the_saved_figures(cli, disk_dir):
    line = "-c4M -b8K -r -o4 -t2 -w30 -g300i -d1 -W0 -h -L a.dat b.dat --save r.json"
    done = cli("diskspd.exe", *line.split(), cwd=disk_dir)
    assert done.returncode == 0, done.stderr
    result = sb.load(disk_dir / "r.json")
    parts = (result, result["read"], result["write"])
    for cells, figures in zip(totals(done.stdout), parts, strict=True):
        rates = [figures.throughput / MiB, figures.iops]
        times = [figures.latency.mean * 1000, figures.latency.stddev * 1000]
        assert cells[:2] == [str(figures.ops * 8192), str(figures.ops)]
        assert list(map(float, cells[2:4])) == pytest.approx(rates, abs=0.006)
        assert list(map(float, cells[4:])) == pytest.approx(times, abs=0.0006)
    assert 0 < result.ops <= 4 * 301
    assert "thread count:\t\t4\n" in done.stdout
    assert re.search(r"^   2-3 \|.*\| b\.dat \(4096KiB\)$", done.stdout, re.MULTILINE)
    chart = done.stdout.split("Total latency distribution:\n")[1].splitlines()[2:]
    rows = {label: cells for label, *cells in (re.split(r" +\| +", row.strip()) for row in chart)}
    assert " ".join(rows).startswith("min 25th 50th 75th 90th 95th 99th 3-nines")
    assert len(rows) == 15
    for label, name in {"min": "min", "99th": "p99", "3-nines": "p99_9", "max": "max"}.items():
        expected = [getattr(part.latency, name) * 1000 for part in (*parts[1:], result)]
        assert rows[label] == [f"{ms:.3f}" for ms in expected]


def test_columns_follow_the_switches_and_a_missing_operation_is_zero(disk_dir):
    base = ["-c1M", "-Sh", str(disk_dir / "a<&>\x1b.dat")]
    result = sb.run(shortened(base), repeat=2)
    plain, full = (text_report(parse([*extra, *base]), result) for extra in ([], ["-L", "-D"]))
    assert totals(plain)[2] == ["0", "0", "0.00", "0.00"]
    assert totals(full)[2] == ["0", "0", "0.00", "0.00", "0.000", "0.00", "N/A"]
    assert "%-ile" not in plain
    assert "|  AvgLat  | IopsStdDev | LatStdDev |  file\n" in full
    assert re.search(r"^    max \| +[\d.]+ \|        N/A \| +[\d.]+$", full, re.MULTILINE)
    assert "\x1b" not in full
    assert "a<&>" in ElementTree.fromstring(xml_report(parse(base), result)).findtext(".//Path")


def test_each_thread_has_a_row_and_bursts_bound_its_ios(disk_dir):
    words = ["-c1M", "-b4K", "-t3", "-w50", "-i4", "-j50", str(disk_dir / "f")]
    result = sb.run(shortened(words, duration=0.2))
    report = text_report(parse(words), result)
    rows = re.findall(r"^ +(\d+) \| +(\d+) \| +(\d+) \|", report, re.MULTILINE)
    numbers, moved, ops = np.array(rows, dtype=int).T
    assert (list(numbers), moved.sum(), ops.sum()) == ([0, 1, 2], result.bytes, result.ops)
    assert ops.max() <= 4 * 5
    assert report.splitlines()[1].startswith("Command Line: ")


def test_the_iops_deviation_is_over_whole_samples():
    ops = np.array([10, 30, 50, 70, 100, 100, 999])
    blank = Series.gather([], len(ops))
    figures = Metrics(Timeline(np.arange(8) * 0.25, {"read": replace(blank, ops=ops)}))
    assert list(sampled_iops(figures, 0.5)) == [80, 240, 400]
    assert iops_deviation(figures, 0.5) == pytest.approx(np.std([80, 240, 400]))
    assert iops_deviation(figures, 2) == 0
    assert [sample_seconds(figures, ms) for ms in (1, 600, 1000)] == [0.25, 0.5, 1]


def test_the_xml_report_adds_up(diskspd, disk_dir):
    done = diskspd("-c1M -b4K -r -w50 -t2 -g200i -d1 -W0 -Suw -L -D -Rxml a b --save r.json")
    span, result = (
        ElementTree.fromstring(done.stdout).find("TimeSpan"),
        sb.load(disk_dir / "r.json"),
    )
    for tag, expected in {"ReadCount": result["read"].ops, "BytesCount": result.bytes}.items():
        assert sum(int(cell.text) for cell in span.iterfind(f"Thread/Target/{tag}")) == expected
    p99 = span.findtext("Latency/Bucket[Percentile='99']/WriteMilliseconds")
    assert p99 == f"{result['write'].latency.p99 * 1000:.3f}"
    assert span.findtext("ThreadCount") == "4"
    first_second = result.timeline.ops[:8].sum()
    assert int(span.find("Iops/Bucket").get("Total")) == pytest.approx(first_second, rel=0.1)


def test_a_gate_decides_the_status_and_save_can_take_the_output(diskspd):
    done = diskspd("-c1M -d1 -W0 -Sh -g100i f --require iops>=5000 --save -")
    assert done.returncode == 1
    assert json.loads(done.stdout)["status"] == "complete"


def test_d0_only_creates_the_file(diskspd, disk_dir):
    assert diskspd("-d0 -c2M -w100 -Z a").returncode == 0
    assert sb.run(sb.from_diskspd(["-d0", "-c2M", disk_dir / "b"])).ops == 0
    for name in "ab":
        data = (disk_dir / name).read_bytes()
        assert len(zlib.compress(data, 1)) > len(data) == 2 * MiB


def test_writes_are_incompressible_unless_z_asks_for_zeros(disk_dir):
    seen = set()
    for switch in ("-L", "-Zr", "-Z1M", "-Z"):
        sb.run(shortened(["-c256K", "-w100", switch, disk_dir / "f"], duration=None, passes=1))
        seen.add(data := (disk_dir / "f").read_bytes())
        assert data == bytes(len(data)) if switch == "-Z" else len(zlib.compress(data)) > len(data)
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("-c2M precious", "--destroy-data"),
        ("-c2M -d0 precious", "--destroy-data"),
        ("-c1M -w1 new precious", "--destroy-data"),
        ("-d1 new", "-c"),
        ("-c1M -p new", "-p"),
        ("-c1M -b1000 -Sh new", "multiple of"),
        ("-c1M -d0 new --save r.json", "-d0"),
        ("-c1M --accept all new", "finding"),
        (r"-c100G -b4K -r -o64 -t8 -w0 -d120 -Sh -L E:\esan_test.dat", "drive letter"),
    ],
)
def test_a_refusal_is_one_line_and_touches_nothing(diskspd, disk_dir, line, named):
    (disk_dir / "precious").write_bytes(data := os.urandom(MiB))
    done = diskspd(line)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert named in done.stderr
    assert {path.name: path.read_bytes() for path in disk_dir.iterdir()} == {"precious": data}


def test_c_only_reads_someones_file_that_is_large_enough(disk_dir):
    (path := disk_dir / "precious").write_bytes(data := os.urandom(MiB))
    assert sb.run(shortened(["-c512K", "-Sh", path])).ops > 0
    assert path.read_bytes() == data


def test_a_device_is_written_only_with_consent(diskspd, loop):
    before = Path(loop).read_bytes()
    line = f"-w100 -d1 -W0 -Sh -g50i -B1M -f2M {loop}"
    assert diskspd(line).returncode == 2
    assert diskspd(f"{line} --destroy-data").returncode == 0
    after = Path(loop).read_bytes()
    assert (after[:MiB], after[2 * MiB :]) == (before[:MiB], before[2 * MiB :])
    assert after != before


def test_help_and_the_profile_run_nothing(diskspd, disk_dir):
    assert "-Sh" in diskspd("-?").stdout
    assert "4 KiB" in diskspd("-c1M -b4K -Rptext f").stdout
    assert "<BlockSize>4096<" in diskspd("-c1M -b4K -Rpxml f").stdout
    assert not list(disk_dir.iterdir())


@pytest.mark.parametrize(
    ("switches", "blocks"),
    [
        ("-s", [0, 0, 1, 1, 2, 2]),
        ("-si", [0, 1, 2, 3, 4, 5]),
        ("-si2b -B1b", [1, 1, 3, 3, 5, 7]),
        ("-T7b", [0, 0, 1, 1, 2, 7]),
        ("-f2b", [0, 0, 0, 0, 1, 1]),
    ],
)
def test_the_blocks_that_two_sequential_threads_read(trace, disk_dir, switches, blocks):
    command = ["-c8b", "-b4K", "-t2", *switches.split(), disk_dir / "f"]
    offsets = trace(shortened(command, duration=None, ops=6)).offsets
    assert sorted(offset / 4096 for offset in offsets) == blocks


@pytest.mark.parametrize(
    "switches",
    [
        "-b8K -d30 -o4 -t8 -h -r -w25 -L -Z1G",  # in the manner of SQL Server guides
        "-b64K -d60 -o8 -t1 -s -Suw -w100 -L -D",
        "-b512K -w100 -Sh -d600",  # Veeam
        "-b512K -w50 -r4K -Sh -d600",
        "-b1024K -o8 -t1 -W0 -S -w0 -Z1024K -ag -d5 -A4242 -L",  # CrystalDiskMark
        "-b4K -o32 -t16 -W0 -S -w30 -r -Z -d5 -L",
        "-b4K -F4 -r -o128 -W7200 -d30 -Sh -w100",  # Azure
        "-b4K -t4 -o32 -rs80 -r4K -rdpct95/5:4/10 -w20 -g750i -z -Suw -Z10M -L -Rxml",  # VM Fleet
        "-d15 -F1 -w0 -r -b4k -o10",
    ],
)
def test_commands_like_published_ones_run(disk_dir, switches):
    result = sb.run(shortened(["-c8M", *switches.split(), disk_dir / "f"], duration=None, ops=64))
    assert (result.ops, result.errors) == (64, 0)


def test_the_shared_recipes_run(cli, shared, disk_dir):
    lines = (shared / "data" / "recipes.jsonl").read_text().splitlines()
    recipes = [argv for line in lines if (argv := json.loads(line)["argv"])[0] == "diskspd"]
    assert recipes

    def check(number, argv):
        (directory := disk_dir / str(number)).mkdir()
        done = cli(*argv, cwd=directory)
        assert done.returncode == 0, (argv, done.stderr)
        assert (directory / "f.dat").stat().st_size == parse(argv).size("create")
        assert "-d0" in argv or int(totals(done.stdout)[0][1]) > 0

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(len(recipes)), recipes))


@pytest.mark.alone
@pytest.mark.full
@pytest.mark.parametrize(
    ("switches", "column", "cap"),
    [("-b4K -r -o64 -t8", 3, 80_000), ("-b1M -si -o32 -t4", 2, 1500e6 / MiB)],
    ids=["iops", "throughput"],
)
def test_the_elastic_san_commands_read_at_the_cap(bed, switches, column, cap):
    device = bed(loop_device(1024 * MiB, fill=False))
    directory = bed(device.mounted())
    capped = bed(io_cap(device, read_iops=80_000, read_bytes=1500e6))
    line = f"diskspd.exe -c768M {switches} -w0 -d10 -Sh -L {directory}/esan_test.dat"
    argv = capped.command(VENV_BIN / "storbench", *line.split())
    report = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    print(report)
    assert float(totals(report)[0][column]) == pytest.approx(cap, rel=0.02)


@pytest.mark.parametrize("bound", ["-f1T", "-c1T"])
def test_the_region_ends_with_the_device(loop, bound):
    (job,) = sb.from_diskspd(f"{bound} -B1M {loop}").jobs.values()
    assert job.size == loop.size - 2**20
    assert sb.run(job.replace(ops=1, warmup=0)).ops == 1
