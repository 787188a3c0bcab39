"""A path of a multipath device dies under load, and the result says for how long I/O stopped."""

import subprocess
import time

import pytest

import storbench as sb
from beds import kernel_stacks as stacks

pytestmark = [pytest.mark.full, pytest.mark.alone]

RECOVERY_SECONDS = 4  # the initiator holds a lost session's I/O this long, and then fails the path
# The target refuses new logins, and drops the connection of its first session.
CUT_A_PATH = f"""
    for session in /sys/class/iscsi_session/*; do
        echo {RECOVERY_SECONDS} >$session/recovery_tmo
    done
    admin="tgtadm --lld iscsi --tid $(wc -l </run/targets)"
    $admin --op unbind --mode target -I ALL
    sid=$($admin --op show --mode conn | sed -n 's/^Session: //p' | sed -n 1p)
    $admin --op delete --mode conn --sid $sid --cid 0
"""


def test_a_path_failover_gives_its_downtime(guest):
    def through_a_failover(device):
        job = sb.Block(device, queue_depth=1, max_rate=100, warmup=0, duration=15)
        running = sb.start(job)
        time.sleep(1)
        subprocess.run(["sh", "-ec", CUT_A_PATH], check=True)
        return running.result()

    with stacks.iscsi(guest, sessions=2) as paths, stacks.multipath(guest, paths) as device:
        result = guest.call(through_a_failover, device)
        states = guest.sh(f"dmsetup status {device}").split()
    assert states.count("F") == 1
    assert result.errors == 0
    assert "stall" in {finding.code for finding in result.findings}
    longest = max(pause.seconds for pause in result.pauses)
    assert longest == pytest.approx(result.latency.max, abs=0.15)
    assert RECOVERY_SECONDS <= longest <= result.downtime < RECOVERY_SECONDS + 3
    assert [
        check.holds for check in result.with_limits("downtime < 2s", "downtime < 9s").limits
    ] == [False, True]
