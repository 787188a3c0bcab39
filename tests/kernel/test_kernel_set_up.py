"""An Elastic SAN client on a real initiator: `inspect`, and how I/O spreads over the paths."""

import os
import re
import subprocess
import sys
import time

import cloudpickle
import pytest

import storbench as sb
from beds import kernel_stacks as stacks
from beds.host import VENV_BIN

pytestmark = [pytest.mark.full, pytest.mark.alone]
cloudpickle.register_pickle_by_value(sys.modules[__name__])  # the guest can't import it

AZURE = "net.azure.storage.blob"
ADVISED_KEYS = {
    "node.conn[0].iscsi.MaxXmitDataSegmentLength": 262144,
    "node.conn[0].iscsi.MaxRecvDataSegmentLength": 262144,
    "node.session.iscsi.MaxBurstLength": 262144,
    "node.session.iscsi.FirstBurstLength": 262144,
    "node.session.iscsi.InitialR2T": "No",
    "node.session.iscsi.ImmediateData": "Yes",
    "node.conn[0].iscsi.HeaderDigest": "CRC32C",
    "node.conn[0].iscsi.DataDigest": "CRC32C",
}
ADVISED_POLICY = (*stacks.ROUND_ROBIN, "failback immediate", "no_path_retry 3")


def differences(path):
    return {setting.name: setting.found for setting in sb.inspect(path).differences}


def command(path):
    done = subprocess.run([VENV_BIN / "storbench", "inspect", path], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def read(path):
    result = sb.run(sb.Block(path, ops=1500))
    idle = "".join(found.message for found in result.findings if found.code == "paths-idle")
    return sorted(result.details["paths"].values()), idle


def test_a_client_left_at_the_defaults_is_told_each_fix(guest):
    with stacks.iscsi(guest, sessions=4, authority=AZURE) as paths:
        assert guest.call(differences, paths[0])["multipath"] == "not in use"
        with stacks.multipath(guest, paths, policy=()) as device:
            status, said = guest.call(command, device)
            found = guest.call(differences, device)
            shares, idle = guest.call(read, device)
    assert status == 1
    assert "in /etc/multipath.conf: path_grouping_policy multibus" in said
    assert "-o update -n node.session.nr_sessions -v 32" in said
    assert (found["path_grouping_policy"], found["node.session.nr_sessions"]) == ("failover", "4")
    assert "multipath" not in found
    assert shares[-1] > 0.99
    assert idle.startswith("Only 1 of 4 live paths")


def test_a_client_that_follows_the_advice_passes_and_uses_all_32_paths(guest):
    with (
        stacks.iscsi(guest, sessions=32, authority=AZURE, login_keys=ADVISED_KEYS) as paths,
        stacks.multipath(guest, paths, ADVISED_POLICY) as device,
    ):
        status, said = guest.call(command, device)
        shares, idle = guest.call(read, device)
    assert status == 0, said
    assert said.startswith("No difference from the advice for Azure Elastic SAN")
    assert (len(shares), idle) == (32, "")
    assert shares[0] > 0.02


def inspect_as_nobody(path):
    """What root finds, what another user does, and the files that either opened."""
    opened = []
    sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
    as_root = sb.inspect(path)
    os.seteuid(65534)
    try:
        return as_root.settings, sb.inspect(path).settings, list(opened)
    finally:
        os.seteuid(0)


def test_inspect_needs_no_root_and_opens_nothing_that_holds_a_chap_secret(guest):
    with (
        stacks.iscsi(guest, sessions=2, authority=AZURE) as paths,
        stacks.multipath(guest, paths) as device,
    ):
        as_root, as_nobody, opened = guest.call(inspect_as_nobody, device)
    assert as_nobody == as_root
    assert any(name.endswith("/max_burst_len") for name in opened)
    assert not list(filter(re.compile("/(password|username)|/(etc|lib)/iscsi/").search, opened))


def paced_while_a_path_fails(device, path):
    with sb.start(sb.Block(device, rate=50, duration=6, warmup=0)) as running:
        time.sleep(1)
        with open(f"/sys/block/{path.removeprefix('/dev/')}/device/state", "w") as state:
            state.write("offline\n")
        result = running.result()
    return result.errors, result.details["paths"], [found.code for found in result.findings]


def test_a_path_that_fails_during_a_paced_run_is_not_called_idle(guest):
    with stacks.iscsi(guest, sessions=2) as paths, stacks.multipath(guest, paths) as device:
        errors, shares, found = guest.call(paced_while_a_path_fails, device, paths[0])
    assert errors == 0
    assert shares[paths[0].removeprefix("/dev/")] < 0.35
    assert "paths-idle" not in found
