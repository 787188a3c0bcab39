"""A result or a report never takes the place of a target."""

import pytest
from blocktools import laid_out, once, snapshot

import storbench as sb


@pytest.fixture
def text(disk_dir):
    (disk_dir / "text").write_text("precious" * 1024)
    (disk_dir / "link").symlink_to("text")
    return disk_dir / "text"


@pytest.mark.parametrize(
    "words",
    [
        "block text --ops 1 --save ./text",
        "block link --ops 1 --save text",
        "block new --size 64k --ops 1 --files 2 --save new.1",
        "sweep block text --ops 1 --queue-depth 1,2 --save link",
        "diskspd -b4K -d1 -W0 text --save text",
    ],
)
def test_save_at_the_target_is_refused_before_the_run(text, disk_dir, cli, monkeypatch, words):
    monkeypatch.chdir(disk_dir)
    before = snapshot(disk_dir)
    done = cli(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert "the job itself uses that file" in done.stderr
    assert snapshot(disk_dir) == before


def test_a_result_is_not_saved_over_its_target(text):
    job = sb.Block(text, ops=1)
    result, plan, sweep = sb.run(job), sb.run({"a": job}), sb.sweep(job, queue_depth=[1])
    for write in (result.save, result.to_csv, plan.save, sweep.save):
        with pytest.raises(sb.Refused, match="the job itself uses that file"):
            write(text)
    assert text.read_text() == "precious" * 1024
    result.save(f"{text}.1")
    result.save(f"{text}.1")


def test_no_output_replaces_the_data_of_another_job(disk_dir):
    before = (path := laid_out(disk_dir / "file")).read_bytes()
    result = once(disk_dir, size="4k")
    for write in (result.save, result.to_csv, lambda path: sb.report(result, path)):
        with pytest.raises(sb.Refused, match="holds data, not text"):
            write(path)
    assert path.read_bytes() == before
