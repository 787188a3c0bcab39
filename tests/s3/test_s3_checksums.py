"""Checksums: MinIO judges those that we send, and boto3 shows how they are to be sent."""

import base64
import os

import pytest

import storbench as sb
from beds.access import remains
from beds.host import unique_name
from beds.proxy import Message, flip_one_bit, meddling_proxy
from storbench.workloads.s3 import CHECKSUMS

BOTH = ["native", "boto3"]
CLIENTS = ["native", pytest.param("boto3", marks=pytest.mark.full)]
MIB = 2**20
# The catalogued check values, of the text 123456789.
CHECK_VALUES = {"crc32": "cbf43926", "crc32c": "e3069283", "crc64nvme": "ae8b14860a799888"}


@pytest.fixture
def source(tmp_path):
    """source(size) is a file of random bytes."""

    def make(size):
        (file := tmp_path / f"{size}.bin").write_bytes(os.urandom(size))
        return file

    return make


@pytest.fixture
def behind(bed, minio):
    return lambda meddle: bed(meddling_proxy(minio.endpoint_url, meddle))


def reaching(server):
    credentials = sb.Credentials(server.access_key, server.secret_key)
    where = {"endpoint_url": server.endpoint_url, "ca_bundle": server.ca_bundle}
    return {"credentials": credentials, **where}


def stored_checksum(server, key, kind):
    head = server.client().head_object(Bucket=server.bucket, Key=key, ChecksumMode="ENABLED")
    return head.get(f"Checksum{kind.upper()}")


@pytest.mark.parametrize("kind", CHECK_VALUES)
def test_each_crc_has_its_check_value(minio, tmp_path, kind):
    (tmp_path / "nine").write_text("123456789")
    key = unique_name()
    sb.run(sb.Upload(tmp_path / "nine", f"{minio.url}/{key}", checksum=kind, **reaching(minio)))
    assert base64.b64decode(stored_checksum(minio, key, kind)).hex() == CHECK_VALUES[kind]


def each_case():
    """Over https the native client sends a trailer, which is the most that can go wrong."""
    for scheme in ("minio", "minio_tls"):
        for client in BOTH:
            for kind in CHECKSUMS:
                is_quick = (scheme, client, kind) == ("minio_tls", "native", "crc32c")
                yield pytest.param(scheme, client, kind, marks=[] if is_quick else pytest.mark.full)


@pytest.mark.parametrize(("scheme", "client", "kind"), list(each_case()))
def test_minio_accepts_ours_and_we_check_its(request, source, tmp_path, scheme, client, kind):
    server = request.getfixturevalue(scheme)
    options = {"checksum": kind, "client": client, "part_size": "5M", **reaching(server)}
    files = [source(size) for size in (0, 1, 70_001, MIB, 2 * MIB + 3, 10 * MIB + 1)]
    place = unique_name()
    assert sb.run(sb.Upload(f"{tmp_path}/", f"{server.url}/{place}", **options)).ops == len(files)
    back = sb.run(sb.Download(f"{server.url}/{place}/", tmp_path / "back", **options))
    for file in files:
        assert (tmp_path / "back" / file.name).read_bytes() == file.read_bytes()
        assert bool(stored_checksum(server, f"{place}/{file.name}", kind)) == (kind != "md5")
        server.client().delete_object(Bucket=server.bucket, Key=f"{place}/{file.name}")
    # All but the empty one, and the largest unless its checksum is of the whole.
    checked = {"md5": 0, "crc64nvme": 5}.get(kind, 4)
    assert back.counters.get("checksums_checked", 0) == checked
    notes = [f.message for f in back.findings if f.code == "unchecked"]
    assert [note[:6] for note in notes] == ([f"{5 - checked} of 5"] if checked < 5 else [])

    load = sb.S3(server.url, op="get=1,put=1", verify=True, objects=4, concurrency=2, **options)
    assert sb.run(load.replace(object_size="1100k", ops=8)).ops == 8


def test_a_body_may_be_signed_or_encoded_as_well(minio_tls):
    puts = sb.S3(minio_tls.url, op="put", object_size="100k", ops=2, **reaching(minio_tls))
    for client in BOTH:
        both = puts.replace(checksum="crc32", signed_payload=True, client=client, concurrency=2)
        assert sb.run(both).ops == 2
        encoded = both.replace(signed_payload=False, headers={"Content-Encoding": "br"})
        assert sb.run(encoded).ops == 2


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("kind", CHECKSUMS)
def test_minio_rejects_a_body_that_was_spoiled_on_the_way(
    minio, bucket, behind, source, client, kind
):
    def spoil(request, forward):
        request.body = request.body and flip_one_bit(request.body)
        return forward(request)

    upload = sb.Upload(source(1000), f"s3://{bucket}", endpoint_url=behind(spoil), client=client)
    with pytest.raises(sb.RunFailed, match=r"400 (XAmzContentChecksumMismatch|BadDigest)"):
        sb.run(upload.replace(checksum=kind))
    assert remains(minio, bucket) == []


@pytest.mark.parametrize("size", [5000, 6 * MIB])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_spoiled_get_is_an_error_and_leaves_no_file(
    minio, bucket, behind, tmp_path, client, size
):
    def spoil(request, forward):
        reply = forward(request)
        reply.body = flip_one_bit(reply.body) if len(reply.body) >= 5000 else reply.body
        return reply

    minio.client().put_object(Bucket=bucket, Key="a", Body=bytes(size), ChecksumAlgorithm="SHA256")
    options = {"endpoint_url": behind(spoil), "client": client, "checksum": "crc32"}
    with pytest.raises(sb.RunFailed, match="does not have the SHA256") as failure:
        sb.run(
            sb.Download(f"s3://{bucket}/a", tmp_path / "a", retries=1, part_size="5M", **options)
        )
    assert failure.value.result.error_kinds == {"checksum": 1}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.full
def test_a_checksum_of_parts_is_not_taken_for_the_objects(bucket, source, tmp_path):
    sb.run(sb.Upload(source(5 * MIB + 1), f"s3://{bucket}/a", checksum="crc32", part_size="5M"))
    whole = sb.run(sb.Download(f"s3://{bucket}/a", tmp_path / "a", checksum="crc32"))
    assert (whole.ops, whole.counters.get("checksums_checked")) == (1, None)


def test_the_headers_are_those_of_boto3s_own_upload(minio, bucket, behind, source):
    def record(request, forward):
        if request.method in ("PUT", "POST"):
            sums = {name: value for name, value in request.headers.items() if "checksum" in name}
            seen.append((request.method, sums, request.body.count(b"<ChecksumCRC32>")))
        return forward(request)

    import boto3
    from boto3.s3.transfer import TransferConfig

    endpoint, file, seen = behind(record), source(5 * MIB + 1), []
    in_parts = TransferConfig(5 * MIB, 1, 5 * MIB)
    boto3.client("s3", endpoint_url=endpoint).upload_file(str(file), bucket, "a", Config=in_parts)
    theirs, seen = seen, []
    options = {"checksum": "crc32", "part_size": "5M", "concurrency": 1}
    sb.run(sb.Upload(file, f"s3://{bucket}/a", endpoint_url=endpoint, **options))
    assert seen == theirs
    assert len(seen) == 4


def as_aws_under_object_lock(request, forward):
    """MinIO itself takes such a put."""
    has_one = any(name.startswith(("content-md5", "x-amz-checksum")) for name in request.headers)
    if request.method != "PUT" or has_one:
        return forward(request)
    said = "Content-MD5 OR x-amz-checksum- HTTP header is required for Put Object requests"
    body = f"<Error><Code>InvalidRequest</Code><Message>{said}</Message></Error>"
    return Message(body.encode(), {}, 400)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_bucket_that_refuses_a_put_without_one_gets_one(bucket, behind, source, client):
    options = {"endpoint_url": behind(as_aws_under_object_lock), "client": client, "retries": 0}
    for size in (10, 5 * MIB + 1):
        result = sb.run(sb.Upload(source(size), f"s3://{bucket}", part_size="5M", **options))
        assert (result.bytes, result.workload["checksum"]) == (size, "md5")


def test_a_load_on_a_locked_bucket_has_one_from_the_start(minio, behind):
    name, client = unique_name(), minio.client()
    client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
    client.put_object_lock_configuration(Bucket=name, ObjectLockConfiguration=lock)
    options = reaching(minio) | {"endpoint_url": behind(as_aws_under_object_lock)}
    result = sb.run(sb.S3(f"s3://{name}", op="put", object_size=9, ops=4, keep=True, **options))
    assert (result.ops, result.workload["checksum"]) == (4, "crc32")
    assert "resent_with_md5" not in result.counters
