"""An Elastic SAN client on a real initiator: `inspect`, and how I/O spreads over the paths."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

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
    as_pasted = re.sub(r" \\\n +", " ", done.stdout)  # a long command goes on after a backslash
    return done.returncode, as_pasted + done.stderr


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
    assert "multipathd did not answer" in said
    assert (len(shares), idle) == (32, "")
    assert shares[0] > 0.02


def of_the_map(settings):
    found = {setting.name: setting.found for setting in settings}
    names = ("path_grouping_policy", "path_selector", "failback", "no_path_retry")
    return [found[name] for name in names]


def live(guest, device):
    return of_the_map(guest.call(lambda: sb.inspect(device).settings))


def configurations():
    """Those that a parser other than multipath's own is likely to read otherwise."""
    files = sorted(Path(__file__).with_name("multipath").glob("*.conf"))
    advised = "\n".join(["defaults {", *ADVISED_POLICY, "}\n"])
    device = 'devices {\ndevice {\nvendor IET\nproduct .*\nrevision "9999"\n%s\n}\n}\n'
    return {
        # The bed's disks have tgt's vendor.
        **{file.stem: file.read_text().replace("MSFT", "IET") for file in files},
        "byte-order mark": "\ufeff" + advised,
        "open quote": advised.replace('0"', "0"),
        "another revision": device % "path_grouping_policy multibus",
    }


def test_inspect_agrees_with_the_map_however_its_file_is_written(guest):
    found, true = {}, {}
    with (
        stacks.iscsi(guest, sessions=3, authority=AZURE) as paths,
        stacks.multipath(guest, paths, policy=()) as device,
    ):
        guest.sh("mkdir /etc/multipath/conf.d")
        for name, text in configurations().items():
            guest.call(Path("/etc/multipath/conf.d/given.conf").write_text, text)
            guest.sh(f"multipath -r; {stacks.SETTLE}")
            groups = re.findall(r"policy='(.*?)'", guest.sh("multipath -l -v2"))
            true[name] = [{1: "multibus", 3: "failover"}[len(groups)], groups[0]]
            found[name] = live(guest, device)[:2]
    assert found == true
    assert {policy for policy, _ in true.values()} == {"multibus", "failover"}


def test_a_change_shows_only_once_multipathd_has_made_it(guest):
    with (
        stacks.iscsi(guest, sessions=3, authority=AZURE) as paths,
        stacks.multipath(guest, paths, policy=()) as device,
    ):
        without_daemon = live(guest, device)
        with stacks.multipathd(guest):
            advised = "\n".join(ADVISED_POLICY)
            guest.sh("mkdir -p /etc/multipath/conf.d")
            guest.call(
                Path("/etc/multipath/conf.d/a.conf").write_text, f"defaults {{\n{advised}\n}}\n"
            )
            before = live(guest, device)
            guest.sh("""
                multipathd reconfigure
                until multipathd show daemon | grep -q idle; do sleep 0.2; done
            """)
            after = live(guest, device)
    assert before[:2] == ["failover", "service-time 0"]
    assert before[2:] == ["not immediate", "unset"]
    assert after == ["multibus", "round-robin 0", "immediate", "3"]
    assert without_daemon == ["failover", "service-time 0", None, None]


def test_a_map_that_lacks_working_paths_differs(guest):
    with (
        stacks.iscsi(guest, sessions=4, authority=AZURE) as paths,
        stacks.multipath(guest, paths[:3]) as device,
    ):
        guest.sh(f"dmsetup message {device} 0 fail_path {paths[0]}")
        assert guest.call(differences, device).get("multipath") == "on 2 of 4 sessions"


def test_data_digests_do_not_apply_where_the_distribution_lacks_them(guest):
    rocky = 'ID="rocky"\nID_LIKE="rhel centos fedora"'
    with stacks.iscsi(guest, sessions=1, authority=AZURE) as paths:
        _, elsewhere = guest.call(command, paths[0])
        make = f"[ ! -L /etc/os-release ] || rm /etc/os-release; echo '{rocky}' >/etc/os-release"
        with stacks.stack(guest, make, "ln -sf ../usr/lib/os-release /etc/os-release"):
            _, said = guest.call(command, paths[0])
    assert "DataDigest' -v CRC32C" in elsewhere
    assert "DataDigest' -v CRC32C" not in said
    assert re.search("DataDigest .* not applicable", said)
    assert "HeaderDigest' -v CRC32C" in said


def inspect_as_nobody(path):
    """What root finds, what another user does, and the files that either opened."""
    opened = []
    sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
    as_root = sb.inspect(path)
    os.setresuid(65534, 65534, 0)
    try:
        return as_root.settings, sb.inspect(path).settings, list(opened)
    finally:
        os.setresuid(0, 0, 0)


def test_inspect_needs_no_root_and_opens_nothing_that_holds_a_chap_secret(guest):
    with (
        stacks.iscsi(guest, sessions=2, authority=AZURE) as paths,
        stacks.multipath(guest, paths, ADVISED_POLICY) as device,
    ):
        _, without_daemon, _ = guest.call(inspect_as_nobody, device)
        with stacks.multipathd(guest):
            as_root, as_nobody, opened = guest.call(inspect_as_nobody, device)
    assert as_nobody == as_root
    assert of_the_map(as_nobody) == ["multibus", "round-robin 0", "immediate", "3"]
    assert of_the_map(without_daemon) == [None] * 4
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
