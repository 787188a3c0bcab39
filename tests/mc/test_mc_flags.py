"""The flags that shape an object: it must come out as the real mc makes it."""

import pytest

from beds.access import mc_host, remains
from beds.host import run

COMPARED = ("ServerSideEncryption", "SSEKMSKeyId", "StorageClass", "Metadata", "CacheControl")
COMPARED += ("ContentType", "ChecksumCRC32C", "ChecksumSHA256")


@pytest.mark.parametrize(
    "flags",
    [
        ["--enc-kms", "tls/storbench={key}", "--checksum", "crc32c", "--sc", "REDUCED_REDUNDANCY"],
        ["--enc-s3", "tls/storbench/", "--md5", "--attr", "Cache-Control=max-age=9;a='b;c';D=e"],
        pytest.param(["--enc-s3", "tls/storbench", "--checksum=SHA256"], marks=pytest.mark.full),
    ],
    ids=lambda flags: flags[0],
)
def test_the_object_is_as_mc_makes_it(minio_tls, cli, peer, tmp_path, monkeypatch, flags):
    monkeypatch.setenv("MC_HOST_tls", mc_host(minio_tls))
    (file := tmp_path / "f.json").write_text("{}")
    words = ["cp", "--insecure", *(flag.format(key=minio_tls.kms_key) for flag in flags), file]
    run(peer("mc"), *words, f"tls/storbench/{tmp_path.name}-theirs")
    done = cli("mc", *words, f"tls/storbench/{tmp_path.name}-ours")
    assert done.returncode == 0, done.stderr
    heads = []
    for side in ("ours", "theirs"):
        where = {"Bucket": "storbench", "Key": f"{tmp_path.name}-{side}"}
        head = minio_tls.client().head_object(**where, ChecksumMode="ENABLED")
        heads.append({name: head[name] for name in COMPARED if head.get(name)})
        minio_tls.client().delete_object(**where)
    assert heads[0] == heads[1]
    assert len(heads[0]) > 1


@pytest.mark.full
def test_encryption_by_variable_applies_and_never_to_part_of_a_copy(minio, bucket, cli, tmp_path):
    (tmp_path / "f").write_text("data")
    words = ["mc", "cp", "-r", f"{tmp_path}/", f"local/{bucket}"]
    env = {"MC_HOST_local": mc_host(minio)}
    for place, message in (
        (f"local/{bucket}/f", "only part of this copy"),
        ("x/y", "prefix covers"),
    ):
        assert message in cli(*words, env={**env, "MC_ENC_S3": place}).stderr
    assert remains(minio, bucket) == []
    assert cli(*words, env={**env, "MC_ENC_S3": f"local/{bucket}"}).returncode == 0
    assert minio.client().head_object(Bucket=bucket, Key="f")["ServerSideEncryption"] == "AES256"
