"""What a terminal of 80 columns, or a pipe, is shown."""

import re
import subprocess

import pytest
from explore.made_sweeps import depth_sweep, two_options
from gates.made_results import made
from hypothesis import given
from hypothesis import strategies as st

import storbench as sb
from beds import ROOT

STORED = ROOT / "tests/stored/format-1"
FIGURE = r"\d[\d,.]* (?:[kKMG]i?B(?:/s)?|[num]?s)\b"


@pytest.fixture(autouse=True)
def _usual_width(monkeypatch):
    monkeypatch.delenv("COLUMNS")


def widest(text):
    return max(map(len, text.splitlines()))


def assert_fits_whole(subject, monkeypatch):
    narrow = str(subject)
    with monkeypatch.context() as patch:
        patch.setenv("COLUMNS", "1000")
        wide = str(subject)
    assert widest(narrow) <= 80, narrow
    assert sorted(set(re.findall(FIGURE, narrow))) == sorted(set(re.findall(FIGURE, wide)))
    assert set(narrow.split()) == set(wide.split())


@pytest.mark.parametrize(
    "kind", ["result", "plan", "store", "cluster", "sweep", "search", "validation", "gates"]
)
def test_every_kind_of_file_fits_and_loses_nothing(kind, monkeypatch):
    assert_fits_whole(sb.load(STORED / f"{kind}.json"), monkeypatch)


def test_plans_with_long_names_sweeps_and_comparisons_fit(disk_dir, monkeypatch):
    job = sb.Block(disk_dir, engine="null", pattern="randrw", duration=0.05, warmup=0)
    for length in (8, 20, 60):
        name = "j" * length
        plan = sb.run(sb.Plan({name: job}, {"other": job}))
        assert_fits_whole(plan.with_limits(f"{name}.p99 <= 1ns", "other.iops >= 1"), monkeypatch)
    options = {"queue_depth": [1, 2], "block_size": ["4k"], "read_percent": [70], "threads": [1]}
    assert_fits_whole(sb.sweep(job, **options), monkeypatch)
    assert_fits_whole(depth_sweep(), monkeypatch)
    assert_fits_whole(two_options(), monkeypatch)
    assert_fits_whole(sb.compare(plan, plan), monkeypatch)


@given(st.data())
def test_any_table_fits_and_keeps_every_figure(data):
    from storbench.views.document import Table
    from storbench.views.terminal import plain_text

    labels, numbers = data.draw(st.integers(1, 5)), data.draw(st.integers(0, 12))
    words = st.lists(st.text("abc", min_size=1, max_size=25), min_size=1, max_size=3).map(" ".join)
    figure = st.integers(1, 10**6).map("{:,} MiB/s".format)
    row = st.tuples(*[words] * labels, *[figure] * numbers, words)
    rows = data.draw(st.lists(row, min_size=1, max_size=3))
    text = plain_text([Table(["h"] * (labels + numbers + 1), rows, labels, remarks=True)])
    assert widest(text) <= 80
    assert sorted(re.findall(FIGURE, text)) == sorted(c for r in rows for c in r[labels:-1])


@pytest.mark.parametrize(
    "words",
    [
        ["block", ".", "--size=4M", "--duration=0.1", "--require=p99.9 <= 1ns", "--quiet"],
        ["inspect", "."],
        ["qualify", "--list"],
    ],
    ids=lambda words: words[0],
)
def test_a_command_fits_on_both_streams(cli, disk_dir, words):
    done = cli(*words, cwd=disk_dir, capture_output=False, stdout=-1, stderr=subprocess.STDOUT)
    assert widest(done.stdout) <= 80, done.stdout


@pytest.mark.parametrize("unit", ["MB/s", "GB/s", "MiB/s"])
def test_throughput_keeps_to_the_unit_of_its_limit(unit):
    job = sb.Block("f", engine="null", block_size="1M", max_rate="5k", duration=0.1)
    text = str(sb.run(job).with_limits(f"throughput >= 1{unit}"))
    assert set(re.findall(r"[kKMGT]i?B/s", text)) == {unit}


def test_a_unit_that_is_asked_for_wins_and_a_sweep_keeps_to_its_limit(cli, tmp_path):
    job = ["block", "f", "--engine=null", "--duration=0.1", "--block-size=1M", "--max-rate=5k"]
    limit = "--require=throughput >= 1MB/s"
    cli(*job, limit, "--save=r.json", cwd=tmp_path)
    shown = cli("show", "r.json", "--unit=MiB/s", cwd=tmp_path).stdout
    assert re.search(r"(?m)^read .* MiB/s", shown)
    swept = cli("sweep", *job, "--threads=1,2", limit, "--status-interval=0.1")
    for table_or_status in (swept.stdout, swept.stderr):
        assert set(re.findall(r"[kKMGT]i?B/s", table_or_status)) == {"MB/s"}
    runs = made().with_limits("throughput >= 1MB/s")
    assert set(re.findall(r"[kKMGT]i?B/s", str(sb.compare(runs, runs)))) == {"MB/s"}


def test_a_fix_that_is_too_long_for_a_line_can_still_be_pasted():
    from storbench.qualification.inspection import AdvisedSetting, Inspection

    target, name = "iqn.2023-01.net.windows.core.blob.elasticsan.es-abc:volume", "node.session.x"
    fix = f"iscsiadm -m node -T {target} -o update -n {name} -v 262144"
    settings = [
        AdvisedSetting(name, "1", "262144", fix),
        AdvisedSetting(
            "node.conn[0].iscsi.MaxRecvDataSegmentLength", None, "262144", "", applies=False
        ),
        AdvisedSetting("multipath", "on 31 of 32 sessions", "round-robin 0", "see the paths"),
    ]
    text = str(Inspection(path="/mnt", storage={"devices": []}, product="SAN", settings=settings))
    assert widest(text) <= 80
    assert re.search(r"(?m)^MaxRecvDataSegmentLength .* not applicable$", text)
    assert fix in re.sub(r" \\\n +", " ", text)


def test_a_size_is_shown_as_it_was_given():
    job = sb.Block("f", engine="null", duration=0.05)
    assert "over 100 GB," in str(sb.run(job.replace(size="100GB")))
    assert "over 100 GiB," in str(sb.run(job.replace(size="100G")))


def test_what_only_repeats_is_left_out():
    job = sb.Block("f", engine="null", duration=0.05)
    text = str(sb.run({"random-read": job, "b": job}))
    assert text.count("randread,") == 1
    assert re.search(r"(?m)^random-read +\d", text)
    store = sb.load(STORED / "store.json")
    assert "get.ttfb" in store.jobs["load"].by_op
    assert "ttfb" not in str(store)  # its objects are so small that the last byte follows at once
    plan = str(sb.load(STORED / "plan.json"))
    assert re.search(r"(?m)^b write.service +304 us", plan)  # it differs, but its rates don't


def test_a_plan_says_which_job_of_how_many_and_the_time_left(capsys):
    job = sb.Block("f", engine="null", duration=0.1, warmup=0)
    # The first job ends long before its duration, which is all that can be known beforehand.
    stages = {"a": job.replace(duration=600, ops=10)}, {"b": job, "c": job}
    sb.run(sb.Plan(*stages), progress=True)
    sb.run(sb.Plan(job, job.replace(duration=None, ops=10)), progress=True)
    sb.run(job, repeat=2, progress=True)
    sb.run(job, progress=True)
    assert capsys.readouterr().err.splitlines() == [
        "job 1 of 3, about 10 min left: a",
        "jobs 2 to 3 of 3, about 1 s left: b and 1 more",
        "job 1 of 2, over 1 s left: job1",
        "job 2 of 2: job2",
        "run 1 of 2, about 1 s left",
        "run 2 of 2, about 1 s left",
    ]


def test_qualify_says_so_too_while_it_finds_a_depth(cli, disk_dir):
    (suite := disk_dir / "s.toml").write_text(
        '[defaults]\nblock_size = "1M"\n[jobs.a]\n[jobs.b]\nfind_depth = true\n'
    )
    done = cli("qualify", disk_dir, "--suite", suite, "--size=8M", "--duration=0.1")
    places = re.findall(r"(?m)^(.*), about \d+ s left: (\w)$", done.stderr)
    assert places == [("tuning job 2 of 2", "b"), ("job 1 of 2", "a"), ("job 2 of 2", "b")]
