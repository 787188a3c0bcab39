"""The capacity that `qualify` reports, beside what real etcd and PostgreSQL do on that volume."""

import subprocess

import pytest

import storbench as sb
from beds import MiB, io_cap, loop_device
from beds.databases import etcd, postgres
from beds.host import VENV_BIN

pytestmark = [pytest.mark.full, pytest.mark.alone]

LIGHT_SECONDS, HEAVY_SECONDS = 8, 3  # a load of 150% falls far behind at once
KEEPS_UP = 0.9  # of the rate asked for; pgbench's random arrivals alone vary by 3%
# A crowded machine's scheduler can miss 10 ms. A throttle's waits are of up to 100 ms.
FLAGS = ["--load=1", "--latency=40ms", "--duration=3", "--size=64M", "--quiet"]


@pytest.fixture
def volume(bed):
    """Large enough that ext4 has blocks of 4 KiB."""
    device = bed(loop_device(800 * MiB, fill=False))
    return bed(device.mounted()), bed(io_cap(device))


def compare(suite, directory, cap, limits, commit, tmp_path):
    cap.set(**limits)
    saved = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
    command = [VENV_BIN / "storbench", "qualify", directory, f"--suite={suite}", f"--save={saved}"]
    subprocess.run(cap.command(*command, *FLAGS), check=True, capture_output=True)
    carries = sb.load(saved).capacity[suite]["carries"]
    light, heavy = commit(LIGHT_SECONDS, 0.7 * carries), commit(HEAVY_SECONDS, 1.5 * carries)
    cap.set(**dict.fromkeys(limits))
    print(f"\n{suite} {limits}: carries {carries:g}; at 70% {light}; at 150% {heavy}")
    assert light.rate >= KEEPS_UP * 0.7 * carries
    assert heavy.rate < KEEPS_UP * 1.5 * carries


def test_etcd_keeps_up_below_the_capacity_and_not_above(bed, volume, tmp_path):
    server = bed(etcd(*volume))
    for write_iops in (400, 600, 900):
        compare("etcd", *volume, {"write_iops": write_iops}, server.put, tmp_path)


def test_postgres_keeps_up_below_the_capacity_and_not_above(bed, volume, tmp_path):
    server = bed(postgres(*volume))
    caps = {"write_iops": 600}, {"read_iops": 400, "write_iops": 3000}, {"write_bytes": 6 * MiB}
    for limits in caps:
        compare("postgres", *volume, limits, server.pgbench, tmp_path)
