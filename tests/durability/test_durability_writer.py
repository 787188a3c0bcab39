"""The writer: when it is ready, what it claims, how it ends, and what it refuses."""

import fcntl
import json
import os
import re
import signal
import subprocess
import time

import pytest
from cuttools import COMMAND, checked, writing

import storbench as sb
from beds import MiB, loop_device
from beds.fuse import fuse_mount
from beds.host import wait_until


@pytest.fixture
def volume(bed):
    return bed(bed(loop_device(32 * MiB, fill=False)).mounted())


def last_line(witness):
    return json.loads(witness.splitlines()[-1])


@pytest.mark.full
def test_it_claims_only_what_was_synced_and_syncs_the_directories_first(volume, peer, tmp_path):
    (directory := volume / "new/data").mkdir(parents=True)
    calls = "trace=pwrite64,fdatasync,fsync,write,execve"
    strace = [peer("strace"), "-f", "-y", "-s200", "-z", "-e", calls, "-o", tmp_path / "calls"]
    with writing(directory, "--size", "64k", prefix=strace) as writer:
        writer.wait_for_writes(10)
        os.kill(int((tmp_path / "calls").read_text().split()[0]), signal.SIGKILL)
        writer.witness()
    synced, unsynced, directories, claims = {}, set(), set(), 0
    for line in (tmp_path / "calls").read_text().splitlines():
        thread, call = line.split(maxsplit=1)
        if call.startswith("pwrite64") and ", 4096, " in call:
            assert thread not in unsynced
            unsynced.add(thread)
        elif call.startswith("fdatasync"):
            unsynced.remove(thread)
            synced[thread] = synced.get(thread, 0) + 1
        elif found := re.match(r"fsync\(\d+<(.*)>", call):
            directories.add(found[1])
        elif found := re.search(r'synced\\":(\[.*?\])', call):
            claims += 1
            assert {str(directory), str(directory.parent), str(volume)} <= directories
            pairs = zip(sorted(json.loads(found[1])), sorted(synced.values()), strict=True)
            assert all(claimed <= done for claimed, done in pairs)
    assert claims


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.full)]
)
def test_a_clean_stop_is_invalid_even_if_the_witness_never_hears_of_it(volume, number):
    with writing(volume, "--size", "64k") as writer:
        writer.process.send_signal(number)
        witness = writer.witness()
        assert b"nothing was tested" in writer.process.stderr.read()
    assert (writer.process.returncode, last_line(witness)["end"]) == (130, "stopped")
    for text in (witness, witness[:-20]):
        found = checked(volume, text)
        assert (found.verdict, found.end) == ("invalid", "stopped")
    assert len(list(volume.glob("*.durability"))) == 1


@pytest.mark.full
def test_a_shutdown_that_hangs_up_first_is_a_clean_stop(volume):
    with writing(volume, "--size", "64k") as writer:
        writer.process.send_signal(signal.SIGHUP)
        writer.wait_for_writes(50)
        writer.process.terminate()
        assert checked(volume, writer.witness()).verdict == "invalid"


@pytest.mark.full
@pytest.mark.parametrize("how", ["hang-up", "closed pipe"])
def test_a_lost_connection_is_no_clean_stop(volume, how):
    with writing(volume, "--size", "64k", reads=False) as writer:
        witness = writer.process.stdout.readline() + writer.process.stdout.readline()
        if how == "hang-up":
            writer.process.send_signal(signal.SIGHUP)
        else:
            writer.process.stdout.close()
        assert writer.process.wait(30) == 3
    found = checked(volume, witness)
    assert found.verdict == "pass"
    assert found.unwitnessed > 200  # the load went on for a while
    assert "The witness ends" in str(found)


@pytest.mark.full
def test_a_reader_that_blocks_holds_up_neither_the_load_nor_a_stop(bed):
    device = bed(loop_device(MiB))
    reading, output = os.pipe()
    fcntl.fcntl(output, fcntl.F_SETPIPE_SZ, 4096)
    with (
        open(reading, "rb") as pipe,
        writing(device, "--destroy-data", stdout=output, reads=False) as writer,
    ):
        os.close(output)
        wait_until(lambda: device.counters().write_bytes > 5000 * 4096, "the load", 100)
        writer.process.terminate()
        assert writer.process.wait(30) == 130
        found = checked(device, pipe.read())
    assert found.verdict == "invalid"
    assert found.unwitnessed > 1000


@pytest.mark.full
def test_a_failed_sync_ends_the_claims_and_the_load(bed):
    mount = bed(fuse_mount())
    with writing(mount, "--size", "64k") as writer:
        with mount.faults(fsync="EIO"):
            witness = writer.witness()
        assert b"EIO on a sync" in writer.process.stderr.read()
    assert writer.process.returncode == 3
    found = checked(mount, witness)
    # Each thread's last write is there, but is claimed by neither the witness nor a later write.
    assert found.acknowledged == sum(last_line(witness)["synced"])
    assert (found.verdict, found.end[:13]) == ("pass", "EIO on a sync")


@pytest.mark.full
def test_a_stop_while_the_storage_hangs_is_no_clean_stop(nbd):
    with writing(nbd, "--destroy-data", "--size", "64k") as writer:
        with nbd.paused():
            time.sleep(0.5)
            writer.process.terminate()
            wait_until(lambda: b"hangs" in writer.lines[-1], "the last line")
        assert checked(nbd, writer.witness()).verdict == "pass"
    assert nbd.path.exists()


def test_the_data_is_no_orphan_and_no_job_takes_it_for_its_own(volume, cli):
    with writing(volume, "--size", "64k") as writer:
        with pytest.raises(sb.Refused, match=f"process {writer.process.pid}.* is writing"):
            checked(volume, b"".join(writer.lines))
        witness = writer.kill()
    (data,) = volume.glob("storbench-*")
    assert cli("clean", env={"TMPDIR": str(volume)}).returncode == 0
    sb.run(sb.Block(volume, size="64k", ops=1))
    with pytest.raises(sb.Refused, match="would overwrite it"):
        sb.run(sb.Block(data, pattern="write", ops=1))
    assert checked(volume, witness).verdict == "pass"
    assert not data.exists()


def test_before_it_is_ready_the_data_is_cleaned_up(volume, cli):
    reading, output = os.pipe()
    os.close(reading)
    done = cli(
        "durability",
        volume,
        "--size",
        "64k",
        stdout=output,
        capture_output=False,
        stderr=subprocess.PIPE,
    )
    os.close(output)
    assert (done.returncode, done.stderr) == (
        3,
        "storbench: can't write the witness: Broken pipe\n",
    )
    assert not list(volume.glob("storbench-*"))


def test_a_witness_on_the_volume_under_test_is_refused(volume):
    (volume / "data").mkdir()
    with (volume / "witness").open("w") as witness:
        done = subprocess.run(
            [*COMMAND, volume / "data"], stdout=witness, stderr=subprocess.PIPE, timeout=60
        )
    assert done.returncode == 2
    assert b"same storage" in done.stderr
    assert not list((volume / "data").iterdir())


def test_a_witness_that_tee_puts_on_the_volume_is_refused(volume, tmp_path):
    def tee(file):
        process = subprocess.Popen(["tee", file], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        wait_until(file.exists, "tee")
        return process

    with tee(volume / "witness") as reader:
        command = [*COMMAND, volume, "--size", "64k"]
        done = subprocess.run(command, stdout=reader.stdin, stderr=subprocess.PIPE, timeout=20)
        assert (done.returncode, b"same storage" in done.stderr) == (2, True)
        with (
            tee(tmp_path / "witness") as other,
            writing(volume, "--size", "64k", stdout=other.stdin, reads=False),
        ):
            pass
    assert sb.check_durability(volume, tmp_path / "witness").verdict == "pass"


@pytest.mark.full
def test_a_witness_on_another_partition_of_the_disk_is_refused(bed):
    tested, other = bed(loop_device(partitions=2)).partitions
    with (bed(other.mounted()) / "witness").open("w") as witness:
        command = [*COMMAND, tested, "--destroy-data"]
        done = subprocess.run(command, stdout=witness, stderr=subprocess.PIPE, timeout=60)
    assert (done.returncode, b"same storage" in done.stderr) == (2, True)


@pytest.mark.full
def test_refusals_touch_nothing(bed, cli):
    free, used = bed(loop_device(MiB)), bed(loop_device(32 * MiB, fill=False))
    (precious := (volume := bed(used.mounted())) / "precious").write_bytes(b"x" * MiB)
    for words, cause in [
        ([free], "--destroy-data"),
        ([free, "--destroy-data", "--size", "2M"], "smaller"),
        ([used, "--destroy-data"], "in use"),
        ([precious], "not created by storbench"),
        ([volume / "absent"], "does not exist"),
        ([volume, "--size", "4k"], "--size: 4 KiB is out of range"),
        ([volume, "--size", "1G"], "is free"),
        ([volume, "--save", "-"], "with --check"),
        ([volume, "--check", "-", "--size", "1M"], "leave out --size"),
    ]:
        done = cli("durability", *words)
        assert (done.returncode, done.stdout) == (2, ""), done.stderr
        assert cause in done.stderr
    assert free.counters().writes == 0
    assert precious.read_bytes() == b"x" * MiB
    assert not list(volume.glob("storbench-*"))


@pytest.mark.full
def test_a_device_is_claimed_and_is_written_only_within_the_size(bed):
    device = bed(loop_device(2 * MiB))
    rest = device.path.read_bytes()[MiB:]
    with writing(device, "--destroy-data", "--size", "1M") as writer:
        with pytest.raises(OSError, match="busy"):
            os.open(device, os.O_RDONLY | os.O_EXCL)
        writer.wait_for_writes(70)
        earlier = writer.kill()
    assert device.path.read_bytes()[MiB:] == rest
    assert checked(device, earlier).verdict == "pass"
    with pytest.raises(sb.Refused, match="another device"):
        checked(bed(loop_device(4 * MiB)), earlier)
    with writing(device, "--destroy-data", "--size", "1M") as writer:
        writer.wait_for_writes(1)
        writer.kill()
    with pytest.raises(sb.Refused, match="a later run"):
        checked(device, earlier)


@pytest.mark.parametrize(
    ("job", "says"),
    [
        ("fdatasync = 1", True),
        ('write_through = "dsync"', True),
        ('end_fsync = true\nlimits = ["sync.max < 60s"]', True),
        ("end_fsync = true", False),
    ],
)
def test_a_suite_that_judges_syncs_names_this_command(volume, tmp_path, job, says):
    (suite := tmp_path / "own.toml").write_text(
        f'description = "A log."\n[jobs.log]\npattern = "write"\nqueue_depth = 1\n{job}\n'
    )
    result = sb.qualify(volume, [suite], size="1M", duration=0.05)
    sb.report(result, page := tmp_path / "page.md")
    assert str(result).count("storbench durability") == says
    assert page.read_text().count("storbench durability") == says
