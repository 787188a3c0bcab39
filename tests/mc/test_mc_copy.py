"""`storbench mc cp` on a real MinIO, with the real mc as its reference."""

import json
import os
import re
import subprocess
import sys

import pytest

import storbench as sb
from beds import disk_directory
from beds.access import mc_host
from beds.host import run
from beds.proxy import meddling_proxy, refusal
from beds.trees import awkward_tree, fingerprint, large_file, small_files
from storbench.dialects.mc import to_work
from storbench.minio import MinioServer
from storbench.s3 import store
from storbench.s3.access import Aliases


@pytest.fixture(autouse=True)
def _local_alias(minio, monkeypatch, disk_dir):
    monkeypatch.setenv("MC_HOST_local", mc_host(minio))
    monkeypatch.chdir(disk_dir)


def listing(minio, bucket, prefix=""):
    pages = minio.client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return {e["Key"].removeprefix(prefix): e["Size"] for e in pages.search("Contents[]") if e}


def copy(*words, **options):
    """As the command does, without starting a process."""
    with Aliases() as aliases:
        paths = [word for word in words if word != "-r"]
        return sb.run(to_work(paths, aliases, recursive="-r" in words, **options))


def make_files(top, *names):
    for name in names:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(name)


@pytest.mark.parametrize(
    "make",
    [
        awkward_tree,
        pytest.param(
            lambda top: large_file(top / "large", 1000), marks=pytest.mark.full, id="large"
        ),
        pytest.param(lambda top: small_files(top, 10_000), marks=pytest.mark.full, id="many"),
    ],
)
def test_a_round_trip_is_identical_and_laid_out_as_by_mc(cli, minio, bucket, disk_dir, make):
    make(disk_dir / "dataset")
    original = fingerprint(disk_dir / "dataset")
    up = cli("mc", "cp", "--recursive", "dataset", f"local/{bucket}/", timeout=900)
    down = cli("mc", "cp", "--recursive", f"local/{bucket}", "dataset-download", timeout=900)
    for done in (up, down):
        assert done.returncode == 0, done.stderr
        assert re.match(rf"copied {len(original):,} files?, .*B/s", done.stdout)
        assert re.search(r"wall [\d.]+ s, user [\d.]+ s, system [\d.]+ s", done.stdout)
    expected = {f"{bucket}/dataset/{name}": digest for name, digest in original.items()}
    assert fingerprint(disk_dir / "dataset-download") == expected
    run("mc", "cp", "-q", "--recursive", f"local/{bucket}", "by-mc")
    assert fingerprint(disk_dir / "by-mc") == expected


UPLOADS = [
    "f B/",
    "f B/k",
    "f B/old",
    "-r f B/k",
    "-r d B/k",
    "-r d/ B/k",
    "f d/a B/k/",
    "-r d/s f B/",
]


@pytest.mark.parametrize("words", UPLOADS)
def test_uploads_get_the_keys_that_mc_gives(minio, bucket, disk_dir, words):
    make_files(disk_dir, "f", "d/a", "d/s/b")
    for side in ("ours", "mc"):
        minio.client().put_object(Bucket=bucket, Key=f"{side}/old/x", Body=b"")
    copy(*words.replace("B", f"local/{bucket}/ours").split())
    run("mc", "cp", "-q", *words.replace("B", f"local/{bucket}/mc").split())
    assert listing(minio, bucket, "ours/") == listing(minio, bucket, "mc/") != {"old/x": 0}


DOWNLOADS = [
    "B/top D/new",
    "B/top D",
    "-r B/top D/new",
    "-r B/ D",
    "-r B/p D/new",
    "-r B/p/ B/top D",
]


@pytest.mark.parametrize("words", DOWNLOADS)
def test_downloads_get_the_paths_that_mc_gives(minio, bucket, disk_dir, words):
    for key in ("top", "p/a", "p/q/b"):
        minio.client().put_object(Bucket=bucket, Key=key, Body=key.encode())
    for side in ("ours", "mc"):
        (disk_dir / side).mkdir()
    copy(*words.replace("D", "ours").replace("B", f"local/{bucket}").split())
    run("mc", "cp", "-q", *words.replace("D", "mc").replace("B", f"local/{bucket}").split())
    assert fingerprint(disk_dir / "ours") == fingerprint(disk_dir / "mc") != {}


def test_sources_may_be_in_several_buckets(minio, bucket, disk_dir):
    minio.client().put_object(Bucket=bucket, Key="a", Body=b"1")
    minio.client().put_object(Bucket=minio.bucket, Key=bucket, Body=b"2")
    minio.client().put_object(Bucket=bucket, Key=bucket, Body=b"3")
    other = f"local/{minio.bucket}/{bucket}"
    for second, message in [(other, "2 sources would"), (f"{other}-absent", "not an object")]:
        with pytest.raises(sb.Refused, match=message):
            copy(f"local/{bucket}/{bucket}", second, "out")
    copy(f"local/{bucket}/a", other, "out")
    minio.client().delete_object(Bucket=minio.bucket, Key=bucket)
    assert fingerprint(disk_dir / "out").keys() == {"a", bucket}


def test_boto3_makes_the_same_round_trip(bucket, disk_dir):
    large_file(awkward_tree(disk_dir / "d") / "parts", 11)
    copy("-r", "d", f"local/{bucket}", client="boto3", part_size="5M")
    copy("-r", f"local/{bucket}/d/", "out", client="boto3", part_size="5M")
    assert fingerprint(disk_dir / "out") == fingerprint(disk_dir / "d")


def test_a_listing_that_falters_still_gives_each_key_once(
    minio, bucket, disk_dir, bed, monkeypatch
):
    make_files(disk_dir, *(f"d/{name} +" for name in "abcde"))
    copy("-r", "d", f"local/{bucket}")
    refused = []

    def falter(request, forward):
        if "continuation-token" in request.target and not refused:
            refused.append(request)
            return refusal(503, "SlowDown")
        return forward(request)

    monkeypatch.setattr(store, "PAGE_SIZE", 2)
    proxy = bed(meddling_proxy(minio.endpoint_url, falter))
    monkeypatch.setenv("MC_HOST_local", mc_host(minio, proxy))
    assert copy("-r", f"local/{bucket}/d/", "out").ops == 5
    assert refused
    assert fingerprint(disk_dir / "out") == fingerprint(disk_dir / "d")


def test_https_trusts_the_certificates_that_mc_does(minio_tls, disk_dir, monkeypatch):
    make_files(disk_dir, "f")
    monkeypatch.setenv("MC_HOST_safe", mc_host(minio_tls))
    monkeypatch.setenv("MC_CONFIG_DIR", str(disk_dir))
    place = f"safe/{minio_tls.bucket}/{disk_dir.name}"
    with pytest.raises(sb.Refused, match="TLS failed"):
        copy("f", place)
    (disk_dir / "certs/CAs").mkdir(parents=True)
    (disk_dir / "certs/CAs/ca.crt").symlink_to(minio_tls.ca_bundle)
    copy("f", place)
    copy(place, "g")
    minio_tls.client().delete_object(Bucket=minio_tls.bucket, Key=disk_dir.name)
    assert (disk_dir / "g").read_text() == "f"


def test_its_flags_and_ours_are_honoured(cli, minio, bucket, disk_dir):
    large_file(disk_dir / "-big", 17)
    flags = [
        "--max-workers=3",
        "--disable-multipart",
        "--no-color",
        "--dp",
        "--accept=client-bound",
    ]
    limit = ["--require", "throughput >= 900GB/s", "--save", "out.json"]
    done = cli("mc", "-q", "cp", *flags, *limit, "--", "-big", f"local/{bucket}")
    assert done.returncode == 1, done.stderr
    assert "-" not in minio.client().head_object(Bucket=bucket, Key="-big")["ETag"]
    saved = (disk_dir / "out.json").read_text()
    assert json.loads(saved)["total"]["bytes"] == 17 * 2**20
    assert minio.secret_key not in saved + done.stdout + done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("f absent B/", "absent: No such file"),
        ("f d B/", "add --recursive"),
        ("f d/f B/", "2 sources would each become f"),
        ("f typo/bucket", "the aliases are .*local"),
        ("B/a B/b", "from store to store"),
        ("f local", "names no bucket"),
        ("f s3://bucket", "not a URL"),
        ("f", "a source and a target"),
    ],
)
def test_a_bad_copy_is_refused_before_anything_moves(minio, bucket, disk_dir, words, message):
    make_files(disk_dir, "f", "d/f")
    with pytest.raises(sb.Refused, match=message):
        copy(*words.replace("B", f"local/{bucket}").split())
    assert listing(minio, bucket) == {}


def test_a_secret_of_odd_characters_works_wherever_mc_takes_it(disk_dir, monkeypatch):
    make_files(disk_dir, "f")
    with disk_directory() as directory:
        server = MinioServer(parent=directory)
        server.secret_key = "p@ss/w+rd #%41?&\"\\'\u00e9"
        with server:
            monkeypatch.setenv("MC_HOST_env", mc_host(server))
            monkeypatch.setenv("MC_CONFIG_DIR", str(directory / "mc"))
            run(
                "mc",
                "alias",
                "set",
                "file",
                server.endpoint_url,
                server.access_key,
                server.secret_key,
            )
            for alias in ("env", "file"):
                run("mc", "cp", "-q", "f", f"{alias}/storbench/mc-{alias}")
                copy("f", f"{alias}/storbench/ours-{alias}")
            assert len(listing(server, "storbench")) == 4


def test_a_copy_loads_no_library_that_it_can_do_without(bucket, disk_dir):
    make_files(disk_dir, "f")
    command = [sys.executable, "-X", "importtime", "-m", "storbench", "mc", "cp"]
    for ends in (["f", f"local/{bucket}"], [f"local/{bucket}/f", "g"]):
        done = subprocess.run([*command, *ends], capture_output=True, text=True, check=True)
        loaded = {line.rpartition(" ")[2] for line in done.stderr.splitlines()}
        assert not loaded & {"rich", "botocore.compat", "pandas"}
    assert os.path.exists("g")


def test_a_tilde_that_the_shell_left_is_a_name(minio, bucket, disk_dir, monkeypatch):
    make_files(disk_dir, "~/stray", "home/private")
    monkeypatch.setenv("HOME", str(disk_dir / "home"))
    copy("-r", "~", f"local/{bucket}")
    assert [*listing(minio, bucket)] == ["~/stray"]
