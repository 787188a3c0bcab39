"""`validate --consistency` on MinIO behind a proxy that gets one thing wrong."""

import random
import time
from dataclasses import replace

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import storbench as sb
from beds.access import remains
from beds.proxy import meddling_proxy, refusal
from storbench.base.progress import Progress
from storbench.cli.status import exit_status
from storbench.minio import MinioServer
from storbench.validation import consistency
from storbench.validation.run import check_consistency

pytestmark = pytest.mark.full

CONDITIONS = {"if-match", "if-none-match"}
UPLOADS = {"multipart create", "multipart swap"}
CONDITIONAL = {"conditional create", "conditional swap", "counter", *UPLOADS}


def is_conditional(request):
    return request.method != "GET" and CONDITIONS & request.headers.keys()


def is_raced(request):
    return "consistency" in request.target


class Faults:
    """Each method that a test names is a faulty store."""

    def __init__(self, minio):
        self.minio, self.dice, self.cache = minio, random.Random(1), {}

    def signed(self, request, **changes):
        """Anew, and without its conditions."""
        request = replace(request, **changes)
        url = self.minio.endpoint_url + request.target
        fresh = AWSRequest(request.method, url, data=request.body)
        keys = Credentials(self.minio.access_key, self.minio.secret_key)
        S3SigV4Auth(keys, "s3", "us-east-1").add_auth(fresh)
        return replace(request, headers=dict(fresh.headers))

    def strips(self, request, forward):
        return forward(self.signed(request) if is_conditional(request) else request)

    def strips_on_completion(self, request, forward):
        return self.strips(request, forward) if request.method == "POST" else forward(request)

    def answers_400(self, request, forward):
        return refusal(400, "InvalidArgument") if is_conditional(request) else forward(request)

    def checks_then_writes(self, request, forward):
        if is_conditional(request):
            key = request.target.partition("?")[0]
            found = forward(self.signed(request, method="HEAD", target=key, body=b""))
            if found.headers.get("etag") != request.headers.get("if-match"):
                return refusal(412, "PreconditionFailed")
        return self.strips(request, forward)

    def cached(self, request, forward):
        until, reply = self.cache.get(request.target, (0, None))
        if time.monotonic() > until:
            reply = forward(request)
            self.cache[request.target] = time.monotonic() + 1, reply
        return reply

    def stale_reads(self, request, forward):
        is_read = request.method == "GET" and is_raced(request) and "?" not in request.target
        return self.cached(request, forward) if is_read else forward(request)

    def stale_listings(self, request, forward):
        is_listing = is_raced(request) and "list-type" in request.target
        return self.cached(request, forward) if is_listing else forward(request)

    def tears(self, request, forward):
        """A large object is half new while it is being overwritten."""
        if request.method == "PUT" and len(request.body) > 100_000 and is_raced(request):
            self.cache[request.target] = request.body
            reply = forward(request)
            self.cache.pop(request.target, None)
            return reply
        new = self.cache.get(request.target)
        reply = forward(request)
        if new and request.method == "GET" and reply.status == 200:
            reply.body = new[:50_000] + reply.body[50_000:]
        return reply

    def throttles_some(self, request, forward):
        is_throttled = is_raced(request) and self.dice.random() < 0.3
        return refusal(503, "SlowDown") if is_throttled else forward(request)

    def drops_replies(self, request, forward):
        reply = forward(request)
        is_write = is_raced(request) and request.method in ("PUT", "POST")
        return None if is_write and self.dice.random() < 0.3 else reply

    def drops_winners_replies(self, request, forward):
        reply = forward(request)
        return None if is_conditional(request) and reply.status == 200 else reply

    def strips_and_throttles(self, request, forward):
        return self.throttles_some(request, lambda request: self.strips(request, forward))


@pytest.mark.parametrize(
    ("fault", "verdict", "checks", "status"),
    [
        ("strips", "violated", CONDITIONAL, 1),
        ("strips_on_completion", "violated", UPLOADS, 1),
        ("answers_400", "unsupported", CONDITIONAL, 1),
        ("checks_then_writes", "violated", CONDITIONAL, 1),
        ("stale_reads", "violated", {"read after write", "read after overwrite"}, 1),
        ("stale_listings", "violated", {"list after write", "delete after write"}, 1),
        ("tears", "violated", {"whole overwrite"}, 1),
        ("throttles_some", "holds", CONDITIONAL, 0),
        ("drops_replies", "holds", CONDITIONAL, 0),
        ("drops_winners_replies", "untested", {"counter"}, 3),
        ("strips_and_throttles", "violated", CONDITIONAL, 1),
    ],
)
def test_a_faulty_proxy(minio, bucket, bed, monkeypatch, fault, verdict, checks, status):
    named = [check for check in consistency.CONSISTENCY_CHECKS if check.name in checks]
    monkeypatch.setattr(consistency, "CONSISTENCY_CHECKS", named)
    url = bed(meddling_proxy(minio.endpoint_url, getattr(Faults(minio), fault)))
    rows = check_consistency(sb.S3(f"s3://{bucket}", endpoint_url=url), Progress())
    validation = sb.Validation(consistency=rows)
    assert {row.check: row.verdict for row in rows} == dict.fromkeys(checks, verdict)
    assert exit_status(validation) == status
    assert remains(minio, bucket) == []


def forgets_uploads(request, forward):
    is_completion = request.method == "POST" and "uploadId" in request.target
    return refusal(404, "NoSuchUpload") if is_completion else forward(request)


def is_range(request):
    return request.headers.get("range") == "bytes=0-9999"


def cuts_ranges_short(request, forward):
    reply = forward(request)
    return replace(reply, body=reply.body[:-1]) if is_range(request) else reply


def hangs_up_on_ranges(request, forward):
    return None if is_range(request) else forward(request)


def throttles_ranges(request, forward):
    return refusal(503, "SlowDown") if is_range(request) else forward(request)


def throttles_one_client_and_fails_the_other(request, forward):
    if is_range(request) and "amz-sdk-request" in request.headers:
        return refusal(500, "InternalError")
    return throttles_ranges(request, forward)


@pytest.mark.parametrize(
    ("fault", "check", "verdict", "status"),
    [
        (forgets_uploads, "multipart", "failed", 1),
        (cuts_ranges_short, "ranges", "failed", 1),
        (hangs_up_on_ranges, "ranges", "failed", 1),
        (throttles_one_client_and_fails_the_other, "ranges", "failed", 1),
        (throttles_ranges, "ranges", "untested", 3),
    ],
)
def test_races_that_hold_excuse_no_other_check(
    minio, bucket, bed, monkeypatch, fault, check, verdict, status
):
    monkeypatch.setattr(consistency, "CONSISTENCY_CHECKS", consistency.CONSISTENCY_CHECKS[:1])
    url = bed(meddling_proxy(minio.endpoint_url, fault))
    validation = sb.validate(f"s3://{bucket}", consistency=True, endpoint_url=url)
    assert validation["conditional create"].verdict == "holds"
    assert (validation[check].verdict, exit_status(validation)) == (verdict, status)
    assert ("FAILED" in str(validation).partition("\n")[0]) == (status == 1)


def test_two_endpoints_that_are_different_stores(cli, minio, bucket, bed, disk_dir):
    other = MinioServer(parent=disk_dir)
    other.access_key, other.secret_key = minio.access_key, minio.secret_key
    bed(other).client().create_bucket(Bucket=bucket)
    urls = [f"--endpoint-url={store.endpoint_url}" for store in (minio, other)]
    done = cli("validate", f"s3://{bucket}", "--consistency", "--duration=0.1s", *urls)
    assert (done.returncode, "they are different stores" in done.stderr) == (2, True)
    assert remains(minio, bucket) == remains(other, bucket) == []


@pytest.mark.parametrize(("flags", "status"), [(["--consistency"], 3), ([], 2)])
def test_a_store_that_throttles_every_request(cli, minio, bucket, bed, flags, status):
    url = bed(meddling_proxy(minio.endpoint_url, lambda *_: refusal(503, "SlowDown")))
    done = cli("validate", f"s3://{bucket}", f"--endpoint-url={url}", *flags)
    assert done.returncode == status
    assert done.stdout.startswith("NOT TESTED") == (status == 3)
    assert "SlowDown" in done.stdout + done.stderr
