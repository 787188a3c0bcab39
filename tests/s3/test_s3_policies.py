"""Keys with few rights: a run that could not clean up is refused first, and any other runs."""

import json
import os
import subprocess

import pytest

import storbench as sb
from beds.access import mc_host, remains
from beds.proxy import meddling_proxy, refusal
from storbench.s3 import journal

PUTS = {"op": "put", "object_size": 10, "ops": 20, "concurrency": 2}


@pytest.fixture
def user_with(peer, minio, bucket, tmp_path):
    """user_with(statement, ...) gives credentials that have that policy."""

    def make(*statements):
        policy = tmp_path / "policy.json"
        policy.write_text(json.dumps({"Version": "2012-10-17", "Statement": statements}))
        user = sb.Credentials(os.urandom(8).hex(), os.urandom(16).hex())
        command = [peer("mc"), "admin", "accesskey", "create", "m", "--policy", policy]
        command += ["--access-key", user.key, "--secret-key", user.secret]
        subprocess.run(command, env={**os.environ, "MC_HOST_m": mc_host(minio)}, check=True)
        return user

    return make


def rule(effect, action, resource="*", **more):
    return {"Effect": effect, "Action": [action], "Resource": [f"arn:aws:s3:::{resource}"], **more}


@pytest.fixture
def user_without(user_with):
    return lambda action: user_with(rule("Allow", "s3:*"), rule("Deny", action))


def set_versioning(minio, bucket, status):
    minio.client().put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": status})


def test_a_user_who_may_not_delete_is_refused_untouched(minio, bucket, user_without):
    with pytest.raises(sb.Refused, match="may not delete"):
        sb.run(sb.S3(f"s3://{bucket}", credentials=user_without("s3:DeleteObject"), **PUTS))
    assert remains(minio, bucket) == []


def test_so_is_one_who_may_not_delete_versions_where_there_are_any(minio, bucket, user_without):
    puts = sb.S3(f"s3://{bucket}", credentials=user_without("s3:DeleteObjectVersion"), **PUTS)
    sb.run(puts)
    assert remains(minio, bucket) == []
    set_versioning(minio, bucket, "Enabled")
    with pytest.raises(sb.Refused, match="s3:DeleteObjectVersion"):
        sb.run(puts)
    assert remains(minio, bucket) == []
    assert list(journal.directory().iterdir()) == []


def test_so_is_one_who_may_not_abort_the_uploads_that_the_run_needs(minio, bucket, user_without):
    puts = sb.S3(f"s3://{bucket}", credentials=user_without("s3:AbortMultipartUpload"), **PUTS)
    assert sb.run(puts).ops == 20
    with pytest.raises(sb.Refused, match="s3:AbortMultipartUpload"):
        sb.run(puts.replace(object_size="6M", part_size="5M", ops=1))
    assert remains(minio, bucket) == []


def as_with_aws_example_policy(request, forward):
    """s3:ListBucket and s3:*Object. On MinIO those would also cover versions."""
    query = request.target.partition("?")[2]
    names = {field.partition("=")[0] for field in query.split("&")}
    if names & {"versions", "versioning", "object-lock", "versionId", "uploads"}:
        return refusal(403, "AccessDenied")
    return refusal(403, "AccessDenied") if b"<VersionId>" in request.body else forward(request)


@pytest.mark.parametrize("status", ["Enabled", "Suspended"])
def test_versioning_that_a_key_may_not_ask_about_is_found(minio, bucket, bed, cli, status):
    endpoint = bed(meddling_proxy(minio.endpoint_url, as_with_aws_example_policy))
    puts = sb.S3(f"s3://{bucket}", endpoint_url=endpoint, **PUTS)
    assert sb.run(puts).ops == 20
    assert remains(minio, bucket) == []

    set_versioning(minio, bucket, status)
    with pytest.raises(sb.Refused, match=r"keeps versions.*The probe left"):
        sb.run(puts)
    assert all(key.endswith(("/absent", ".lease")) for key in remains(minio, bucket))
    cleaned = cli("clean")
    assert (cleaned.returncode, "keeps versions" in cleaned.stderr) == (3, True)
    assert sb.run(puts.replace(keep=True)).ops == 20


@pytest.mark.parametrize("url", ["team", "team/"])
def test_a_key_that_is_confined_to_a_prefix(minio, bucket, user_with, tmp_path, url):
    inside = {"StringLike": {"s3:prefix": ["team/*"]}}
    user = user_with(
        rule("Allow", "s3:ListBucket", bucket, Condition=inside),
        rule("Allow", "s3:*Object", f"{bucket}/team/*"),
    )
    url = f"s3://{bucket}/{url}"
    assert sb.run(sb.S3(url, credentials=user, **PUTS | {"op": "get,put", "objects": 4})).ops == 20
    assert remains(minio, bucket) == []

    minio.client().put_object(Bucket=bucket, Key="team/a", Body=b"data")
    assert sb.run(sb.S3(url, credentials=user, existing=True, ops=3)).bytes == 12
    assert sb.run(sb.Download(url, tmp_path / "out", credentials=user)).bytes == 4


CLIENTS = ["native", pytest.param("boto3", marks=pytest.mark.full)]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_policy_that_demands_encryption(minio, bucket, user_with, tmp_path, client):
    plain = {"Null": {"s3:x-amz-server-side-encryption": ["true"]}}
    user = user_with(rule("Allow", "s3:*"), rule("Deny", "s3:PutObject", Condition=plain))
    puts = sb.S3(f"s3://{bucket}", credentials=user, client=client, **PUTS)
    with pytest.raises(sb.RunFailed, match=r"s3:PutObject.*`sse` sends x-amz-server-side-encr"):
        sb.run(puts)

    with sb.prepare(puts.replace(op="get,put", objects=4, sse="aes256")) as ready:
        assert any(key.endswith(".lease") for key in remains(minio, bucket))
        assert sb.run(ready).ops == 20
    assert remains(minio, bucket) == []

    (tmp_path / "f").write_bytes(b"data")
    sb.run(sb.Upload(tmp_path / "f", puts.url, credentials=user, client=client, sse="aes256"))
    assert minio.client().head_object(Bucket=bucket, Key="f")["ServerSideEncryption"] == "AES256"


@pytest.mark.full
def test_validate_under_a_policy_that_demands_encryption(minio, bucket, user_with):
    plain = {"Null": {"s3:x-amz-server-side-encryption": ["true"]}}
    user = user_with(rule("Allow", "s3:*"), rule("Deny", "s3:PutObject", Condition=plain))
    with pytest.raises(sb.Refused, match="give `sse`"):
        sb.validate(f"s3://{bucket}", credentials=user)
    validation = sb.validate(f"s3://{bucket}", credentials=user, sse=f"aws:kms:{minio.kms_key}")
    assert validation.require()["bytes"].verdict == "ok"
    # MinIO applies the condition to each part, which has no such header.
    for row in (validation["multipart"], validation["error: small parts"]):
        assert (row.verdict, row.note[:17]) == ("unsupported", "the policy denies")
    assert validation["checksums: crc32"][1:3] == ("ok", "returned; parts denied")
    assert remains(minio, bucket) == []
    parts = {**PUTS, "object_size": "6M", "part_size": "5M", "sse": "aes256"}
    with pytest.raises(sb.RunFailed, match="can deny the parts"):
        sb.run(sb.S3(f"s3://{bucket}", credentials=user, **parts))


@pytest.mark.parametrize("option", [{"sse": "aws:kms:absent"}, {"storage_class": "GLACIER"}])
def test_an_option_that_the_store_rejects_is_named(minio, bucket, option):
    with pytest.raises(sb.Refused, match=f"check `{next(iter(option))}`"):
        sb.validate(f"s3://{bucket}", **option)
    with pytest.raises(sb.RunFailed, match=f"check .*`{next(iter(option))}`"):
        sb.run(sb.S3(f"s3://{bucket}", **PUTS, **option))
    assert remains(minio, bucket) == []


def test_validate_refuses_a_user_who_may_not_read(minio, bucket, user_without):
    with pytest.raises(sb.Refused, match="needs s3:GetObject"):
        sb.validate(f"s3://{bucket}", credentials=user_without("s3:GetObject"))
    assert remains(minio, bucket) == []


def test_a_run_has_a_lease_under_a_policy_that_demands_a_storage_class(minio, bucket, user_with):
    other = {"StringNotEquals": {"s3:x-amz-storage-class": ["REDUCED_REDUNDANCY"]}}
    user = user_with(rule("Allow", "s3:*"), rule("Deny", "s3:PutObject", Condition=other))
    gets = sb.S3(f"s3://{bucket}", objects=2, object_size=1, storage_class="REDUCED_REDUNDANCY")
    with sb.prepare(gets.replace(credentials=user)):
        assert any(key.endswith(".lease") for key in remains(minio, bucket))
    assert remains(minio, bucket) == []


def test_one_named_object_needs_no_right_to_list(minio, bucket, user_with):
    for key in ("team/a", "other/b"):
        minio.client().put_object(Bucket=bucket, Key=key, Body=b"data")
    user = user_with(rule("Allow", "s3:GetObject", f"{bucket}/team/*"))
    one = sb.S3(f"s3://{bucket}/team/a", credentials=user, existing=True, ops=3, concurrency=2)
    assert [sb.run(one.replace(client=client)).bytes for client in ("native", "boto3")] == [12, 12]
    for changes, right in [
        ({"url": f"s3://{bucket}/team/"}, "needs s3:ListBucket"),
        ({"op": "list"}, "needs s3:ListBucket"),
        ({"url": f"s3://{bucket}/team/absent"}, "has no object team/absent"),
        ({"url": f"s3://{bucket}/other/b"}, "needs s3:GetObject"),
    ]:
        with pytest.raises(sb.Refused, match=right):
            sb.run(one.replace(**changes))


@pytest.fixture
def open_to_all(minio, bucket, monkeypatch):
    """open_to_all(action, ...) lets anyone do those, and leaves the test without credentials."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def allow(*actions):
        statements = [
            rule("Allow", action, bucket if "Bucket" in action else f"{bucket}/*", Principal="*")
            for action in actions
        ]
        policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
        minio.client().put_bucket_policy(Bucket=bucket, Policy=policy)

    return allow


@pytest.mark.parametrize("client", CLIENTS)
def test_a_public_bucket(minio, bucket, open_to_all, tmp_path, monkeypatch, client):
    minio.client().put_object(Bucket=bucket, Key="d/a b", Body=b"data")
    reads = sb.S3(f"s3://{bucket}", existing=True, ops=3, concurrency=2, client=client)
    with pytest.raises(sb.Refused, match=r"no credentials.*`anonymous`"):
        sb.run(reads)
    with pytest.raises(sb.Refused, match="needs s3:ListBucket"):
        sb.run(reads.replace(anonymous=True))

    open_to_all("s3:GetObject", "s3:ListBucket")
    result = sb.run(reads.replace(anonymous=True))
    assert (result.bytes, result.workload["anonymous"]) == (12, True)
    monkeypatch.setenv("MC_HOST_public", minio.endpoint_url)
    sb.run(sb.Download(f"public/{bucket}/d/", tmp_path, client=client))
    assert (tmp_path / "a b").read_bytes() == b"data"

    open_to_all("s3:GetObject", "s3:ListBucket", "s3:PutObject", "s3:DeleteObject")
    assert sb.run(sb.S3(f"public/{bucket}", client=client, checksum="crc32", **PUTS)).ops == 20
    assert remains(minio, bucket) == ["d/a b"]
