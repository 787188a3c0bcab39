"""Encryption, storage classes and the user's own headers: where they go, and who sees them."""

import json
import os

import pytest

import storbench as sb
from beds.access import remains
from beds.proxy import Message, meddling_proxy, refusal
from storbench.s3 import journal
from storbench.s3.cleanup import new_prefix
from storbench.s3.lease import Lease, Scratch, read_lease
from storbench.s3.store import connect

CLIENTS = ["native", "boto3"]
SMALL = {"object_size": 10, "objects": 4, "ops": 20, "concurrency": 2}
SECRET = "tenant-7f3a9c51e2"


@pytest.mark.parametrize("client", ["native", pytest.param("boto3", marks=pytest.mark.full)])
def test_new_objects_get_them_whole_or_in_parts(minio, bucket, tmp_path, client):
    (tmp_path / "small").write_bytes(b"1")
    (tmp_path / "large").write_bytes(os.urandom(5 * 2**20 + 1))
    options = {
        "sse": f"aws:kms:{minio.kms_key}",
        "storage_class": "REDUCED_REDUNDANCY",
        "headers": {"X-Amz-Meta-Team": "a,  b", "Content-Type": "text/x-own"},
    }
    sb.run(sb.Upload(f"{tmp_path}/", f"s3://{bucket}", part_size="5M", client=client, **options))
    for key in ("small", "large"):
        head = minio.client().head_object(Bucket=bucket, Key=key)
        assert head["ServerSideEncryption"] == "aws:kms"
        assert head["SSEKMSKeyId"].endswith(minio.kms_key)
        assert (head["StorageClass"], head["ContentType"]) == ("REDUCED_REDUNDANCY", "text/x-own")
        assert head["Metadata"] == {"team": "a,  b"}
    mixed = sb.S3(f"s3://{bucket}", op="get,put,head,list,delete", verify=True, **SMALL)
    assert sb.run(mixed.replace(client=client, **options)).ops == 20
    assert remains(minio, bucket) == ["large", "small"]


@pytest.mark.parametrize("client", CLIENTS)
def test_each_request_has_those_that_apply_to_it_signed(minio, bucket, bed, client):
    def requester_pays(request, forward):
        signed = request.headers["authorization"].partition("SignedHeaders=")[2]
        assert ("x-amz-acl" in signed) == ("x-amz-acl" in request.headers)
        seen.add((request.method, "x-amz-acl" in signed, "x-amz-request-payer" in signed))
        return forward(request)

    seen = set()
    endpoint = bed(meddling_proxy(minio.endpoint_url, requester_pays))
    headers = ["x-amz-request-payer: requester", "x-amz-acl=bucket-owner-full-control"]
    load = sb.S3(f"s3://{bucket}", endpoint_url=endpoint, headers=headers, client=client, **SMALL)
    assert sb.run(load.replace(op="get,put,head,list,delete", seed=1)).ops == 20
    others = {(method, False, True) for method in ("GET", "HEAD", "POST", "DELETE")}
    assert seen == {("PUT", True, True), *others}
    assert remains(minio, bucket) == []


def test_a_condition_on_puts_does_not_stop_the_lease(minio, bucket):
    load = sb.S3(f"s3://{bucket}", op="put", headers={"If-None-Match": "*"})
    with connect(load) as store:
        lease = Lease(store, Scratch(prefix := new_prefix(""), has_uploads=False))
        lease.write()
        first = read_lease(store, prefix)
        lease.write()
        assert read_lease(store, prefix).renewed != first.renewed


def test_values_reach_no_result_journal_or_repr(minio, bucket, bed, tmp_path):
    def echo(request, forward):
        journals.extend(path.read_text() for path in journal.directory().glob("*.jsonl"))
        if request.method == "PUT" and not request.target.endswith(".lease"):
            body = f"<Error><Code>No</Code><Message>{request.headers['x-tenant']}</Message></Error>"
            return Message(body.encode(), {}, 400)
        return forward(request)

    journals = []
    endpoint = bed(meddling_proxy(minio.endpoint_url, echo))
    load = sb.S3(f"s3://{bucket}", op="put", endpoint_url=endpoint, **SMALL)
    load = load.replace(headers={"x-tenant": SECRET})
    with pytest.raises(sb.RunFailed, match=r"400 No \(\[redacted\]\)") as failure:
        sb.run(load)
    failure.value.result.save(tmp_path / "result.json")
    assert sb.load(tmp_path / "result.json").workload["headers"] == ["x-tenant"]
    sweep = sb.sweep(load.replace(endpoint_url=None), headers=[{"x-tenant": SECRET}, ()])
    sweep.save(tmp_path / "sweep.json")
    assert len(sb.load(tmp_path / "sweep.json")) == 2
    saved = [file.read_text() for file in tmp_path.iterdir()]
    assert journals
    assert SECRET not in json.dumps([repr(load), str(sweep), *saved, *journals])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"headers": {"x-a": f"{SECRET}\r\nhost: b"}}, "one line of printable ASCII"),
        ({"headers": f"x-a:{SECRET}\n"}, "one line of printable ASCII"),
        ({"headers": {"x-a": " "}}, "not empty"),
        ({"headers": {f"x-a: {SECRET}\r\nx-b": "c"}}, "name may hold only"),
        ({"headers": SECRET}, "NAME:VALUE"),
        ({"headers": {"Host": SECRET}}, "host can't be given"),
        ({"headers": {"Authorization": SECRET}}, "authorization can't be given"),
        ({"headers": {"x-amz-checksum-crc32": SECRET}}, "use `checksum`"),
        ({"headers": {"x-amz-server-side-encryption": SECRET}}, "use `sse`"),
        ({"headers": {"x-amz-copy-source": SECRET}}, "act on other objects"),
        ({"headers": ["X-A:1", f"x-a:{SECRET}"]}, "given twice"),
        ({"headers": [f"x-{n}:1" for n in range(17)]}, "at most 16"),
        ({"headers": {"x-amz-object-lock-legal-hold": "ON"}}, "add `keep`"),
        ({"sse": "aws:kms:a\r\nb: c"}, "use aes256, aws:kms"),
        ({"storage_class": "a\nb"}, "not a storage class"),
        ({"anonymous": True, "profile": "a"}, "give only one"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_ones_are_refused_without_their_value(options, message):
    with pytest.raises(sb.Refused, match=message) as refused:
        sb.S3("s3://bucket", **options)
    assert SECRET not in str(refused.value)


@pytest.mark.full
def test_a_value_typed_without_quotes_is_not_echoed(minio, bucket, cli):
    done = cli("s3", f"s3://{bucket}", "--headers", "x-token:", "hunter2")
    assert (done.returncode, "hunter2" in done.stderr) == (2, False)
    assert "Put quotes" in done.stderr


def test_a_sweep_of_values_that_no_label_shows_is_refused(minio, bucket):
    with pytest.raises(sb.Refused, match="could not be told apart"):
        sb.sweep(sb.S3(f"s3://{bucket}"), headers=["x-a: 1", "x-a: 2"])


def test_clean_takes_the_headers_that_the_bucket_needs(minio, bucket, bed, cli):
    def requester_pays(request, forward):
        pays = request.headers.get("x-amz-request-payer") == "requester"
        return forward(request) if pays else refusal(403, "AccessDenied")

    endpoint = bed(meddling_proxy(minio.endpoint_url, requester_pays))
    command = ["clean", f"s3://{bucket}", "--endpoint-url", endpoint]
    assert "s3:ListBucket" in cli(*command).stderr
    assert cli(*command, "--headers", "x-amz-request-payer:requester").returncode == 0
