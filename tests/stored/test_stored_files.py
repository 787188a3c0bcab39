"""What earlier releases stored opens whole. Stored baselines and test files are tested beside
their own code."""

import json
from pathlib import Path

import pytest

import storbench as sb
from beds.access import remains
from storbench.s3 import journal

FORMAT_1 = Path(__file__).with_name("format-1")


def assert_holds(new, old, field=""):
    """A later release may add keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value, f"{field}.{key}")
    elif isinstance(old, list):
        for one, other in zip(new, old, strict=True):
            assert_holds(one, other, field)
    else:
        assert new == (pytest.approx(old, rel=1e-9) if isinstance(old, float) else old), field


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("*.json")), ids=lambda path: path.stem)
def test_it_gives_what_it_states_and_is_shown(path, tmp_path, cli):
    sb.load(path).save(tmp_path / "again.json")
    assert_holds(json.loads((tmp_path / "again.json").read_text()), json.loads(path.read_text()))
    assert cli("show", path, check=True).stdout


def test_a_journal_is_cleaned_up(minio, bucket, cli):
    place, upload = map(json.loads, (FORMAT_1 / "journal.jsonl").read_text().splitlines())
    place |= {"bucket": bucket, "endpoint_url": minio.endpoint_url}
    client = minio.client()
    client.put_object(Bucket=bucket, Key=f"{place['prefix']}00000000", Body=b"")
    upload[1] = client.create_multipart_upload(Bucket=bucket, Key=upload[0])["UploadId"]
    journal.directory().mkdir(parents=True)
    (journal.directory() / "1.jsonl").write_text(f"{json.dumps(place)}\n{json.dumps(upload)}\n")
    assert "removed 2" in cli("clean", check=True).stdout
    assert remains(minio, bucket) == []
