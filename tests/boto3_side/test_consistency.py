"""`validate --consistency` on MinIO, and on models that get one thing wrong."""

import itertools
import json
import random
import re
import signal
import subprocess
import threading
import time
from collections import Counter

import pytest

import storbench as sb
from beds import conditional as faults
from beds.access import remains
from beds.conditional import Conditional, answering, caching, conditional, ignoring, second_endpoint
from beds.host import VENV_BIN
from beds.providers import AWS, R2, Google, Refusal
from beds.proxy import meddling_proxy, refusal
from storbench.base.progress import Progress
from storbench.cli.status import exit_status
from storbench.validation import consistency, racing
from storbench.validation.checks import CheckRow
from storbench.validation.consistency import CONSISTENCY_CHECKS, ConsistencyRow
from storbench.validation.run import check_consistency

PUTS = ("conditional create", "conditional swap")
UPLOADS = ("multipart create", "multipart swap")
CONDITIONS = (*PUTS, *UPLOADS, "counter")
RARE = ("If-Match: missing key", "If-Match: delete")
BYTES = CheckRow("bytes", "ok", "identical", "identical")


@pytest.fixture
def races(provider, bed, monkeypatch):
    """races(fault, *checks) gives their rows, and asserts that nothing was left in the bucket."""

    def run(exchange, *names, profile=AWS, endpoints=1, rounds=20, **options):
        store = conditional(provider(profile), exchange)
        store.throttles = itertools.repeat(None)
        checks = [c._replace(rounds=rounds) for c in CONSISTENCY_CHECKS if c.name in names]
        assert len(checks) == len(names)
        monkeypatch.setattr(consistency, "CONSISTENCY_CHECKS", checks)
        urls = [store.endpoint_url, bed(second_endpoint(store))][:endpoints]
        rows = check_consistency(sb.S3(store.url, endpoint_url=urls, **options), Progress())
        assert store.remains() == []
        return sb.Validation(rows=[BYTES], consistency=rows)

    return run


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(racing, "PAUSES", (0.01,))
    monkeypatch.setattr(consistency, "BACKOFF_SECONDS", 0.03)


def verdicts(validation):
    return {row.verdict for row in validation.consistency}


def first_line(validation):
    return str(validation).partition("\n")[0]


@pytest.mark.parametrize(
    ("check", "fault", "seen"),
    [
        ("conditional create", ignoring("put", "If-None-Match"), "8 of 8 writers won"),
        ("conditional swap", ignoring("put", "If-Match"), "8 of 8 writers won"),
        ("multipart create", ignoring("complete", "If-None-Match"), "8 of 8 writers won"),
        ("multipart swap", ignoring("complete", "If-Match"), "8 of 8 writers won"),
        ("counter", ignoring("put", "If-Match"), "increments lost"),
        ("counter", faults.ChecksThenWrites, "increments lost"),
        *((check, faults.ChecksThenWrites, "writers won") for check in (*PUTS, *UPLOADS)),
        ("conditional create", faults.StoresLosers, "a loser's write was stored"),
        ("conditional swap", faults.DropsWinners, "writers won"),
        ("whole overwrite", faults.OverwritesInPlace, "neither old nor new"),
        ("aborted put", faults.KeepsHalfAPut, "half a put changed the object"),
        ("aborted upload", faults.KeepsAbortedUploads, "an aborted upload was read"),
    ],
)
def test_a_fault_fails_its_check(races, check, fault, seen):
    validation = races(fault, check)
    row = validation[check]
    assert (row.verdict, exit_status(validation)) == ("violated", 1)
    assert seen in row.seen
    assert len(row.requests) >= 2
    assert all(request in str(validation) for request in row.requests)
    assert first_line(validation).startswith(f"NOT SAFE for locks and table commits: {check}")


@pytest.mark.parametrize(
    ("check", "fault", "seen"),
    [
        ("conditional create", faults.LocksEachEndpoint, "2 of 8 writers won"),
        ("read after write", caching("get", "missing"), "a new object was not read"),
        ("read after overwrite", caching("get", "there"), "the new data was not read"),
        ("list after write", caching("list", "missing"), "a new object was not listed"),
        ("delete after write", caching("get", "there"), "a deleted object was read"),
        ("delete after write", caching("list", "there"), "a deleted object was listed"),
    ],
)
def test_a_store_that_is_wrong_only_across_endpoints(races, check, fault, seen):
    assert races(fault, check, rounds=1)[check].verdict == "holds"
    validation = races(fault, check, endpoints=2)
    assert (validation[check].verdict, validation[check].seen) == ("violated", seen)
    assert all(" at http://127.0.0.1:" in request for request in validation[check].requests)
    assert exit_status(validation) == 1


def test_the_rarer_conditions_only_have_their_rows(races):
    class Lax(Conditional):
        def check_condition(self):
            if self.current and self.step != "delete":
                super().check_condition()

    assert verdicts(races(Conditional, *RARE, rounds=1)) == {"holds"}
    validation = races(Lax, "conditional swap", *RARE, rounds=1)
    assert [row.verdict for row in validation.consistency] == ["holds", "violated", "violated"]
    assert (exit_status(validation), first_line(validation)[:5]) == (0, "SAFE ")


@pytest.mark.parametrize(("status", "code"), [(501, "NotImplemented"), (412, "PreconditionFailed")])
def test_a_refused_condition_is_told_from_an_ignored_one(races, status, code):
    validation = races(answering(status, code), *(CONDITIONS if status == 501 else PUTS))
    assert (verdicts(validation), exit_status(validation)) == ({"unsupported"}, 1)
    assert first_line(validation).endswith("conditional create is refused as unsupported")


def test_a_store_without_uploads_can_be_safe(races):
    fault = answering(501, "NotImplemented", lambda exchange: exchange.step == "create")
    validation = races(fault, "conditional create", "multipart create", rounds=1)
    assert (validation["multipart create"].verdict, exit_status(validation)) == ("untested", 0)


@pytest.mark.parametrize("status", [409, 200])
def test_other_answers_to_a_loser_are_legal(races, status):
    """Completing an upload may give its error after a status of 200."""

    class Conflicts(Conditional):
        def check_condition(self):
            try:
                super().check_condition()
            except Refusal:
                raise Refusal(status, "ConditionalRequestConflict") from None

    checks = UPLOADS if status == 200 else (*PUTS, "counter")
    assert verdicts(races(Conflicts, *checks, rounds=1)) == {"holds"}


class LosesReplies(Conditional):
    """A third of the raced requests take effect, and then lose their reply or get a 5xx."""

    def reply(self, status, body=b"", **headers):
        dice = self.server.notes.setdefault("dice", random.Random(1)).random()
        if not self.is_raced or self.step in ("list", "bucket", "abort") or dice > 1 / 3:
            return super().reply(status, body, **headers)
        return self.reset() if dice < 1 / 6 else super().reply(500 if dice < 1 / 4 else 503)


@pytest.mark.parametrize(
    ("checks", "rounds"),
    [
        (("conditional swap", "counter"), 2),
        pytest.param([c.name for c in CONSISTENCY_CHECKS], 20, marks=pytest.mark.full),
    ],
)
def test_lost_replies_are_no_violation_and_no_write_is_sent_twice(
    races, monkeypatch, checks, rounds
):
    monkeypatch.setattr(racing, "PAUSES", (0.001,))
    bodies = Counter()

    class Counts(LosesReplies):
        def answer(self):
            if self.step == "put" and self.has_condition and self.current:
                bodies[self.body] += 1
            return super().answer()

    validation = races(Counts, *checks, rounds=rounds)
    assert verdicts(validation) == {"holds"}
    assert validation["counter"].seen.endswith("throttled or lost")
    assert max(bodies.values()) == 1


def test_lost_replies_do_not_hide_an_ignored_condition(races, monkeypatch):
    class Both(LosesReplies):
        def check_condition(self):
            pass

    monkeypatch.setattr(racing, "PAUSES", (0.001,))
    assert verdicts(races(Both, *PUTS, "counter")) == {"violated"}


@pytest.mark.parametrize(("status", "code"), [(503, "SlowDown"), (429, "TooManyRequests")])
def test_a_store_that_only_throttles_is_not_called_safe(races, impatient, status, code):
    validation = races(answering(status, code), *CONDITIONS)
    assert (verdicts(validation), exit_status(validation)) == ({"untested"}, 3)
    assert first_line(validation).startswith("NOT TESTED")
    assert validation["counter"].seen == f"{status} {code}"
    assert "safe" not in str(validation).lower()
    with pytest.raises(AssertionError, match="NOT TESTED"):
        validation.require()


def test_a_race_that_was_throttled_whole_is_run_again(races):
    """Latecomers alone would find nothing wrong with this store."""
    conditional_requests = itertools.count()

    class Warms(faults.ChecksThenWrites):
        def answer(self):
            is_raced = self.step == "put" and self.has_condition
            if is_raced and next(conditional_requests) < racing.WRITERS:
                raise Refusal(503, "SlowDown")
            return super().answer()

    assert verdicts(races(Warms, "conditional create", rounds=1)) == {"violated"}


def test_only_the_raced_request_has_the_condition(races):
    methods = set()

    class Notes(Conditional):
        def serve(self):
            if self.has_condition:
                methods.add(self.command)
            super().serve()

    races(Notes, *PUTS, rounds=1)
    assert methods == {"PUT"}


def test_each_endpoint_flag_counts(cli, provider, bed):
    store = provider(AWS)
    urls = [store.endpoint_url, bed(second_endpoint(store))]
    load = ["--op=head", "--objects=2", "--object-size=1", "--ops=4", "--concurrency=2"]
    done = cli("s3", store.url, *load, "--save=-", *(f"--endpoint-url={url}" for url in urls))
    assert json.loads(done.stdout)["workload"]["endpoint_url"] == urls


def test_a_violation_is_a_fail_whatever_went_untested():
    rows = [ConsistencyRow("a", "untested", "503"), ConsistencyRow("b", "violated", "lost")]
    assert exit_status(sb.Validation(rows=[BYTES], consistency=rows)) == 1


def test_a_throttled_check_is_no_pass_and_a_failed_one_is_in_the_first_line():
    held = [ConsistencyRow("counter", "holds", "1 round")]
    throttled = CheckRow("ranges", "untested", "503 SlowDown", "identical", "503 SlowDown")
    validation = sb.Validation(rows=[BYTES, throttled], consistency=held)
    assert exit_status(validation) == 3
    assert validation.conclusion() == "INVALID: 1 check could not be tested"
    validation.rows.append(CheckRow("multipart", "failed", "wrong data", "wrong data"))
    assert exit_status(validation) == 1
    assert first_line(validation).endswith("but another check FAILED: multipart")


def test_a_short_duration_gives_one_round(races):
    assert races(Conditional, "conditional swap", duration="1ms").consistency[0].seen == "1 round"


@pytest.mark.full
@pytest.mark.parametrize("profile", [R2, Google])
def test_one_write_a_second_is_waited_for(races, profile):
    checks = [check.name for check in CONSISTENCY_CHECKS]
    assert verdicts(races(Conditional, *checks, profile=profile, rounds=1)) == {"holds"}
    ignores = ignoring("put", "If-None-Match")
    assert verdicts(races(ignores, "conditional create", profile=profile)) == {"violated"}


def test_a_store_that_hangs_is_given_up_on(races, monkeypatch):
    class Hangs(Conditional):
        def serve(self):
            return self.stall() if self.has_condition else super().serve()

    monkeypatch.setattr(racing, "TOTAL_SECONDS", 0.5)
    began = time.monotonic()
    assert verdicts(races(Hangs, *CONDITIONS, timeout=1)) == {"untested"}
    assert time.monotonic() - began < 20


def test_writers_start_together_on_connections_of_their_own(races):
    ports, together = [], threading.Barrier(racing.WRITERS, timeout=20)

    class Meets(Conditional):
        def serve(self):
            if self.has_condition and not self.server.notes:
                ports.append((self.is_second, self.client_address[1]))
                together.wait()
                self.server.notes["met"] = True
            super().serve()

    assert verdicts(races(Meets, "conditional create", endpoints=2, rounds=1)) == {"holds"}
    assert len(set(ports)) == racing.WRITERS
    assert sum(is_second for is_second, _ in ports) == racing.WRITERS // 2


def test_evidence_is_saved_as_text_and_without_secrets(races, tmp_path):
    class Echoes(Conditional):
        def check_condition(self):
            pass

        def reply(self, status, body=b"", **headers):
            if self.is_raced and self.step == "put":
                headers["ETag"] = f'"<script>{self.headers["x-amz-security-token"]}"'
            super().reply(status, body, **headers)

    credentials = sb.Credentials("anyone", "unchecked-secret", "a-session-token-to-hide")
    validation = races(Echoes, "conditional swap", credentials=credentials)
    validation.save(saved := tmp_path / "saved.json")
    assert sb.load(saved).consistency == validation.consistency
    assert "<script>" in str(validation)
    assert "<script>" not in validation._repr_html_()
    assert "token-to-hide" not in saved.read_text() + str(validation)


@pytest.mark.parametrize(
    ("key", "fault", "line", "status"),
    [
        ("report", ignoring("put", "If-None-Match"), "NOT SAFE", 0),
        ("report", answering(503, "SlowDown"), "NOT TESTED", 0),
        ("require", Conditional, "SAFE", 0),
        ("require", ignoring("put", "If-None-Match"), "NOT SAFE", 1),
        ("require", answering(503, "SlowDown"), "NOT TESTED", 3),
    ],
)
def test_a_suite_reports_it_or_requires_it(
    provider, monkeypatch, impatient, tmp_path, capsys, key, fault, line, status
):
    store = conditional(provider(AWS), fault)
    store.throttles = itertools.repeat(None)
    monkeypatch.setattr("storbench.validation.run._rows", lambda *_: [BYTES])
    monkeypatch.setattr(consistency, "CONSISTENCY_CHECKS", CONSISTENCY_CHECKS[:1])
    monkeypatch.setattr(consistency, "CHECK_SECONDS", 0)
    (suite := tmp_path / "own.toml").write_text(
        f'kind = "s3"\nvalidate = true\nconsistency = "{key}"\n'
        '[jobs.look]\nop = "head"\nobject_size = 1\nobjects = 4\nops = 8\nconcurrency = 1\n'
    )
    sb.qualify(store.url, suite).save(saved := tmp_path / "saved.json")
    result = sb.load(saved)
    assert (exit_status(result), result.ops) == (status, 0 if status else 8)
    assert re.search(f"(?<!NOT ){line} for locks", str(result) + capsys.readouterr().err)
    assert store.remains() == []


def test_without_the_flag_nothing_is_saved_of_it(tmp_path):
    sb.Validation(rows=[BYTES]).save(saved := tmp_path / "saved.json")
    assert "consistency" not in saved.read_text() + str(sb.load(saved))


@pytest.mark.full
def test_minio_is_safe_and_its_versioned_bucket_is_left_as_it_was(cli, minio, bucket, bed):
    client = minio.client()
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    client.put_object(Bucket=bucket, Key="data/precious", Body=b"1")
    second = bed(meddling_proxy(minio.endpoint_url, lambda request, forward: forward(request)))
    urls = [f"--endpoint-url={url}" for url in (minio.endpoint_url, second)]
    done = cli("validate", f"s3://{bucket}/data", "--consistency", "--save=-", *urls)
    assert (done.returncode, done.stderr[:14]) == (0, "SAFE for locks")
    assert json.loads(done.stdout)["endpoint_url"] == f"{minio.endpoint_url}, {second}"
    rows = json.loads(done.stdout)["consistency"]
    assert {row["check"] for row in rows if row["verdict"] != "holds"} == set(RARE)
    assert remains(minio, bucket) == ["data/precious"]


@pytest.mark.full
def test_throttling_of_plain_checks_and_of_races_gives_status_3(minio, bucket, bed, impatient):
    def throttle(request, forward):
        is_raced_write = "/consistency/" in request.target and request.method in ("PUT", "POST")
        is_range = request.headers.get("range") == "bytes=0-9999"
        return refusal(503, "SlowDown") if is_raced_write or is_range else forward(request)

    url = bed(meddling_proxy(minio.endpoint_url, throttle))
    validation = sb.validate(f"s3://{bucket}", consistency=True, endpoint_url=url)
    assert (validation["bytes"].verdict, validation["ranges"].verdict) == ("ok", "untested")
    assert (verdicts(validation), exit_status(validation)) == ({"untested"}, 3)
    assert first_line(validation).startswith("NOT TESTED")
    assert remains(minio, bucket) == []


@pytest.mark.full
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_in_a_race_of_uploads_leaves_nothing(cli, minio, bucket, bed, ending):
    minio.client().put_bucket_versioning(
        Bucket=bucket, VersioningConfiguration={"Status": "Enabled"}
    )
    completing, over = threading.Event(), threading.Event()

    def stall(request, forward):
        if request.method != "POST" or "if-none-match" not in request.headers:
            return forward(request)
        completing.set()
        over.wait(100)

    url = bed(meddling_proxy(minio.endpoint_url, stall))
    words = ["validate", f"s3://{bucket}", "--consistency", "--endpoint-url", url]
    with subprocess.Popen([VENV_BIN / "storbench", *words], stdout=subprocess.PIPE) as process:
        assert completing.wait(100)
        process.send_signal(ending)
        printed = process.communicate(timeout=30)[0]
    over.set()
    if ending == signal.SIGINT:
        assert (process.returncode, printed[:10]) == (130, b"NOT TESTED")
    else:
        assert remains(minio, bucket)
        cli("clean", check=True)
    assert remains(minio, bucket) == []
