"""The check, on the data of one real run that is then damaged, and on witnesses as saved."""

import io
import json
import os
import signal
import tracemalloc
from typing import NamedTuple

import pytest
from cuttools import checked, writing

import storbench as sb
from beds import ROOT, MiB, disk_directory, loop_device, loop_over, memory_file_system
from beds.host import run, wait_until
from storbench.durability import witness as witnesses
from storbench.linux.storage import lasting_identity

BLOCK = 4096


class Recorded(NamedTuple):
    directory: object
    file: object
    earlier: bytes  # the data, over a pass before the end
    data: bytes
    witness: bytes

    def with_header(self, **changes):
        header, rest = self.witness.split(b"\n", 1)
        return json.dumps(json.loads(header) | changes).encode() + b"\n" + rest


@pytest.fixture(scope="module")
def recording():
    with disk_directory() as directory, writing(directory, "--size", "256k") as writer:
        (file,) = directory.iterdir()
        writer.wait_for_writes(16)
        writer.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: file.read_bytes() == file.read_bytes(), "the last writes")
        earlier = file.read_bytes()
        writer.process.send_signal(signal.SIGCONT)
        writer.wait_for_writes(max(json.loads(writer.lines[-1])["synced"]) + 100)
        witness = writer.kill()
        yield Recorded(directory, file, earlier, file.read_bytes(), witness)


@pytest.fixture
def recorded(recording):
    recording.file.unlink(missing_ok=True)
    recording.file.write_bytes(recording.data)
    return recording


def block(data, number):
    return data[number * BLOCK : (number + 1) * BLOCK]


DAMAGE = {
    "lost": lambda recorded, number: bytes(BLOCK),
    "stale": lambda recorded, number: block(recorded.earlier, number),
    "torn": lambda recorded, number: (
        block(recorded.data, number)[:512] + block(recorded.earlier, number)[512:]
    ),
    "misplaced": lambda recorded, number: block(recorded.data, number + 20),
}


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("lines", [2, None], ids=["the witness lags", "whole"])
def test_each_kind_of_damage_is_counted_and_the_data_stays(recorded, kind, lines):
    with recorded.file.open("r+b") as file:
        for number in (2, 3, 4):
            os.pwrite(file.fileno(), DAMAGE[kind](recorded, number), number * BLOCK)
    found = checked(recorded.directory, b"".join(recorded.witness.splitlines(True)[:lines]))
    assert found.verdict == "fail"
    # One of the three may have been under way, and where the witness lags, some may be the newest.
    assert found.damage[kind] == sum(found.damage.values()) > 0
    assert found.damage[kind] >= 2 or lines
    assert recorded.file.exists()
    with pytest.raises(AssertionError, match="did not keep"):
        found.require()


@pytest.mark.parametrize(
    ("left", "verdicts"),
    [("lost", {"fail"}), ("misplaced", {"fail"}), ("torn", {"fail", "pass"})],
)
def test_a_write_under_way_excuses_a_torn_block_but_no_other(recorded, left, verdicts):
    """One of a thread's 15 blocks was being written over."""
    found = set()
    for number in range(1, 16):
        data = bytearray(recorded.data)
        data[number * BLOCK : (number + 1) * BLOCK] = DAMAGE[left](recorded, number)
        recorded.file.write_bytes(data)
        found.add(checked(recorded.directory, recorded.witness).verdict)
    assert found == verdicts


def test_it_says_how_far_back_the_losses_go(recorded):
    lines = [json.loads(line) for line in recorded.witness.splitlines()[1:]]
    recorded.file.write_bytes(recorded.earlier)
    stale = checked(recorded.directory, recorded.witness)
    recorded.file.write_bytes(b"")
    emptied = checked(recorded.directory, recorded.witness)
    assert (stale.stale, emptied.lost, emptied.missing) == (60, 60, False)
    assert 0 < stale.seconds_back <= emptied.seconds_back <= lines[-1]["seconds"]
    assert "before the cut" in str(stale)


SAVED = {
    "cut in mid-line": lambda text: text[:-7],
    "ssh -t": lambda text: text.replace(b"\n", b"\r\n") + b"Connection to db1 closed.\r\n",
    "a byte-order mark": lambda text: text.decode().encode("utf-8-sig"),
    "PowerShell": lambda text: text.decode().replace("\n", "\r\n").encode("utf-16")[:-3],
    "a banner": lambda text: b'Caf\xe9 {staff only}\n{"motd": 1}\n\n' + text,
    "standard error": lambda text: text.replace(b"\n{", b"\nstorbench: ready\n\x1b[2K{"),
    "zeros from a crash": lambda text: text[:-30] + bytes(8192),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_witness_is_read_as_it_was_saved(recorded, form, tmp_path):
    (saved := tmp_path / "witness").write_bytes(SAVED[form](recorded.witness))
    found = sb.check_durability(recorded.directory, saved)
    assert found.verdict == "pass"
    assert found.acknowledged - found.unwitnessed >= sum(
        json.loads(recorded.witness.splitlines()[-2])["synced"]
    )
    assert not recorded.file.exists()


@pytest.mark.parametrize("damage", [b'{"run":17,"seconds":0.1,"synced":[1,}', b"\0\0\0", b"junk"])
def test_damage_within_a_witness_is_named_and_later_lines_make_up_for_it(recorded, damage):
    lines = recorded.witness.splitlines()
    whole = checked(recorded.directory, b"A banner\n" + b"\n\n".join(lines) + b'\n{"ru')
    recorded.file.write_bytes(recorded.data)
    lines[2:4] = damage, damage
    found = checked(recorded.directory, b"\n".join(lines))
    assert (found.verdict, found.acknowledged) == ("pass", whole.acknowledged)
    assert "Skipped 2 lines of the witness, from line 3," in str(found)
    assert "Skipped" not in str(whole)


def test_a_pass_says_what_the_witness_could_not_see(recorded):
    last = json.loads(recorded.witness.splitlines()[-1]) | {"end": "EIO on a sync"}
    assert "cut several times" in " ".join(
        str(checked(recorded.directory, recorded.witness)).split()
    )
    recorded.file.write_bytes(recorded.data)
    found = checked(recorded.directory, recorded.witness + json.dumps(last).encode())
    assert (found.verdict, "several" in str(found)) == ("pass", False)


WRONG = {
    "it is empty": lambda r: b"",
    "is no witness": lambda r: bytes(2 * MiB),
    "first line": lambda r: r.witness.split(b"\n", 1)[1],
    "more than one run": lambda r: r.witness + r.with_header(run=5),
    "the same one twice": lambda r: r.witness * 2,
    "upgrade storbench": lambda r: r.with_header(format=2),
    "counts go down": lambda r: r.witness + r.witness.splitlines(True)[1],
    "line 2 is damaged": lambda r: r.witness.replace(b'"synced":[', b'"synced":[-1,'),
    "run is .*, not a whole number": lambda r: r.with_header(run="../precious"),
    "size is wrong": lambda r: r.with_header(size=2**50),
    "another file system": lambda r: r.with_header(volume=["xfs", "00", "/"]),
    "is no device": lambda r: r.with_header(target="device", volume=["device", "", "1 bytes"]),
}


@pytest.mark.parametrize("cause", WRONG)
def test_a_wrong_witness_is_refused(recorded, cause):
    with pytest.raises(sb.Refused, match=cause):
        checked(recorded.directory, WRONG[cause](recorded))
    assert recorded.file.read_bytes() == recorded.data


def test_a_witness_that_claims_nothing_is_invalid(recorded):
    found = checked(recorded.directory, recorded.witness.splitlines()[0])
    assert (found.verdict, recorded.file.exists()) == ("invalid", True)


def test_no_witness_removes_what_is_not_the_runs_own(recorded, disk_dir):
    (precious := disk_dir / "precious").write_bytes(recorded.data)
    assert checked(precious, recorded.with_header(target="file")).verdict == "pass"
    recorded.file.write_bytes(recorded.data + b"notes")
    assert checked(recorded.directory, recorded.witness).verdict == "pass"
    recorded.file.write_bytes(b"x" * len(recorded.data))
    assert checked(recorded.directory, recorded.witness).verdict == "fail"
    recorded.file.unlink()
    recorded.file.symlink_to(precious)
    assert checked(recorded.directory, recorded.witness).missing
    assert recorded.file.read_bytes() == recorded.data


def test_a_missing_file_is_a_loss_only_where_it_was_written(recorded, disk_dir, bed):
    recorded.file.unlink()
    found = checked(recorded.directory, recorded.witness)
    assert (found.verdict, found.missing, found.lost) == ("fail", True, 60)
    with pytest.raises(sb.Refused, match="another directory"):
        checked(disk_dir, recorded.witness)
    (copy := bed(memory_file_system("tmpfs")) / recorded.file.name).write_bytes(recorded.data)
    for path in (copy.parent, copy.parent / "absent"):
        with pytest.raises(sb.Refused, match="another file system"):
            checked(path, recorded.witness)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_file_system_is_known_under_another_device_number(bed, kind, tmp_path):
    device, twin = (bed(loop_device(320 * MiB, fill=False)) for _ in range(2))
    with device.mounted(kind) as volume, writing(volume, "--size", "64k") as writer:
        witness = writer.kill()
        next(volume.glob("*.durability")).unlink()
    with twin.mounted(kind) as volume, pytest.raises(sb.Refused, match="another file system"):
        checked(volume, witness)
    run("mount", bed(loop_over(device)), tmp_path)
    try:
        assert checked(tmp_path, witness).missing
    finally:
        run("umount", tmp_path)


@pytest.mark.full
def test_storage_that_cannot_be_read_gives_no_verdict(nbd):
    with writing(nbd, "--destroy-data", "--size", "64k") as writer:
        witness = writer.kill()
    with nbd.failing(), pytest.raises(sb.RunFailed, match="Input/output error"):
        checked(nbd, witness)


@pytest.mark.full
def test_the_check_reads_the_storage_and_not_its_cache(nbd):
    with writing(nbd, "--destroy-data", "--size", "64k") as writer:
        witness = writer.kill()
    nbd.path.read_bytes()
    with nbd.backing.open("r+b") as behind:
        behind.write(bytes(64 * 1024))
    assert checked(nbd, witness).verdict == "fail"


def test_the_command_gives_the_verdict_as_its_status_and_saves_it(recorded, cli, tmp_path):
    (witness := tmp_path / "witness").write_bytes(recorded.witness)
    with pytest.raises(sb.Refused, match="is a witness"):
        sb.load(witness)
    words = "durability", recorded.directory, "--check"
    refused = cli(*words, witness, "--save", witness)
    assert (refused.returncode, witness.read_bytes()) == (2, recorded.witness)
    passed = cli(*words, "-", "--save", tmp_path / "saved.json", input=recorded.witness.decode())
    assert (passed.returncode, "assumes that a cut happened" in passed.stdout) == (0, True)
    assert str(sb.load(tmp_path / "saved.json")) == passed.stdout.rstrip()
    failed = cli(*words, witness, "--save", "-")
    assert (failed.returncode, json.loads(failed.stdout)["lost"]) == (1, 60)


@pytest.mark.full
def test_a_long_witness_is_read_in_bounded_memory(recorded, tmp_path):
    header = recorded.witness.splitlines(True)[0]
    number, lines = json.loads(header)["run"], 300_000
    with (path := tmp_path / "witness").open("wb") as file:
        file.write(header)
        for n in range(1, lines + 1):
            file.write(b'{"run":%d,"seconds":%d,"synced":[%d,%d,%d,%d]}\n' % (number, *[n] * 5))
    tracemalloc.start()
    history = witnesses.read_witness(path).history
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * MiB
    assert history[-1].synced == [lines] * 4
    assert sb.check_durability(recorded.directory, path).seconds_back == pytest.approx(lines, 0.05)


def test_a_witness_over_the_limit_is_refused(recorded, tmp_path, monkeypatch):
    with (path := tmp_path / "witness").open("wb") as file:
        file.truncate(witnesses.MOST_BYTES + 1)
    with pytest.raises(sb.Refused, match="limit of 8 GiB"):
        sb.check_durability(recorded.directory, path)
    monkeypatch.setattr(witnesses, "MOST_BYTES", 500)
    with pytest.raises(sb.Refused, match="over the limit"):
        sb.check_durability(recorded.directory, io.StringIO(recorded.witness.decode()))


def test_the_stored_witness_and_its_data_still_pass(disk_dir):
    stored = ROOT / "tests/stored/durability-1"
    (data := disk_dir / "data").write_bytes((stored / "data").read_bytes())
    header, rest = (stored / "witness.jsonl").read_bytes().split(b"\n", 1)
    here = {"target": "file", "volume": lasting_identity(str(data))}
    found = checked(data, json.dumps(json.loads(header) | here).encode() + b"\n" + rest)
    assert (found.verdict, found.checked) == ("pass", 12)
    assert sb.load(stored / "check.json").acknowledged == found.acknowledged
