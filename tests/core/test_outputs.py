"""An output never replaces an input, and keeps what the file that it does replace had."""

import os
import stat
import subprocess
import sys

import pytest

import storbench as sb
from beds.access import mc_host
from beds.host import need_root

NULL = ("block", "nowhere", "--engine=null", "--ops=20", "--accept=null-engine")
NOBODY = 65534


@pytest.fixture(scope="module")
def result():
    return sb.run(sb.Block("nowhere", engine="null", ops=20))


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/deep").mkdir(parents=True)
    for name in ("a.txt", "b.txt", "outside.txt", "bundle.txt", "data/deep/c.txt"):
        (tmp_path / name).write_text(f"precious {name}")
    (tmp_path / "data/link.txt").symlink_to("../outside.txt")
    (tmp_path / "hard.txt").hardlink_to(tmp_path / "data/deep/c.txt")
    return tmp_path


@pytest.mark.parametrize(
    "words",
    [
        "mc cp a.txt b.txt m/faulty/ --save b.txt",
        "mc cp -r data m/faulty/ --save data/deep/c.txt",
        "mc cp -r data m/faulty/ --save hard.txt",
        "mc cp -r a.txt data m/faulty/ --save outside.txt",
        "mc cp m/faulty/a.txt . --save a.txt",
        "mc cp -r m/faulty/ data/ --save data/a.txt",
        "s3 s3://faulty --ca-bundle bundle.txt --save bundle.txt",
        "sweep s3 s3://faulty --concurrency 1,2 --ca-bundle bundle.txt --save bundle.txt",
        "validate s3://faulty --ca-bundle bundle.txt --save bundle.txt",
    ],
)
def test_a_command_refuses_to_save_over_a_file_that_it_uses(sources, faulty, cli, words):
    faulty.objects["a.txt"] = b"stored"
    before, alias = contents(sources), faulty.endpoint_url.replace("//", "//anyone:unchecked@")
    done = cli(*words.split(), env={"MC_HOST_m": alias})
    assert (done.returncode, done.stdout) == (2, "")
    assert "the job itself uses that file" in done.stderr
    assert (contents(sources), [*faulty.objects]) == (before, ["a.txt"])


def test_a_new_file_in_an_uploaded_directory_is_allowed(sources, minio, bucket, cli):
    words = ("mc", "cp", "-r", "data", f"m/{bucket}", "--save=data/result.json")
    cli(*words, env={"MC_HOST_m": mc_host(minio)}, check=True)
    assert sb.load("data/result.json").ops == 2


def test_no_call_saves_over_a_file_of_a_transfer(sources, faulty):
    upload = sb.Upload("data", faulty.url)
    results = sb.run(upload), sb.run({"up": upload}, repeat=2), sb.sweep(upload, concurrency=[1])
    copied = sb.run(sb.Download(f"{faulty.url}/data/", "copy"))
    before = contents(sources)
    for done, path in (*((r, "outside.txt") for r in results), (copied, "copy/deep/c.txt")):
        for write in (done.save, done.to_csv, lambda path, done=done: sb.report(done, path)):
            with pytest.raises(sb.Refused, match="the job itself uses that file"):
                write(path)
    assert contents(sources) == before


def test_a_job_file_or_a_result_that_is_read_is_not_replaced(sources, result, cli):
    (sources / "job.fio").write_text("[a]\nioengine=null\nsize=1m\n")
    result.save("saved.json")
    before = contents(sources)
    for words in (
        "fio job.fio --save job.fio",
        "fio job.fio --output job.fio",
        "fio job.fio --output new.txt --save new.txt",
        "report saved.json -o saved.json",
    ):
        assert cli(*words.split()).returncode == 2, words
    assert contents(sources) == before


UPLOAD_GATE = """
import storbench as sb

def test_upload(storage_benchmark):
    storage_benchmark(sb.Upload("data", "s3://faulty"))
"""


@pytest.mark.parametrize(
    "words",
    [
        "--storbench-markdown test_a.py",
        "--storbench-json test_a.py::test_upload",
        "--storbench-json=conftest.py test_a.py",
        "--storbench-markdown=pytest.ini",
        "--storbench-json=data/deep/c.txt",
        "-n1 --storbench-markdown=data/deep/c.txt",
    ],
)
def test_the_plugin_replaces_no_source_and_no_input(sources, faulty, words, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # unlike -B, it reaches xdist's workers
    (sources / "test_a.py").write_text(UPLOAD_GATE)
    (sources / "conftest.py").write_text("# precious\n")
    (sources / "pytest.ini").write_text("[pytest]\n")
    before = contents(sources)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *words.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (1, 4), done.stdout
    assert contents(sources) == before


def test_mode_and_owner_are_kept(result, tmp_path):
    need_root("another user's file")
    (path := tmp_path / "result.json").write_text("old")
    os.chown(path, NOBODY, NOBODY)
    path.chmod(0o600)
    (link := tmp_path / "link.json").symlink_to(path)
    result.save(link)
    status = path.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o600, NOBODY, NOBODY)
    assert link.is_symlink()
    assert sb.load(path).ops == 20


def test_a_read_only_file_is_refused(result, tmp_path):
    (path := tmp_path / "kept.json").write_text("old")
    path.chmod(0o444)
    with pytest.raises(sb.Refused, match="read-only"):
        result.save(path)
    assert path.read_text() == "old"


def test_a_file_that_can_not_be_read_is_refused(tmp_path, peer):
    need_root("dropping privileges")
    (path := tmp_path / "binary").write_bytes(bytes(8))
    path.chmod(0o200)
    unprivileged = [peer("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
    done = subprocess.run([*unprivileged, "storbench", *NULL, "--save", path], capture_output=True)
    assert (done.returncode, b"can't be read" in done.stderr) == (2, True)
    assert path.read_bytes() == bytes(8)


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "log"])
def test_saving_to_standard_output_appends_to_its_log(tmp_path, cli, name):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as stream:
        cli(*NULL, "--save", name, cwd=tmp_path, capture_output=False, stdout=stream)
    earlier, saved = log.read_text().split("\n", 1)
    (tmp_path / "saved.json").write_text(saved)
    assert (earlier, sb.load(tmp_path / "saved.json").ops) == ("earlier", 20)
