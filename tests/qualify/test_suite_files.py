"""A suite may come from anyone: what it can't set, and what it can't cost."""

import os
from pathlib import Path

import pytest

import storbench as sb
from beds import MiB
from storbench.qualification.run import Qualification
from storbench.workloads.registry import KINDS

ODD_VALUES = ["1979-05-27", "07:32:00", "nan", "-inf", "[[], {}]", "{a = {b = 1}}", "{a = [1]}"]
ODD_VALUES += ["[]", "''", "true", "[[[1], 2]]", "1e308", "9" * 400, "0x" + "f" * 4000]


@pytest.fixture
def check(disk_dir, tmp_path):
    """Reads a suite as `qualify` does before it touches the target."""

    def check_suite(kind, text):
        (tmp_path / "given.toml").write_text(f"kind = '{kind}'\n{text}\n")
        if kind == "s3":
            Qualification("s3://bucket", tmp_path / "given.toml", endpoint_url="http://127.0.0.1:9")
        else:
            Qualification(disk_dir, tmp_path / "given.toml")

    return check_suite


@pytest.mark.parametrize(
    "line",
    [
        "insecure = true",
        "anonymous = true",
        "addressing = 'virtual'",
        "headers = 'x-amz-acl:public-read'",
    ],
)
@pytest.mark.parametrize("table", ["[jobs.a]\n{}", "[defaults]\n{}\n[jobs.a]"])
def test_a_suite_cannot_say_how_a_store_is_reached(check, table, line):
    with pytest.raises(sb.Refused, match=f"can't set {line.split()[0]}"):
        check("s3", table.format(line))


@pytest.mark.parametrize("kind", ["block", "files", "s3"])
@pytest.mark.parametrize("key", ["cls", "self", "args", "options", "kind", "__class__"])
def test_a_key_that_means_something_to_python_is_an_unknown_option(check, kind, key):
    with pytest.raises(sb.Refused, match=f"has no option {key}"):
        check(kind, f"[jobs.a]\n{key} = 1")


@pytest.mark.parametrize("part", ["a", '"a.\\""', " 'a' ", "1"])
@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "[[{}]]", "x = {{{} = 1}}"])
def test_a_deep_key_is_refused_before_it_is_parsed(check, form, part):
    with pytest.raises(sb.Refused, match="line 2 has a dotted key of over 16 parts"):
        check("block", form.format(".".join([part] * (800_000 // (len(part) + 1)))))


def test_a_job_has_a_size_limit(check):
    with pytest.raises(sb.Refused, match="limit of 16 KiB for a job"):
        check("block", f"[defaults]\ncpus = '{'0-1,' * 5000}'\n[jobs.a]")


@pytest.mark.parametrize("kind", ["block", "files", "s3"])
def test_no_value_of_any_key_gives_a_traceback(check, kind):
    tables = {
        "{}\n[jobs.a]": ["description", "validate", "inspect", "dataset", "defaults"],
        "[jobs.a]\n{}": [*KINDS[kind].workload.options(), "limits", "promise", "find_depth"],
    }
    crashes = []
    for table, keys in tables.items():
        for line in (f"{key} = {value}" for key in keys for value in ODD_VALUES):
            try:
                check(kind, table.format(line))
            except sb.Refused:
                pass
            except Exception as error:
                crashes.append(f"{line[:40]}: {error!r}")
    assert not crashes, "\n".join(crashes)


def qualify_4m(target, tmp_path, job):
    """With consent to overwrite the first 4 MiB."""
    (suite := tmp_path / "given.toml").write_text(
        f"[jobs.a]\npattern = 'write'\nblock_size = '1M'\ndirect = false\npasses = 1\n{job}"
    )
    suite = "etcd" if job == "etcd" else suite
    return sb.qualify(target, suite, size="4M", destroy_data=True, warmup=0)


@pytest.fixture
def target(request, disk_dir):
    """A device or a file of the user's."""
    if request.param == "device":
        return Path(request.getfixturevalue("loop").path)
    (file := disk_dir / "image").write_bytes(os.urandom(16 * MiB))
    return file


@pytest.mark.parametrize(
    ("target", "job"),
    [
        ("device", "etcd"),
        ("device", "offset = '8M'"),
        ("file", "offset = '1M'"),
        ("file", "threads = 2\noffset_increment = '4M'"),
        ("file", "files = 2"),
        ("file", "threads = 2\nfile_per_thread = true"),
        ("file", "open_files = 1\ncreate_on_open = true\nunlink_each_pass = true"),
    ],
    indirect=["target"],
)
def test_a_job_that_would_write_beyond_the_size_is_refused(target, job, tmp_path):
    before = target.read_bytes()
    with pytest.raises(sb.Refused, match="qualify a directory"):
        qualify_4m(target, tmp_path, job)
    assert target.read_bytes() == before


@pytest.mark.parametrize(
    ("target", "job"),
    [
        ("device", "own_file = true"),
        ("device", "own_file = true\nfile_size = '16M'"),
        ("device", "own_file = true\noffset = '1M'\nsize = '3M'"),
        ("file", "file_size = '20M'"),
    ],
    indirect=["target"],
)
def test_any_other_job_stays_within_the_size(target, job, tmp_path):
    before = target.read_bytes()
    qualify_4m(target, tmp_path, job)
    after = target.read_bytes()
    is_changed, is_kept = after != before, after[4 * MiB :] == before[4 * MiB :]
    assert (is_changed, is_kept) == (True, True)
