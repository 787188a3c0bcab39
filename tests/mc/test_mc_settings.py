"""mc's aliases and flags, read without a server."""

import json
import re

import pytest

import storbench as sb
from beds.host import run
from storbench.cli.minio_tools import mc_command
from storbench.dialects.mc import REFUSED, screen, screen_environment
from storbench.s3.access import Aliases

ENTRY = {"url": "http://127.0.0.1:9", "accessKey": "key", "secretKey": "hunter2", "path": "on"}


def config(**changes):
    return json.dumps({"version": "10", "aliases": {"local": {**ENTRY, **changes}}}, indent=1)


def find(directory, word="local/bucket/a b"):
    with Aliases(str(directory)) as aliases:
        return aliases.find(word)


@pytest.mark.parametrize(
    "saved",
    [
        config().encode(),
        config().replace("\n", "\r\n").encode("utf-8-sig"),
        config().encode("utf-16"),
        config(url="HTTP://127.0.0.1:9/").encode(),
        config().replace("aliases", "hosts").replace('"path": "on"', '"lookup": "path"').encode(),
    ],
)
def test_a_config_file_reads_however_it_was_saved(tmp_path, saved):
    (tmp_path / "config.json").write_bytes(saved)
    remote = find(tmp_path)
    assert (remote.place, remote.options["endpoint_url"]) == ("bucket/a b", "http://127.0.0.1:9")
    assert remote.options["credentials"] == sb.Credentials("key", "hunter2")
    assert remote.options["addressing"] == "path"
    assert "hunter2" not in repr(remote)
    assert find(tmp_path, "./local/bucket") is None


def test_the_environment_wins_and_may_hold_a_token(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(config())
    (tmp_path / "env").write_text("MC_HOST_other=http://a:b=@127.0.0.1:7\r\n")
    monkeypatch.setenv("MC_CONFIG_ENV_FILE", str(tmp_path / "env"))
    monkeypatch.setenv("MC_HOST_local", "http://k:s@%41/:to:ken@[::1]:8")
    options = find(tmp_path).options
    assert options["credentials"] == sb.Credentials("k", "s@%41/", "to:ken")
    assert options["endpoint_url"] == "http://[::1]:8"
    assert find(tmp_path, "other/b").options["credentials"] == sb.Credentials("a", "b=")


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (config()[:-9], "not JSON at line"),
        ("[" * 100_000, "not JSON"),
        ("[]", "has no aliases"),
        ('{"aliases": {"local": "hunter2"}}', "not a JSON object"),
        (config(accessKey=""), "alias local .* no access key"),
        (config(secretKey=["hunter2"]), "not one line of text"),
        (config(api="S3v2"), "only with S3v4"),
        (config(url="localhost"), "not a server's URL"),
        (config(url="http://key:hunter2@localhost"), "a key in the URL"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_file_is_refused_without_its_secret(tmp_path, saved, message):
    (tmp_path / "config.json").write_text(saved)
    with pytest.raises(sb.Refused, match=message) as refused:
        find(tmp_path)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("value", ["key:hunter2@host", "http://key:hunter2", "http://k:hunter2@"])
def test_a_bad_variable_is_refused_without_its_secret(tmp_path, monkeypatch, value):
    monkeypatch.setenv("MC_HOST_local", value)
    with pytest.raises(sb.Refused, match="MC_HOST_local") as refused:
        find(tmp_path)
    assert "hunter2" not in str(refused.value)


def test_every_flag_of_the_real_mc_is_taken_or_refused_by_name():
    theirs = set(re.findall(r"(?m)(?:^  |, )--?([\w-]+)", run("mc", "cp", "--help")))
    taken = {name.lstrip("-") for option in mc_command.params for name in option.opts}
    refused = {name for names in REFUSED for name in names.split()}
    assert len(theirs) > 30
    assert theirs - taken - refused == {"help", "h"}
    for name in refused:
        with pytest.raises(sb.Refused, match=f"mc's --{name} is not supported") as refusal:
            screen(["cp", "a", f"--{name}=hunter2", "b"])
        assert "hunter2" not in str(refusal.value)


def test_another_command_is_refused_by_name(cli):
    done = cli("mc", "-C", "cp", "alias", "set", "--api=S3v4", "x", "url", "key", "hunter2")
    assert done.returncode == 2
    assert done.stderr.startswith("storbench: mc alias is not supported")


def test_a_limit_asked_for_by_variable_is_not_silently_dropped(monkeypatch):
    monkeypatch.setenv("MC_LIMIT_UPLOAD", "1MiB")
    with pytest.raises(sb.Refused, match="MC_LIMIT_UPLOAD is set"):
        screen_environment()
