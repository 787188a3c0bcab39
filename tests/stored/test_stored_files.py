"""What earlier releases stored opens whole. Stored test files are tested beside their own code."""

import json
from pathlib import Path

import pytest

import storbench as sb
from beds.access import remains
from storbench.base import forms
from storbench.gates import baselines
from storbench.gates.file import SavedGates, SavedOutcome
from storbench.results.file import SavedCheck, to_json
from storbench.results.metadata import SavedDetails, SavedEnvironment
from storbench.s3 import journal

FORMAT_1 = Path(__file__).with_name("format-1")  # saved by 860a0b0
RELEASES = (FORMAT_1, Path(__file__).with_name("387a3c6"))
FILES = sorted(path for release in RELEASES for path in release.glob("*.json"))
by_name = {"ids": lambda path: f"{path.parent.name}-{path.stem}"}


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


@pytest.mark.parametrize(
    "path", [p for p in FILES if p.stem not in ("baseline", "gates")], **by_name
)
def test_it_gives_what_it_states_and_is_shown(path, tmp_path, cli):
    sb.load(path).save(tmp_path / "again.json")
    assert_holds(json.loads((tmp_path / "again.json").read_text()), json.loads(path.read_text()))
    assert cli("show", path, check=True).stdout


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_baseline_is_saved_again_unchanged(release, tmp_path):
    entries = baselines.read_baseline(release / "baseline.json")
    baselines.update_baseline(tmp_path / "again.json", entries)
    assert (tmp_path / "again.json").read_text() == (release / "baseline.json").read_text()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_the_plugins_json_gives_what_it_states(release, cli):
    stated = json.loads((release / "gates.json").read_text())
    assert_holds(forms.to_plain(forms.convert(stated, SavedGates)), stated)
    for gate, test in zip(sb.load(release / "gates.json").tests, stated["tests"], strict=True):
        assert (gate.id, gate.verdict, [*gate.notes]) == (
            test["id"],
            test["verdict"],
            test["notes"],
        )
        assert_holds(to_json(gate.result), test["result"])
        assert_holds([forms.to_plain(SavedCheck.of(each)) for each in gate.limits], test["limits"])
        assert_holds(forms.to_plain(SavedOutcome.of(gate.comparison)), test["comparison"])
    assert "test_reads" in cli("show", release / "gates.json", check=True).stdout


def assert_declared(found):
    """A result keeps these as dicts, so no type checker sees a key that the forms lack."""
    if "timeline" in found:
        assert found["details"].keys() <= {*SavedDetails.__struct_fields__}
        assert found["environment"].keys() <= {*SavedEnvironment.__struct_fields__}
    return found


@pytest.mark.parametrize("path", FILES, **by_name)
def test_the_forms_declare_every_key_that_a_release_saved(path):
    json.loads(path.read_text(), object_hook=assert_declared)


def test_the_forms_declare_every_key_that_a_run_gives(disk_dir, bucket, tmp_path):
    block = sb.Block(disk_dir, pattern="write", size="64k", verify=True, op_log=tmp_path / "ops")
    files = sb.Files(disk_dir, files=4, duration=0.1)
    store = sb.S3(f"s3://{bucket}", objects=2, object_size="1k", duration=0.1)
    sb.run(sb.Plan(block, files, store)).save(tmp_path / "r.json")
    json.loads((tmp_path / "r.json").read_text(), object_hook=assert_declared)
    assert len(sb.load(tmp_path / "r.json").jobs) == 3


def test_a_qualification_keeps_its_verdict_and_its_plain_dicts():
    result = sb.load(RELEASES[1] / "qualification.json")
    assert result.verdict == "fail"
    assert [check.limit for check in result.limits if not check.holds] == ["log.sync.p50 < 1us"]
    assert result.details["qualified"]["promises"] == {"iops": "100 IOPS"}
    assert {type(result.details), type(result.environment), type(result.workload)} == {dict}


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
