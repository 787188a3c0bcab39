"""What `inspect` does without iSCSI. tests/kernel has it on a real initiator."""

import pytest

import storbench as sb
from storbench.qualification import multipath

CONF = """
blacklist {
    device {
        vendor ".*"
        failback never
    }
}
defaults{ # as people write it
    path_grouping_policy multibus
    path_selector "round-robin 0" ! a comment, with an apostrophe's worth of trouble
    no_path_retry 1
}
devices {
    device {
        vendor "MSFT"
        product "Virtual HD"
        no_path_retry 3
    }
    device {
        vendor "OTHER"
        product "*"
        no_path_retry 9
    }
}
"""


@pytest.fixture
def etc(tmp_path, monkeypatch):
    monkeypatch.setattr(multipath, "ETC", tmp_path)
    (tmp_path / "multipath/conf.d").mkdir(parents=True)
    return tmp_path


def test_multipaths_sections_apply_in_its_own_order(etc):
    def settings(wwid="1", vendor="MSFT"):
        found = multipath.map_settings(wwid, vendor, "Virtual HD")
        return [found.get(name) for name in ("path_grouping_policy", "failback", "no_path_retry")]

    assert settings() == ["failover", "manual", None]
    (etc / "multipath.conf").write_text(CONF)
    own = "multipaths {\nmultipath {\nwwid 2\npath_grouping_policy failover\n}\n}\n"
    (etc / "multipath/conf.d/own.conf").write_text(own)
    assert settings() == ["multibus", "manual", "3"]
    assert settings(wwid="2") == ["failover", "manual", "3"]
    assert settings(vendor="OTHER") == ["multibus", "manual", "9"]
    assert settings(vendor="IET") == ["multibus", "manual", "1"]


def test_other_storage_is_described(cli, loop, bed):
    done = cli("inspect", bed(loop.mounted()))
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("ext4", loop.path.name, "nr_requests"))
    assert sb.inspect(loop.path).settings == ()
    done = cli("inspect", "missing")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
