"""Our SigV4 against AWS's vectors and against botocore."""

import hashlib
import json
import re
from datetime import UTC, datetime
from urllib.parse import parse_qsl, quote

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st

import storbench as sb
from storbench import _engine
from storbench.s3 import engine

text = st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=40)
word = st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1, max_size=100)


def botocore_signature(method, target, headers, secret, region):
    request = AWSRequest(method, f"http://{headers['host']}{target}", headers)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = S3SigV4Auth(Credentials("key", secret), "s3", region)
    return signer.signature(
        signer.string_to_sign(request, signer.canonical_request(request)), request
    )


def sign_vector(directory):
    context = json.loads((directory / "context.json").read_text())
    head, _, body = (directory / "request.txt").read_text(encoding="utf-8").partition("\n\n")
    first, *lines = re.split(r"\n(?![ \t])", head.rstrip("\n"))
    method, target = first.removesuffix(" HTTP/1.1").split(" ", 1)
    path, _, query = target.partition("?")
    time, keys = datetime.fromisoformat(context["timestamp"]), context["credentials"]
    digest = hashlib.sha256(body.encode()).hexdigest()
    headers = [(name.lower(), value) for name, value in (line.split(":", 1) for line in lines)]
    headers.append(("x-amz-date", f"{time:%Y%m%dT%H%M%SZ}"))
    if context["sign_body"]:
        headers.append(("x-amz-content-sha256", digest))
    if "token" in keys and not context.get("omit_session_token"):
        headers.append(("x-amz-security-token", keys["token"]))
    who = (keys["access_key_id"], keys["secret_access_key"], context["region"], context["service"])
    what = (method, path, tuple(parse_qsl(query, keep_blank_values=True)), tuple(headers), digest)
    return _engine.sign(*who, int(time.timestamp()), *what)[1][-64:]


def test_the_aws_vectors(shared):
    directories = [path.parent for path in (shared / "data" / "sigv4").glob("*/request.txt")]
    wanted = {f.name: (f / "header-signature.txt").read_text().strip() for f in directories}
    assert len(wanted) == 32
    assert {directory.name: sign_vector(directory) for directory in directories} == wanted


@given(
    key=text,
    query=st.dictionaries(text.filter(bool), text, max_size=5),
    secret=word,
    note=st.lists(word | st.just(" "), max_size=4).map(" ".join),
    time=st.integers(0, 2**32),
)
def test_generated_keys_sign_as_botocore_signs_them(key, query, secret, note, time):
    headers = {
        "x-amz-date": f"{datetime.fromtimestamp(time, UTC):%Y%m%dT%H%M%SZ}",
        "host": "[::1]:9000",
        "x-amz-meta-note": note,
        "x-amz-content-sha256": "UNSIGNED-PAYLOAD",
    }
    what = (f"/bucket/{key}", tuple(query.items()), tuple(headers.items()), "UNSIGNED-PAYLOAD")
    target, authorization = _engine.sign("key", secret, "eu-1", "s3", time, "PUT", *what)
    assert target.partition("?")[0] == quote(f"/bucket/{key}", safe="/~")
    assert dict(parse_qsl(target.partition("?")[2], keep_blank_values=True)) == query
    assert authorization[-64:] == botocore_signature("PUT", target, headers, secret, "eu-1")


def test_the_key_is_derived_again_at_midnight(faulty, monkeypatch):
    faulty.objects["one"] = b"1"
    plain_init = engine.S3Engine.__init__

    def start_before_midnight(*args):
        now = int(datetime.now(UTC).timestamp())
        monkeypatch.setattr(engine, "CLOCK_SHIFT", (-4 - now) % 86400)
        plain_init(*args)

    monkeypatch.setattr(engine.S3Engine, "__init__", start_before_midnight)
    sb.run(sb.S3(faulty.url, existing=True, concurrency=1, rate=5, ops=23))
    for step, target, sent in faulty.seen:
        headers = {name: sent[name] for name in ("host", "x-amz-date", "x-amz-content-sha256")}
        method = "GET" if step == "get" else "HEAD"
        signature = botocore_signature(method, target, headers, "unchecked", "us-east-1")
        assert sent["Authorization"].endswith(signature)
    assert len({sent["x-amz-date"][:8] for _, _, sent in faulty.seen}) == 2
