"""Latency, clients, appended runs and the limits of an import; and the files that are not read."""

import json
import math
import random
import resource
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

import storbench as sb
from beds.host import wait_until
from storbench.stored import load_kind

TESTS = Path(__file__).parents[1]
REPORTS = TESTS / "stored/reports"


def report(name):
    return json.JSONDecoder().raw_decode((REPORTS / name).read_text())[0]


@pytest.fixture
def load(tmp_path):
    def loaded(*parts):
        texts = (part if isinstance(part, str) else json.dumps(part, indent=1) for part in parts)
        (tmp_path / "report").write_text("\n".join(texts))
        return sb.load(tmp_path / "report")

    return loaded


@pytest.fixture
def fio(peer, tmp_path):
    def run(*options):
        command = [peer("fio"), "--output-format=json", *options]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60)

    return run


def test_time_spent_in_submitting_is_latency_too():
    result = sb.load(REPORTS / "fio-latency-in-submit.json")
    assert (result.latency.min, result.latency.mean, result.latency.max) == (0.01, 0.02, 0.06)
    assert math.isnan(result.latency.p99)
    assert "--lat_percentiles=1" in result.findings[0].message
    with pytest.raises(sb.Refused, match="lacks it"):
        result.require("p99 < 1ms")


def timing(nanoseconds, percents=()):
    figures = {"min": np.min, "max": np.max, "mean": np.mean, "stddev": np.std}
    known = {name: float(figure(nanoseconds)) for name, figure in figures.items()}
    ranks = {f"{p:f}": float(np.percentile(nanoseconds, p)) for p in percents}
    return known | ({"percentile": ranks} if ranks else {})


def test_a_percentile_is_that_of_the_whole_latency_or_is_absent(load):
    chance, data, kept = np.random.default_rng(1), report("fio-latency-in-submit.json"), []
    for _ in range(100):
        completion = chance.lognormal(13, chance.uniform(0.1, 1), 20_000)
        blocked = chance.random(20_000) < 10 ** chance.uniform(-4, 0)
        submit = 10 ** chance.uniform(3, 5) + blocked * 10 ** chance.uniform(3, 8)
        data["jobs"][0]["read"] |= {
            "slat_ns": timing(submit),
            "clat_ns": timing(completion, [50, 99, 99.9]),
            "lat_ns": timing(submit + completion),
        }
        latency = load(data).latency
        for percent in (50, 99, 99.9):
            kept.append(not math.isnan(value := latency.percentile(percent)))
            if kept[-1]:
                whole = np.percentile(submit + completion, percent) / 1e9
                assert value == pytest.approx(whole, rel=0.1)
    assert 0.3 < np.mean(kept) < 0.9


def test_a_histogram_of_completions_does_not_stand_in_either(load):
    data = report("fio-latency-in-submit.json")
    data["jobs"][0]["read"]["clat_ns"]["bins"] = {"500": 500}
    assert math.isnan(load(data).latency.p42)


@pytest.mark.parametrize("untimed", [[], ["slat"], ["lat"], ["lat", "slat"]], ids=str)
def test_buffered_libaio_does_its_reads_in_submit(fio, load, untimed):
    flags = [f"--disable_{kind}=1" for kind in untimed]
    text = fio("--name=a", "--size=16M", "--bs=256k", "--ioengine=libaio", *flags)
    whole, latency = json.loads(text)["jobs"][0]["read"]["lat_ns"], load(text).latency
    assert math.isnan(latency.p50)
    assert latency.mean == pytest.approx(whole["mean"] / 1e9 or math.nan, nan_ok=True)


def test_a_blocking_engines_completion_time_is_its_whole_call(load):
    data = report("fio-appended-runs.json")
    figures = data["jobs"][0]["read"]
    figures["clat_ns"] = timing(cached := np.arange(400, 900), [99])
    figures["lat_ns"] = timing(cached + 300)
    assert load(data).latency.p99 == pytest.approx(894e-9, rel=0.01)
    figures["lat_ns"] = timing(cached + 300_000)  # as when it waits for an offload thread
    assert math.isnan(load(data).latency.p99)
    del figures["lat_ns"]
    assert load(data).latency.max == 899e-9


def test_clients_become_hosts_with_fios_own_sum(tmp_path):
    sb.load(REPORTS / "fio-3.39-two-clients.json").save(tmp_path / "copy.json")
    result = sb.load(tmp_path / "copy.json")
    job = result.jobs["rd"]
    assert (result.iops, result.latency.p99, job["read"].latency.p99) == (2000, 0.002, 0.002)
    assert (job.workload["threads"], job.workload["direct"]) == (2, True)
    for hosts in (result.hosts, job.hosts):
        assert {name: (host.iops, host.latency.p99) for name, host in hosts.items()} == {
            "host-a": (1000, 0.002),
            "host-b": (1000, 0.002),
        }


def test_the_stages_of_clients_ran_together_whatever_their_order_and_clocks(load):
    data = report("fio-two-clients-two-stages.json")
    a_reads, a_writes, b_reads, b_writes = data["client_stats"]
    for entry, start in ((a_reads, 0), (a_writes, 10), (b_reads, 3600), (b_writes, 3610)):
        entry["job_start"] = (data["timestamp"] + start) * 1000
    for order in ([a_reads, a_writes, b_reads, b_writes], [b_reads, a_reads, a_writes, b_writes]):
        result = load(data | {"client_stats": order})
        assert {name: job.iops for name, job in result.jobs.items()} == {"rd": 2000, "wr": 1000}
        assert (result.seconds, result.hosts["host-b"].seconds) == (20, 20)
    assert load(data | {"client_stats": [a_reads, b_reads | {"jobname": "other"}]}).iops == 2000


def test_the_sum_of_several_jobs_gives_no_one_job_its_percentiles(load):
    data = report("fio-3.39-two-clients.json")
    first, second, total = data["client_stats"]
    total["read"] |= {"total_ios": 40_000}
    others = [entry | {"jobname": "other"} for entry in (first, second)]
    result = load(data | {"client_stats": [first, second, *others, total]})
    assert result.latency.p99 == 0.002
    assert math.isnan(result.jobs["rd"].latency.p99)


def test_the_sum_is_plotted_where_a_hosts_clones_give_no_percentiles(load):
    data = report("fio-3.39-two-clients.json")
    first, second, total = data["client_stats"]
    total["read"] |= {"total_ios": 40_000}
    result = load(data | {"client_stats": [first, first, second, second, total]})
    assert math.isnan(result.hosts["host-a"].latency.p99)
    assert max(result.plot("percentiles").lines[0].get_ydata()) == 0.002


def test_a_client_that_sent_nothing_leaves_the_run_incomplete(load):
    data = report("fio-3.39-two-clients.json")
    result = load(data | {"client_stats": data["client_stats"][:1]})
    assert result.with_limits("iops > 1").verdict == "invalid"
    assert "host-b sent no figures" in result.reason


@pytest.fixture
def fio_server(peer, tmp_path):
    """fio_server() starts one on loopback, and gives its port."""
    servers = []

    def start():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [peer("fio"), f"--server=127.0.0.1,{port}"]
        servers.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL))
        listening = f"0100007F:{port:04X} 00000000:0000 0A"
        wait_until(lambda: listening in Path("/proc/net/tcp").read_text(), "fio's server")
        return port

    yield start
    for server in servers:
        server.kill()
        server.wait()


@pytest.mark.parametrize("status", [[], ["--status-interval=300ms"]], ids=str)
def test_real_clients_each_count_once(fio, fio_server, load, tmp_path, status):
    words = []
    for port in (ports := [fio_server(), fio_server()]):
        (tmp_path / f"{port}.fio").write_text(
            f"[global]\nfilename={port}\nsize=256k\nrate_iops=100\nlat_percentiles=1\n"
            "[rd]\nnumjobs=2\n[wr]\nstonewall\nrw=write\nio_size=64k\n"
        )
        words += [f"--client=127.0.0.1,{port}", *status, f"{port}.fio"]
    result = load(text := fio(*words))
    assert result.valid
    assert {name: job.ops for name, job in result.jobs.items()} == {"rd": 256, "wr": 32}
    assert {name: host.ops for name, host in result.hosts.items()} == {
        f"127.0.0.1:{port}": 144 for port in ports
    }
    assert result.jobs["rd"].workload["threads"] == 4
    if not status:
        total = json.loads(text[text.index("{") :])["client_stats"][-1]["read"]
        assert result.jobs["rd"].iops == pytest.approx(total["iops"])
        assert result.jobs["rd"].latency.p99 == total["lat_ns"]["percentile"]["99.000000"] / 1e9


def test_appended_runs_are_stages():
    result = sb.load(REPORTS / "fio-appended-runs.json")
    assert {name: job.iops for name, job in result.jobs.items()} == {"rd": 1000, "wr": 500}
    assert result.seconds == 20


@pytest.mark.parametrize("has_start", [True, False], ids=["with job_start", "before job_start"])
def test_status_reports_are_told_from_a_second_run_of_the_same_job(fio, load, has_start):
    job = ["--name=a", "--size=256k", "--rate_iops=150", "--status-interval=150ms"]
    text = fio(*job) + fio(*job)
    assert text.count("fio version") > 2
    result = load(text if has_start else text.replace("job_start", "unknown"))
    assert {name: job.ops for name, job in result.jobs.items()} == {"a": 64, "a-2": 64}


def test_status_reports_from_a_ramp_are_no_run_of_their_own(fio, load):
    timed = ["--time_based", "--runtime=400ms", "--ramp_time=400ms", "--status-interval=200ms"]
    assert list(load(fio("--name=a", "--size=1M", "--rate_iops=100", *timed)).jobs) == ["a"]


def test_a_signal_spoils_only_its_own_run(load):
    first = report("fio-appended-runs.json")
    result = load("fio: terminating on signal 2", first, first | {"timestamp": 1700000060})
    assert [job.status for job in result.jobs.values()] == ["interrupted", "complete"]


@pytest.mark.parametrize("option", ["--stats=0", "--create_only=1"])
def test_a_job_that_measures_nothing_is_left_out(fio, load, option):
    result = load(fio("--size=64k", "--name=fill", option, "--name=b", "--stonewall"))
    assert (list(result.jobs), result.valid) == (["b"], True)
    result.require("iops > 1")
    with pytest.raises(sb.Refused, match="no job with figures"):
        load(fio("--size=64k", "--name=fill", option))


@pytest.mark.parametrize(
    ("content", "kind", "remedy"),
    [
        (REPORTS / "fio-normal.txt", "fio's text report", "--output-format=json"),
        (REPORTS / "fio-terse.txt", "fio's terse report", "--output-format=json"),
        (b"2;a;0;0;1024;512000;128000;2;0", "fio's terse report", "--output-format=json"),
        (b"500, 4096, 0, 4096, 0\n", "a log of fio's", "--output-format=json"),
        ("\r\nCommand Line: diskspd -d1 t.dat".encode("utf-16"), "DiskSpd's text", "-Rxml"),
        (b"<Profile><TimeSpans/></Profile>", "a DiskSpd profile", "-Rxml"),
        (b"\x28\xb5\x2f\xfd\x04\x00\x11", "warp's data", "storbench warp"),
        (b"idx\tthread\top\tclient_id\n", "warp's data", "storbench warp"),
        (b'{"v": 2, "by_op_type": {}}', "warp's data", "storbench warp"),
        (b"Report: GET. Concurrency: 20. Ran: 5s", "warp's text report", "storbench warp"),
        (TESTS / "gates/baseline-format-1.json", "a baseline", "--storbench-json"),
        (TESTS / "stored/format-1/validation.json", "a validation", "storbench show"),
        (TESTS / "stored/format-1/journal.jsonl", "the journal", "--save"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_read_is_named_with_what_to_give(tmp_path, content, kind, remedy):
    (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.read_bytes())
    with pytest.raises(sb.Refused, match=f"{kind}.*{remedy}"):
        load_kind(tmp_path / "f", ["result"])


def test_our_own_logs_are_named_too(cli, tmp_path):
    flags = ["--engine=null", "--size=1M", "--ops=9", "--live=live", "--op-log=log"]
    assert cli("block", ".", *flags, cwd=tmp_path).returncode == 0
    for name, kind in (("live", "written by --live"), ("log", "a log of operations")):
        with pytest.raises(sb.Refused, match=f"{kind}.*--save"):
            sb.load(tmp_path / name)


DISKSPD = (REPORTS / "diskspd-F-O-depth.xml").read_text()


def test_diskspds_shared_threads_have_their_own_depth(load):
    assert load(DISKSPD).jobs["timespan1"].workload["queue_depth"] == 8
    target = DISKSPD[DISKSPD.index("<Target>") : DISKSPD.index("</Targets>")]
    three_targets = DISKSPD.replace(">8<", ">0<").replace(target, target * 3)
    assert load(three_targets).jobs["timespan1"].workload["queue_depth"] == 6


def test_an_interrupted_diskspd_run_says_so(load):
    with pytest.raises(sb.Refused, match="DiskSpd was interrupted"):
        sb.load(REPORTS / "diskspd-interrupted.xml")
    second = DISKSPD.replace("</Results>", "<TimeSpan><Error>Stopped.</Error></TimeSpan></Results>")
    short = DISKSPD.replace("<Targets>", "<Duration>60</Duration><Targets>")
    for text, reason in ((second, "time span 2"), (short, "10 s of its runtime of 60 s")):
        result = load(text)
        assert (result.ops, result.status) == (1000, "interrupted")
        assert reason in result.reason


def test_appended_diskspd_runs_are_stages(load):
    assert list(load(DISKSPD, "a note", DISKSPD).jobs) == ["timespan1", "timespan2"]


@pytest.mark.parametrize(
    ("start", "filling", "mebibytes"),
    [
        ('{"fio version": "fio-3.36", "jobs": [', "{},", 65),
        ('{"fio version": "fio-3.36", "jobs": [', "1.0,", 60),
        ("<Results>", "<a/>", 65),
        ("<Results>", "<a>", 60),
    ],
)
def test_a_large_report_is_refused_within_little_memory(cli, tmp_path, start, filling, mebibytes):
    end = "</Results>" if start == "<Results>" else "{}]}"
    (path := tmp_path / "big").write_text(
        start + filling * (mebibytes * 2**20 // len(filling)) + end
    )
    capped = lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))  # noqa: E731
    done = cli("show", path, preexec_fn=capped, env={"OPENBLAS_NUM_THREADS": "1"})
    path.unlink()
    assert done.returncode == 2
    assert ("limit of 64 MiB" if mebibytes > 64 else "the limit for an import") in done.stderr


def test_too_many_jobs_are_refused(load):
    data = report("fio-appended-runs.json")
    with pytest.raises(sb.Refused, match="over 4,096 jobs"):
        load(data | {"jobs": data["jobs"] * 4097})


def test_any_field_of_a_clients_report_may_be_wrong_or_missing(load):
    chance, refused = random.Random(1), 0
    for _ in range(200):
        holder = data = report("fio-3.39-two-clients.json")
        while True:
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not isinstance(holder[key], dict | list) or chance.random() < 0.1:
                break
            holder = holder[key]
        holder[key] = chance.choice([None, "", "text", -1, 0, 2**61, [], {}])
        if holder[key] is None:
            del holder[key]
        try:
            assert str(load(data))
        except sb.Refused:
            refused += 1
    assert 0 < refused < 200
