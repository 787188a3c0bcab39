"""From fio's words to plans. Nothing here does I/O."""

import os
import re
import shlex
import warnings
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import storbench as sb
from storbench.dialects.fio import command, options, values

BASE = "--name=a --filename=absent --size=1g"
DOCS = Path(__file__).parents[2] / "docs/fio.md"


@pytest.fixture(autouse=True)
def _empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def only(words):
    (job,) = sb.from_fio(f"{BASE} {words}").jobs.values()
    return job


def test_the_elastic_san_command():
    plan = sb.from_fio(
        "sudo fio --name=randread --rw=randread --bs=4k --iodepth=64 --numjobs=8 --size=100G \\\n"
        "  --time_based --runtime=120 --direct=1 --ioengine=libaio --group_reporting "
        "--filename=/mnt/esan/testfile"
    )
    shape = {"queue_depth": 64, "threads": 8, "size": "100G", "duration": 120, "warmup": 0}
    job = sb.Block("/mnt/esan/testfile", engine="libaio", cursor="independent", seed=0x89, **shape)
    assert plan == sb.Plan({"randread": job})


def test_every_form_of_source_gives_the_same_plan():
    text = "; a note\n[a]\nfilename=absent\nsize=1g\n"
    Path("-odd name.fio").write_text(text)
    sources = [f"fio {BASE}", BASE.split(), ["/usr/bin/fio", *BASE.split()], text]
    for source in [*sources, Path("-odd name.fio")]:
        assert sb.from_fio(source) == sb.from_fio(BASE)
    assert sb.from_fio(text, destroy_data=True) == sb.from_fio(f"{BASE} --destroy-data")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", {"pattern": "read", "engine": "sync", "direct": False, "passes": 1, "warmup": 0}),
        ("--bs=0x1000 --runtime=2m --ramp_time=500ms", {"duration": 120, "warmup": 0.5}),
        ("--bs=(2^12+4k) --runtime=(2*30s)", {"block_size": 8192, "duration": 60}),
        ("--rw=rw --rwmixread=70 --rwmixwrite=10", {"read_percent": 90, "split_cursors": True}),
        ("--direct=1 --buffered=1", {"direct": False}),
        ("--rw=write --bs=,8k --sync=dsync", {"block_size": 8192, "write_through": "dsync"}),
        ("--rw=rw --bs=4k,8k", {"block_size": 4096, "write_block_size": 8192}),
        ("--bssplit=4k/50:8k/:16k", {"block_size": ((4096, 50), (8192, 25), (16384, 25))}),
        ("--bsrange=4k-12k", {"block_size": ((4096, 1), (8192, 1), (12288, 1))}),
        ("--rw=write:4k", {"stride": 8192}),
        ("--rw=randread --ba=512", {"align": 512, "repeats": True}),
        ("--rw=randread --random_distribution=zipf:1.2", {"zipf": 1.2}),
        ("--rw=randrw --percentage_random=100,0", {"write_random_percent": 0}),
        ("--rate=4m --rate_process=poisson", {"max_rate": 1024, "arrivals": "poisson"}),
        ("--rw=rw --rwmixread=90 --rate_iops=200", {"max_rate": 400, "read_percent": 50}),
        ("--rw=rw --rate_iops=300,100", {"max_rate": 400, "read_percent": 75}),
        ("--rw=randrw --rate_iops=,50", {"max_rate": None, "max_write_rate": 50}),
        ("--rate_min=8k --rate_cycle=200", {"min_read_rate": 2, "min_rate_window": 0.2}),
        ("--rate_iops=8 --thinktime=125ms --rate_ignore_thinktime=1", {"max_rate": 4}),
        ("--rw=read:-8k", {"stride": -4096}),
        ("--rw=randtrim --bs=4k,4k,1m", {"pattern": "randtrim", "block_size": 2**20}),
        ("--rw=randread --random_distribution=zoned:90/10:/", {"zones": ((90, 10), (10, 90))}),
        ("--rw=randread --random_distribution=normal", {"normal": 8.333}),
        ("--ioengine=libaio --iodepth=8 --iodepth_batch_submit=0", {"batch": 8}),
        ("--ioengine=libaio --iodepth=8 --iodepth_batch_complete=6", {"refill_depth": 2}),
        ("--ioengine=libaio --iodepth=8 --iodepth_batch_complete=1", {"refill_depth": None}),
        ("--loops=2", {"open_files": 1, "drop_cache": True}),
        ("--loops=2 --direct=1 --size=64m", {"open_files": None}),
        ("--rw=randread --norandommap --time_based --runtime=9", {"drop_cache_each_pass": False}),
        ("--rate_iops=1k --numjobs=3 --group_reporting", {"max_rate": 3072, "threads": 3}),
        ("--thinktime=500 --thinktime_blocks=4", {"think_time": 0.0005, "burst": 4}),
        ("--rw=write --buffer_pattern='0xbee\"f\"258'", {"data": b"\x0b\xeef\x02\x01"}),
        ("--rw=write --zero_buffers", {"data": "zeros"}),
        ("--rw=write --refill_buffers=0 --scramble_buffers=0", {"data": "random"}),
        ("--rw=write --verify=crc32c", {"verify": True}),
        ("--rw=write --verify=crc32c --do_verify=0", {"verify": False, "data": "verifiable"}),
        ("--rw=write --verify_pattern=0xaa --do_verify=0", {"data": b"\xaa", "verify": False}),
        ("--rw=write --verify=0 --verify_pattern=0xaa", {"data": "random", "verify": False}),
        ("--rw=write --create_on_open=1", {"layout": "none"}),
        ("--direct=1 --lockmem=1g", {"direct": True}),
        ("--fsync=1 --end_fsync=1", {"fsync": 0, "end_fsync": False}),
        ("--randrepeat=0 --invalidate=0", {"seed": None, "drop_cache": False}),
        ("--cpumask=5 --startdelay=3 --exitall", {"cpus": (0, 2), "delay": 3, "stop_others": True}),
        ("--flow=3 --flow=0 --zonemode=none", {"passes": 1}),
        ("--prio=0 --nice=-5", {"io_priority": "best-effort:0", "nice": -5}),
        ("--prioclass=1 --prio=2", {"io_priority": "realtime:2"}),
        ("--numa_cpu_nodes=all", {"cpus": tuple(sorted(os.sched_getaffinity(0)))}),
        ("--rw=write --verify=pattern --verify_pattern=0xaa", {"data": b"\xaa", "verify": True}),
        ("--rw=write --verify=md5 --verify_backlog=8", {"verify_backlog": 8}),
        ("--rw=write --verify=md5 --zero_buffers", {"data": "random"}),
        ("--filesize=4g --size=25%", {"size": 2**30, "passes": 1}),
    ],
)
def test_meaning(words, expected):
    job = only(words)
    assert {name: getattr(job, name) for name in expected} == expected


def test_a_job_file_takes_unique_prefixes():
    plan = sb.from_fio("[a]\nsize=1m\nthreads=1\nnumjob=2\ngroup_rep\n")
    assert plan.jobs["a"].threads == 2


def test_stonewall_starts_a_stage_and_clones_differ():
    plan = sb.from_fio("--size=1m --name=a --numjobs=2 --name=b --stonewall --name=c")
    assert [list(stage) for stage in plan.stages] == [["a.0", "a.1"], ["b", "c"]]
    assert len({job.seed for job in plan.jobs.values()}) == 4


def test_jobs_that_share_cpus_are_spread_over_them():
    plan = sb.from_fio("--size=1m --cpus_allowed=0-3 --name=a --name=b --numjobs=2 --name=c")
    assert [job.cpus[0] for job in plan.jobs.values()] == [0, 1, 2, 3]


def test_wait_for_starts_a_stage_after_the_job_that_it_names():
    plan = sb.from_fio(
        "--size=1m --name=a --name=b --wait_for=a --name=c --wait_for=a "
        "--name=d --stonewall --name=e --wait_for=a --name=f"
    )
    assert ["".join(stage) for stage in plan.stages] == ["a", "bc", "def"]


@pytest.mark.parametrize(("mode", "layout"), [("keep", "allocate"), ("truncate", "none")])
def test_a_fallocate_that_is_only_approached_says_so(mode, layout):
    with pytest.warns(UserWarning, match=f"fallocate={mode} acts as"):
        assert only(f"--rw=write --fallocate={mode}").layout == layout


@pytest.mark.parametrize("engine", ["psync", "posixaio"])
def test_a_lowered_depth_is_noted(engine):
    job = only(f"--ioengine={engine} --iodepth=16")
    assert (job.queue_depth, [note.code for note in job.notes]) == (1, ["depth-not-reached"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--runtime=1min", "runtime: '1min'"),
        ("--runtime=1.5h", "runtime: '1.5h'"),
        ("--runtime=(2*30)", "microseconds"),
        ("--bs=1.5k", "bs: '1.5k'"),
        ("--bs=4x", "bs: '4x'"),
        ("--bs=2*4096", "bs: '2*4096'"),
        ("--bs=(9^9^9)", "can't work out"),
        ("--bs=0", "at least 1"),
        ("--bssplit=4k/50:8k/20", "add up to 100"),
        ("--bssplit=4k/0", "add up to 100"),
        ("--direct=true", "not 0 or 1"),
        ("--iodepht=4", "did you mean iodepth?"),
        ("--io=4", "ambiguous"),
        ("--destroy", "not an option"),
        ("--readonly=0", "takes no value"),
        ("--bs", "needs a value"),
        ("\N{EN DASH}bs=4k", "typographic dash"),
        ("--trim_percentage=5", "rw=trim"),
        ("--hipri", "io_uring or pvsync2"),
        ("--rate=1m --rate_min=2m", "above the rate"),
        ("--ioengine=rbd", "ioengine: 'rbd'"),
        ("--latency_target=5ms", "find-limit"),
        ("--directory='D\\:\\test'", "Windows path"),
        ("--offset=2g --filesize=1g", "no room"),
        ("--numjobs=1025", "limit of 1,024"),
        ("--name=b --nrfiles=70000 --size=1g", "65,536 files"),
        ("--name=b", "size is unknown"),
        ("--verify=md5", "needs an earlier job"),
        ("--verify_pattern=0xaa", "needs an earlier job"),
        ("--rw=write --verify=pattern", "needs a verify_pattern"),
        ("--rw=rw --verify=md5 --verify_only", "verify_only needs"),
        ("--rw=write --ioengine=libaio --iodepth=2 --serialize_overlap=1", "serialize_overlap"),
        ("--fill_device=1", "only on a device"),
        ("--numa_cpu_nodes=999", "no CPU on node 999"),
        ("--write_iolog=0", "not supported"),
        ("--ss=iops", "not a criterion"),
        ("--ss=iops:1% --ss_dur=3 --ss_interval=2", "a multiple of it"),
        ("--lockmem=1g", "lockmem"),
        ("--ioengine=libaio --iodepth=8 --iodepth_low=4 --rate=1m", "iodepth_low"),
        ("--wait_for=a", "one earlier job"),
        ("--name=b --size=1m --wait_for=a --name=c --size=1m", "while c runs on"),
        ("--rw=write --readonly", "would change"),
        ("--readonly", "laid out first"),
        ("--allow_file_create=0", "is missing"),
        ("--section=b", "no job is called"),
        ("--write_lat_log=x --log_issue_time=1", "log_offset"),
        ("--time_based --warnings-fatal", "no runtime"),
    ],
)
def test_refusal_names_its_cause(words, message):
    with pytest.raises(sb.Refused, match=re.escape(message)):
        sb.from_fio(f"{BASE} {words}")


@pytest.mark.parametrize("words", ["--bs=4KiB", "--time_based", "--directory=d", "--filename=g"])
def test_fios_traps_are_followed_with_a_warning(words):
    with pytest.warns(UserWarning, match=words[2:].partition("=")[0]):
        only(words)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[a]\ninclude j.fio\n", "j.fio:1: an included file can't start a section"),
        (b"[a]\ninclude loop\n", "nest over 8 deep"),
        (b"[a]\ninclude gone\n", "j.fio:2: can't read the job file gone"),
        (b"[a]\n" + b"; padding\n" * 110_000, "limit of 1 MiB"),
        (b"[a]\n" * 1025, "limit of 1,024"),
        (b"size=1m\n[a]\n", "j.fio:1: 'size=1m' is outside any section"),
        (b"[a]\nruntime=${NOT_SET_HERE}\n", "j.fio:2: from ${NOT_SET_HERE}, runtime"),
        ("[a]\n".encode("utf-16"), "save it as UTF-8"),
        (b"[global]\nsize=1m\n", "no job is defined"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_job_file(content, message):
    Path("j.fio").write_bytes(content)
    Path("loop").write_text("include loop\n")
    with pytest.raises(sb.Refused, match=re.escape(message)):
        sb.from_fio(Path("j.fio"))


def test_an_include_is_found_beside_its_file_and_a_second_file_waits():
    Path("jobs").mkdir()
    Path("jobs/one.fio").write_text("[global]\nbs=8k\n[a]\ninclude common\n")
    Path("jobs/common").write_text("rw=write\n")
    Path("two.fio").write_text("[b]\n")
    first, second = sb.from_fio("--size=1m --bs=16k jobs/one.fio two.fio").stages
    assert (first["a"].pattern, first["a"].block_size) == ("write", 8192)
    assert second["b"].block_size == 16384


def test_the_docs_list_every_option():
    listed = set(re.findall(r"`-*([\w-]+)`", DOCS.read_text()))
    switches = {*command.HONOURED_SWITCHES, *command.INERT_SWITCHES, *command.REFUSED_SWITCHES}
    assert {*options.NAMES, *switches} - listed == set()
    assert len(set(options.NAMES)) == len(options.NAMES)


@given(st.integers(0, 10**6), st.sampled_from("kmgtKMGT"), st.sampled_from([1000, 1024]))
def test_units(count, prefix, base):
    power = "kmgt".index(prefix.lower()) + 1
    for suffix in ("", "b", "B"):
        assert values.number(f"{count}{prefix}{suffix}", base) == count * base**power
    assert values.number(f"{count}{prefix}iB", base) == count * (2024 - base) ** power


@given(st.integers(0, 999), st.integers(0, 999), st.integers(1, 999))
def test_arithmetic(a, b, c):
    assert values.number(f"({a}k + {b} * {c}) / {c}") == (a * 1024 + b * c) // c


JOBS = st.fixed_dictionaries(
    {"size": st.sampled_from(["1m", "100M", "0x100000"])},
    optional={
        "rw": st.sampled_from(["read", "randwrite", "randrw"]),
        "bs": st.sampled_from(["4k", "4k,64k", "512"]),
        "iodepth": st.integers(1, 256).map(str),
        "ioengine": st.sampled_from(["libaio", "psync", "io_uring"]),
        "numjobs": st.integers(1, 4).map(str),
        "runtime": st.sampled_from(["30", "2m"]),
        "filename": st.sampled_from(["f", "a b", "caf\N{LATIN SMALL LETTER E WITH ACUTE}"]),
        "group_reporting": st.sampled_from(["0", "1"]),
    },
)


@given(JOBS, st.data())
def test_spelling_does_not_change_the_plan(job, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    words, lines = ["--name=j"], [pick("", "\ufeff", "# note\n") + "[j]"]
    for name, value in job.items():
        spelt = pick(name, *(alias for alias, main in options.ALIASES.items() if main == name))
        word = pick("-", "--") + spelt
        joined = name in options.BARE or pick(True, False)
        words += [f"{word}={value}"] if joined else [word, value]
        lines.append(f"{pick('', '  ')}{spelt}{pick('=', ' = ')}{value}{pick('', ' ; x', '  ')}")
    plain = sb.from_fio(["--name=j", *(f"--{name}={value}" for name, value in job.items())])
    assert sb.from_fio(words) == plain
    assert sb.from_fio(shlex.join(words)) == plain
    assert sb.from_fio(pick("\n", "\r\n", "\n\n").join(lines)) == plain


@given(JOBS)
def test_group_reporting_changes_no_file_or_thread(job):
    def threads(grouped):
        words = [f"--{name}={value}" for name, value in {**job, "group_reporting": grouped}.items()]
        blocks = sb.from_fio(["--name=j", *words]).jobs.values()
        return sum(b.threads for b in blocks), {(p, b.size) for b in blocks for p in b.paths}

    assert threads(1) == threads(0)


ODD = st.sampled_from(["", "0", "1", "2", "4k", "50%", "0%", ",", "1,0", "4k/0", "1p", "9" * 20])


@settings(max_examples=400)
@given(
    st.sampled_from(["read", "randrw", "write"]),
    st.dictionaries(
        st.sampled_from(sorted(options.HONOURED)),
        ODD | st.text('0123456789kms%,:/-()*^.x$"\\ ', max_size=8) | st.text(max_size=4),
        max_size=3,
    ),
)
def test_any_value_gives_a_plan_or_a_refusal(pattern, chosen):
    words = ["--name=a", "--size=1m", f"--rw={pattern}", *(f"--{n}={v}" for n, v in chosen.items())]
    with suppress(sb.Refused), warnings.catch_warnings(action="ignore"):
        assert sb.from_fio(words).jobs


@given(st.text("[]=\n\r ;#${}aglobinclude\0", max_size=30))
def test_any_text_gives_a_plan_or_a_refusal(text):
    with suppress(sb.Refused), warnings.catch_warnings(action="ignore"):
        assert sb.from_fio("[a]\nsize=1m\n" + text).jobs
