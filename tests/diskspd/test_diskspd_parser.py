"""DiskSpd commands as plans."""

import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import storbench as sb
from beds import ROOT
from storbench.dialects.diskspd.command import SWITCHES

K, M, G = 2**10, 2**20, 2**30
CPUS = sorted(os.sched_getaffinity(0))
ESAN = "-c100G -b4K -r -o64 -t8 -w0 -d120 -Sh -L"


def job(command):
    (only,) = sb.from_diskspd(command).jobs.values()
    return only


def test_the_defaults_are_diskspds():
    assert job("f.dat") == sb.Block(
        "f.dat",
        pattern="read",
        block_size="64k",
        queue_depth=2,
        duration=10,
        warmup=5,
        direct=False,
        cursor="independent",
        cpus=CPUS[0],
        seed=0,
    )


def test_the_elastic_san_commands():
    common = {"size": "100G", "duration": 120, "warmup": 5, "write_through": "dsync", "seed": 0}
    path = "/mnt/esan/esan_test.dat"
    assert job(f"diskspd.exe {ESAN} {path}") == sb.Block(
        path, pattern="randread", repeats=True, queue_depth=64, threads=8, cpus=CPUS[:8], **common
    )
    assert job(f"diskspd.exe -c100G -b1M -si -o32 -t4 -w0 -d120 -Sh -L {path}") == sb.Block(
        path, pattern="read", block_size="1M", cursor="shared", threads=4, cpus=CPUS[:4], **common
    ).replace(queue_depth=32)


MEANINGS = {
    "-c3b -b8k": {"size": 24 * K, "file_size": None},
    "-c1t": {"size": 1024 * G},
    "-c1G -B1M": {"offset": M, "size": G - M, "file_size": G},
    "-c1G -B1M:2M": {"offset": M, "size": 2 * M, "file_size": G},
    "-c1G -B1M -f3M": {"offset": M, "size": 2 * M, "file_size": G},
    "-c1M -f1G": {"size": M, "file_size": None},
    "-B2b": {"offset": 128 * K, "size": None},
    "-d5 -d7s -W0 -C3": {"duration": 7, "warmup": 0, "cooldown": 3},
    "-d0 -c16M -w100": {"layout_only": True, "size": 16 * M, "changes_data": False},
    "-w100": {"pattern": "write", "read_percent": None, "data": "random"},
    "-w30": {"pattern": "rw", "read_percent": 70, "split_cursors": False},
    "-w30 -r": {"pattern": "randrw", "repeats": True, "align": None},
    "-w100 -r4K": {"pattern": "randwrite", "align": 4 * K},
    "-r2b": {"align": 128 * K},
    "-rs30 -r4K": {"random_percent": 30, "align": 4 * K, "stride": 4 * K},
    "-rs100": {"pattern": "randread", "random_percent": None},
    "-r -rdpct95/5:4/10": {"zones": ((95, 5), (4, 10))},
    "-r -c100M -rdabs90/10M:0/20M": {"zones": ((90, 10), (0, 20))},
    "-r -c20M -rdabs90/10M:0/10M:5/20M": {"zones": ((100, 50), (0, 50))},
    "-s1b": {"stride": 64 * K, "cursor": "independent"},
    "-si128K": {"stride": 128 * K, "cursor": "shared"},
    "-t4 -T1M": {"start_increment": M, "offset_increment": 0},
    "-S": {"direct": True, "write_through": None},
    "-Su": {"direct": True, "write_through": None},
    "-Sr": {"direct": True, "write_through": None},
    "-Sw": {"direct": False, "write_through": "dsync"},
    "-Sbw": {"direct": False, "write_through": "dsync"},
    "-Sw -Su": {"direct": True, "write_through": "dsync"},
    "-Suw": {"direct": True, "write_through": "dsync"},
    "-h": {"direct": True, "write_through": "dsync"},
    "-Z": {"data": "zeros"},
    "-Zr": {"data": "random"},
    "-Z1G": {"data": "random"},
    "-g2048 -b4K -t3": {"max_rate": 1500, "rate": None},
    "-g500i -t3": {"max_rate": 1500},
    "-g0": {"max_rate": None},
    "-z": {"seed": None},
    "-z42": {"seed": 42},
    "-n": {"cpus": ()},
    "-t4 -a3,1": {"cpus": (3, 1)},
    "-t4 -ag0,2 -a4-5": {"cpus": (2, 4, 5)},
    "-F4 -O9": {"threads": 4, "queue_depth": 9},
}


@pytest.mark.parametrize("switches", MEANINGS)
def test_what_switches_mean(switches):
    parsed = job(f"{switches} f.dat")
    assert {name: getattr(parsed, name) for name in MEANINGS[switches]} == MEANINGS[switches]


def test_switches_that_change_only_the_report_or_nothing():
    assert [job(f"-I{n} f").io_priority for n in (1, 2)] == ["idle", "best-effort:7"]
    assert job("-L -D -D500 -Rxml -v -vs -x -l -P -P9 -I3 -A77 -ag -a -ft f") == job("f")


def test_each_target_has_its_own_threads_unless_f_is_given():
    plan = sb.from_diskspd("-t2 -o3 -g10i -a0,1,2 a b")
    assert len(plan.stages) == 1
    assert [(j.path, j.threads, j.queue_depth, j.max_rate, j.cpus) for j in plan.jobs.values()] == [
        ("a", 2, 3, 20, (0, 1)),
        ("b", 2, 3, 20, (2, 0)),
    ]
    assert plan.jobs["a"].seed != plan.jobs["b"].seed
    both = job("-F2 -o3 -g10i a b")
    assert (both.path, both.threads, both.queue_depth, both.max_rate) == (("a", "b"), 2, 6, 40)


def test_f_never_lengthens_a_file(tmp_path):
    (tmp_path / "f").write_bytes(bytes(M))
    assert job(["-f1G", tmp_path / "f"]).size == M


@pytest.mark.parametrize(
    "command",
    [
        f"DiskSpd.EXE {ESAN} /mnt/f.dat",
        rf".\diskspd.exe {ESAN} /mnt/f.dat",
        rf'& "C:\Program Files\DiskSpd\amd64\diskspd.exe" {ESAN} "/mnt/f.dat"',
        f"sudo storbench diskspd /mnt/f.dat {ESAN}",
        f"\ufeffDiskSpd64.exe\t{ESAN} '/mnt/f.dat'\r\n",
        *(f"diskspd {mark}\r\n  {ESAN} {mark}\n /mnt/f.dat" for mark in "^`\\"),
        ESAN.replace("-", "\N{EN DASH}") + " /mnt/f.dat",
        ESAN.replace("-", "/") + " /mnt/f.dat",
        ESAN.replace(" ", "\N{NO-BREAK SPACE}") + " /mnt/f.dat",
        [ESAN.replace(" ", "\N{NO-BREAK SPACE}"), "/mnt/f.dat"],
        ("diskspd", *ESAN.split(), Path("/mnt/f.dat")),
    ],
)
def test_a_command_as_people_paste_it(command):
    assert job(command) == job(f"{ESAN} /mnt/f.dat")


@pytest.mark.parametrize(
    "path", ["/mnt/f.dat", "/dev/sdb", "/data1", "/testfile", "/d1/f", "/srv", "/x/diskspd", "a #b"]
)
def test_a_linux_path_is_a_target(path):
    assert job(f'-c1G "{path}"').path == job(["diskspd", path]).path == path


REFUSED = {
    r"E:\esan_test.dat": r"E:\esan_test.dat has a Windows drive letter",
    "E:esan_test.dat": "drive letter",  # as a shell leaves it
    "c:": "drive letter",
    "#1": "disk number",
    r"\\nas\share\f.dat": r"\\nas\share\f.dat is a Windows path",
    "-c1G": "no target",
    "": "no target",
    "f f": "more than once",
    "f > out.txt": "shell",
    'f "g': "quote",
    "-c1G /d10 f": "-d10",
    "-c1G -D 500 f": "500 stands alone",
    "-d 10 f": "10 stands alone",
    "-d0 f": "-c",
    "-c1K f": "no room",
    "-c1M -B2M f": "no room",
    "-r -s f": "-s",
    "-rs50 -si f": "-s",
    "-F2 -t2 f": "-F",
    "-O4 f": "-F",
    "-T1M f": "-T",
    "-t2 -r -T1M f": "-T",
    "-t2 -si -T1M f": "-T",
    "-B0:1M -f2M f": "-f",
    "-Sb -h f": "-Sb",
    "-n -a0 f": "-n",
    "-rdpct90/10 f": "-r",
    "-r -rdpct90/10:20/10 f": "110%",
    "-r -rdabs90/1M absent": "-rdabs",
    "-frs f": "-fr",
    "-i4 -j10 -g100i f": "-g",
    "-i4 f": "-j",
    "-j10 f": "-i",
}
BAD_SWITCHES = "-b4KB -b4KiB -b1b -b -b0 -c0K -c1.5G -d1m -d1.5 -d-1 -w -w101 -t0 -o0 -o1k -Sx -Sm"
BAD_SWITCHES += " -q -Lx -Rjson -p -I4 -Nv -Xp.xml -ysgo -eDISK_IO -Z1M,f -ag1,0 --size=1G -"


@pytest.mark.parametrize(
    ("command", "named"), [*REFUSED.items(), *((f"{bad} f", bad) for bad in BAD_SWITCHES.split())]
)
def test_what_cannot_be_honoured_is_refused_by_name(command, named):
    with pytest.raises(sb.Refused, match=re.escape(named)):
        sb.from_diskspd(command)


def test_bursts_are_counted_for_each_target():
    one, both = job("-i4 -j10 f"), job("-i4 -j10 -F1 f g")
    assert (one.burst, one.think_time, both.burst) == (4, 0.01, 8)


def test_a_cache_hint_counts_only_with_the_cache():
    hints = [job(f"{words} f").cache_hint for words in ("-fr", "-r -fst", "-ft", "-fr -Sh")]
    assert hints == ["random", "sequential", None, None]


def test_the_manual_has_every_switch():
    manual = (ROOT / "docs" / "diskspd.md").read_text()
    assert [switch.name for switch in SWITCHES if f"`-{switch.name}" not in manual] == []


@given(st.data(), st.integers(1, 999), st.sampled_from("KkMm"), st.integers(1, 9999))
def test_values_arrive_whatever_the_order(data, block, unit, blocks):
    threads, depth, seconds, writes = (data.draw(st.integers(1, 99)) for _ in range(4))
    switches = f"-b{block}{unit} -c{blocks}b -t{threads} -o{depth} -d{seconds} -w{writes} -r -Sh"
    words = data.draw(st.permutations([*switches.split(), "/mnt/a b"]))
    parsed = job(words)
    size = block * (K if unit in "Kk" else M)
    assert (parsed.block_size, parsed.size, parsed.threads) == (size, size * blocks, threads)
    assert (parsed.queue_depth, parsed.duration) == (depth, seconds)
    assert (parsed.pattern, parsed.read_percent) == ("randrw", 100 - writes)
    assert job(" ".join(f'"{word}"' for word in words)) == parsed


well_formed = st.one_of(
    [st.from_regex(f"-{re.escape(s.name)}(?a:{s.form})", fullmatch=True) for s in SWITCHES]
)
garbled = st.text("-/:,\\\"' 0123456789abBcdfFgirsStwKMG\0\n\N{ARABIC-INDIC DIGIT ONE}", max_size=8)


@given(st.lists(well_formed, max_size=4), st.lists(garbled, max_size=1))
def test_any_command_gives_a_plan_or_a_refusal(switches, noise):
    words = [*switches, *noise, "f.dat"]
    for command in (words, " ".join(words)):
        try:
            plan = sb.from_diskspd(command)
        except sb.Refused:
            continue
        assert "f.dat" in [path for each in plan.jobs.values() for path in each.paths]
        assert not any(each.destroy_data for each in plan.jobs.values())
