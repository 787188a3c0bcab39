"""Uploads and downloads against a real MinIO, with real mc as the judge of layout."""

import filecmp
import os
import subprocess
from pathlib import Path

import pytest

import storbench as sb
from beds.access import mc_host

MIB = 2**20
AWKWARD = ["plain.txt", "empty", "a b+c%20d", "ü/日本語?#&=.json", "-x/'q\"<>*", "n\nl", "x" * 255]


def write_tree(top, names):
    for size, name in enumerate(names):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(b"" if name == "empty" else os.urandom(1 + size % 50 * 100))


def read_tree(top):
    found = {str(p.relative_to(top)): p for p in Path(top).rglob("*")}
    return {name: path.read_bytes() if path.is_file() else None for name, path in found.items()}


def keys(minio, bucket, prefix=""):
    listed = minio.client().list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
    return {e["Key"].removeprefix(prefix): e["ETag"] for e in listed}


@pytest.fixture
def mc(peer, minio, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    alias = mc_host(minio)

    def copy(*args):
        command = [peer("mc"), "cp", "--quiet", *args]
        subprocess.run(command, env={**os.environ, "MC_HOST_m": alias}, check=True)

    return copy


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("data", "/"),
        ("data/", ""),
        ("./data/ü", "/new"),
        ("data/.", "/new/"),
        ("data/plain.txt", "/renamed"),
        ("data/plain.txt", "/new/"),
        ("data/plain.txt", "/old"),
    ],
)
def test_uploads_get_the_keys_that_mc_gives(mc, minio, bucket, tmp_path, source, target):
    write_tree(tmp_path / "data", AWKWARD)
    for who in ("mc", "sb"):
        minio.client().put_object(Bucket=bucket, Key=f"{who}/old/there", Body=b"")
    mc(*["--recursive"] * os.path.isdir(source), source, f"m/{bucket}/mc{target}")
    sb.run(sb.Upload(source, f"s3://{bucket}/sb{target}"))
    assert keys(minio, bucket, "sb") == keys(minio, bucket, "mc")


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("", "new"),
        ("/", "new"),
        ("/data", "old"),
        ("/data/", "new/deeper/"),
        ("/data/ü", "new"),
        ("/data/plain.txt", "renamed"),
        ("/data/plain.txt", "new/"),
        ("/data/plain.txt", "old"),
    ],
)
def test_downloads_get_the_paths_that_mc_gives(mc, bucket, tmp_path, source, target):
    write_tree(tmp_path / "data", AWKWARD[:-1])  # mc's own draft name would be too long
    sb.run(sb.Upload("data", f"s3://{bucket}"))
    for who in ("mc", "sb"):
        (tmp_path / who / "old" / "data").mkdir(parents=True)
        (tmp_path / who / "old" / "data" / "plain.txt").write_text("replaced, if it is a target")
    mc(*["--recursive"] * ("." not in source), f"m/{bucket}{source}", f"mc/{target}")
    sb.run(sb.Download(f"s3://{bucket}{source}", f"sb/{target}"))
    assert read_tree("sb") == read_tree("mc")


def test_a_tree_comes_back_identical_and_alone(minio, bucket, tmp_path):
    write_tree(tmp_path / "data", AWKWARD)
    write_tree(tmp_path / "data-old", ["sibling"])
    (tmp_path / "data" / "large").write_bytes(os.urandom(11 * MIB))
    up = sb.run(sb.Upload(tmp_path / "data", f"s3://{bucket}", part_size="5M", threads=2))
    sb.run(sb.Upload(tmp_path / "data-old", f"s3://{bucket}"))
    down = sb.run(sb.Download(f"s3://{bucket}/data", tmp_path / "back", part_size="5M"))
    assert os.listdir(tmp_path / "back") == ["data"]
    assert read_tree(tmp_path / "back" / "data") == read_tree(tmp_path / "data")
    assert (up.ops, up["put.part"].ops) == (down.ops, down["get.part"].ops) == (8, 3)
    assert up.counters["retries"] == 0
    head = minio.client().head_object(Bucket=bucket, Key="data/plain.txt")
    assert head["ContentType"] == "text/plain"


def test_a_replaced_file_stays_private(minio, bucket, tmp_path):
    minio.client().put_object(Bucket=bucket, Key="new", Body=b"new")
    (tmp_path / "file").touch(0o600)
    sb.run(sb.Download(f"s3://{bucket}/new", tmp_path / "file"))
    assert read_tree(tmp_path) == {"file": b"new"}
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


def test_a_download_replaces_a_link_as_mc_does_and_not_what_it_points_to(mc, minio, bucket):
    minio.client().put_object(Bucket=bucket, Key="new", Body=b"new")
    Path("other").write_text("precious")
    os.mkfifo("pipe")
    for name, target in {"mc": "other", "sb": "other", "special": "pipe"}.items():
        os.symlink(target, name)
    mc(f"m/{bucket}/new", "mc")
    sb.run(sb.Download(f"s3://{bucket}/new", "sb"))
    assert [Path(name).read_text() for name in ("mc", "sb", "other")] == ["new", "new", "precious"]
    with pytest.raises(sb.Refused, match="not a file"):
        sb.run(sb.Download(f"s3://{bucket}/new", "special"))


def test_a_link_can_not_lead_a_download_outside(minio, bucket, tmp_path):
    minio.client().put_object(Bucket=bucket, Key="link/file", Body=b"new")
    write_tree(tmp_path, ["outside/file", "inside/other"])
    (tmp_path / "inside" / "link").symlink_to(tmp_path / "outside")
    before = read_tree(tmp_path)
    with pytest.raises(sb.Refused, match="leads out of"):
        sb.run(sb.Download(f"s3://{bucket}/", tmp_path / "inside"))
    assert read_tree(tmp_path) == before


def test_what_can_not_be_copied_is_refused_untouched(minio, bucket, tmp_path):
    url = f"s3://{bucket}"
    write_tree(tmp_path / "bad", ["fine", os.fsdecode(b"latin-\xe9")])
    (tmp_path / "hollow").mkdir()
    for workload, message in [
        (sb.Upload(tmp_path / "missing", url), "No such file"),
        (sb.Upload(tmp_path / "hollow", url), "nothing to copy"),
        (sb.Upload(tmp_path / "bad", url), rf"{tmp_path}/bad/latin-\\xe9: .*UTF-8"),
        (sb.Upload(tmp_path / "bad", url, recursive=False), "--recursive"),
        (sb.Download(f"{url}/missing", tmp_path / "back"), "nothing to copy"),
    ]:
        with pytest.raises(sb.Refused, match=message):
            sb.run(workload)
    assert keys(minio, bucket) == {}
    assert not (tmp_path / "back").exists()


def test_mc_too_refuses_a_name_that_is_not_utf8_and_ours_may_be_given_a_key(mc, bucket):
    name = os.fsdecode(b"latin-\xe9")
    Path(name).write_bytes(b"1")
    with pytest.raises(subprocess.CalledProcessError):
        mc(name, f"m/{bucket}/")
    sb.run(sb.Upload(name, f"s3://{bucket}/named"))
    sb.run(sb.Download(f"s3://{bucket}/named", f"{name}.back"))
    assert Path(f"{name}.back").read_bytes() == b"1"


@pytest.mark.full
def test_one_file_of_1000_mib(bucket, disk_dir):
    with open(disk_dir / "large", "wb") as file:
        for _ in range(100):
            file.write(os.urandom(10 * MIB))
    assert sb.run(sb.Upload(disk_dir / "large", f"s3://{bucket}")).bytes == 1000 * MIB
    sb.run(sb.Download(f"s3://{bucket}/large", disk_dir / "back"))
    assert filecmp.cmp(disk_dir / "large", disk_dir / "back", shallow=False)


@pytest.mark.full
def test_ten_thousand_small_files(bucket, disk_dir):
    write_tree(disk_dir / "data", [f"{i % 37}/{i}" for i in range(10_000)])
    assert sb.run(sb.Upload(disk_dir / "data", f"s3://{bucket}")).ops == 10_000
    sb.run(sb.Download(f"s3://{bucket}/data/", disk_dir / "back"))
    assert read_tree(disk_dir / "back") == read_tree(disk_dir / "data")


def test_a_download_has_no_payload_to_sign():
    assert "signed_payload" in sb.Upload.options().keys() - sb.Download.options().keys()
    with pytest.raises(sb.Refused, match="does not apply"):
        sb.Download("s3://bucket", "out", signed_payload=True)


def test_a_tilde_is_the_home_directory(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "file").write_bytes(b"1")
    sb.run(sb.Upload("~/file", f"s3://{bucket}"))
    sb.run(sb.Download(f"s3://{bucket}/file", "~/back"))
    assert (tmp_path / "back").read_bytes() == b"1"
    assert sb.Block("~/file").path == f"{tmp_path}/file"
