"""An error names its likely cause, and never repeats a credential."""

import base64
import gzip
import random
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import boto3
import botocore.session
import pytest
from botocore.credentials import RefreshableCredentials

import storbench as sb
from beds.faulty import etag, xml


def random_text(seed, size):
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()


SECRET, TOKEN = random_text(1, 30), random_text(2, 600)


def load(faulty, **options):
    return sb.S3(faulty.url, **{"object_size": 100, "objects": 2, "concurrency": 1, **options})


def failure(workload):
    with pytest.raises(sb.RunFailed) as caught:
        sb.run(workload)
    return caught.value.result


def test_a_limit_on_writes_to_one_key_names_objects(faulty):
    faulty.inject(
        "put", lambda e: e.error(429, "SlowDown") if e.key in faulty.objects else e.serve()
    )
    assert "raise `objects`" in failure(load(faulty, op="put", ops=10)).reason


@pytest.mark.parametrize(("status", "code"), [(500, "InternalError"), (503, "SlowDown")])
def test_a_routine_error_names_the_error_budget(faulty, status, code):
    faulty.inject("get", lambda exchange: exchange.error(status, code), turns={3})
    assert "max_error_rate" in failure(load(faulty, ops=10)).reason


@pytest.mark.parametrize("says_so", [True, False])
@pytest.mark.parametrize("kind", ["download", "load", "ranges"])
def test_an_object_that_the_store_decompresses_names_its_encoding(faulty, tmp_path, kind, says_so):
    stored = faulty.objects["page"] = gzip.compress(b"text " * 1000)

    def decompress(exchange):
        exchange.send_response(200)
        exchange.send_header("ETag", f"W/{etag(stored)}")
        if says_so:
            exchange.send_header("x-goog-stored-content-encoding", "gzip")
        exchange.end_headers()
        exchange.wfile.write(gzip.decompress(stored))
        exchange.close_connection = True

    faulty.inject("get", decompress)
    existing = sb.S3(faulty.url, existing=True, ops=1, concurrency=1)
    workloads = {
        "download": sb.Download(f"{faulty.url}/page", tmp_path / "page"),
        "load": existing,
        "ranges": existing.replace(range_size=10),
    }
    result = failure(workloads[kind])
    assert result.error_kinds == {"encoding": 1}
    assert "Content-Encoding: gzip" in result.reason


def test_an_encoded_object_that_is_served_as_stored_is_copied_as_stored(faulty, tmp_path):
    stored = faulty.objects["page"] = gzip.compress(b"text " * 1000)
    headers = {"Content_Encoding": "gzip", "x_goog_stored_content_encoding": "gzip"}
    faulty.inject("get", lambda exchange: exchange.reply(200, stored, ETag=etag(stored), **headers))
    sb.run(sb.Download(f"{faulty.url}/page", tmp_path / "page"))
    assert (tmp_path / "page").read_bytes() == stored


def assert_holds_none(result, tmp_path, *secrets):
    result.save(tmp_path / "result.json")
    kept = f"{result} {result.reason} {result.error_kinds} {result.counters} {result.details}"
    kept += (tmp_path / "result.json").read_text()
    assert "[redacted]" in kept
    for secret in secrets:
        assert not [at for at in range(len(secret) - 9) if secret[at : at + 10] in kept]


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda text: quote(text, safe=""),
        lambda text: quote(quote(text, safe=""), safe=""),
        lambda text: "".join(f"&#{ord(c)};" for c in text),
        lambda text: "\n".join(text[at : at + 16] for at in range(0, len(text), 16)),
        lambda text: text[5:25],
    ],
    ids=["plain", "url", "url twice", "entities", "wrapped", "middle"],
)
def test_echoed_credentials_are_not_kept(faulty, tmp_path, spell):
    signatures = []

    def echo(exchange):
        signatures.append(exchange.headers["Authorization"].rpartition("=")[2])
        text = spell([TOKEN, SECRET, signatures[0]][len(signatures) % 3])
        body = xml("Error", Code=text, Message=f"bad request: {text}")
        exchange.reply(500 + 2 * (len(signatures) % 3), body)

    faulty.inject("get", echo)
    credentials = sb.Credentials("key", SECRET, TOKEN)
    result = sb.run(load(faulty, ops=3, max_error_rate=1, credentials=credentials))
    assert all("bad request" in text for text in result.details["error_examples"].values())
    assert_holds_none(result, tmp_path, TOKEN, SECRET, signatures[0])


def test_a_transfer_keeps_none_in_its_retry_counters_or_its_failure(faulty, tmp_path):
    faulty.objects["one"] = b"1"
    faulty.inject("get", lambda e: e.reply(500, xml("Error", Code=TOKEN, Message=TOKEN)))
    credentials = sb.Credentials("key", SECRET, TOKEN)
    result = failure(sb.Download(f"{faulty.url}/one", tmp_path, retries=1, credentials=credentials))
    assert result.counters["retries: 500 [redacted]"] == 1
    assert_holds_none(result, tmp_path, TOKEN)


def test_a_token_that_was_renewed_since_is_not_kept(faulty, tmp_path):
    sent = []

    def renew():
        expiry = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        token = random_text(3, 300) if sent else TOKEN
        return {"access_key": "key", "secret_key": SECRET, "token": token, "expiry_time": expiry}

    def echo_the_first(exchange):
        sent.append(exchange.headers["x-amz-security-token"])
        if sent[-1] == sent[0]:
            return exchange.serve()
        return exchange.reply(400, xml("Error", Code="ExpiredToken", Message=sent[0]))

    session = botocore.session.Session()
    session._credentials = RefreshableCredentials.create_from_metadata(renew(), renew, "test")
    faulty.inject("get", echo_the_first)
    credentials = boto3.Session(botocore_session=session)
    result = failure(load(faulty, duration=60, max_rate=50, credentials=credentials))
    assert sent[0] == TOKEN
    assert_holds_none(result, tmp_path, TOKEN)


@pytest.mark.parametrize("step", ["list", "get"], ids=["before the load", "in the load"])
def test_a_wrapped_secret_is_redacted_and_a_short_one_only_as_a_word(faulty, step):
    wrapped = " ".join(TOKEN[at : at + 6] for at in range(0, 60, 6))
    body = xml("Error", Code="No", Message=f"the latest secret is test: {wrapped}")
    faulty.inject(step, lambda exchange: exchange.reply(400, body), any_client=True)
    with pytest.raises((sb.Refused, sb.RunFailed), match=r"latest secret is \[redacted\]\W+;"):
        sb.run(load(faulty, ops=1, credentials=sb.Credentials("key", "test", TOKEN)))
