"""The requests and files around a run are bounded, end in one line, and show no secret."""

import shlex
import sys

import pytest

import storbench as sb
from beds.faulty import xml
from beds.unruly import for_ever, pages_without_end
from storbench.s3 import journal

GETS = {"object_size": 10, "objects": 2, "concurrency": 1, "ops": 2, "timeout": "0.5s"}
TOKEN = "FwoGZXIvYXdzEBYaDHtoken/with+signs=="
ERROR_HEAD = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n<Error><Message>"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (for_ever(ERROR_HEAD, b"x" * 2**16), "over 1 MiB"),
        (for_ever(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n", b" ", 0.1), "no answer"),
        (for_ever(b"HTTP/1.1 200 OK\r\nX-Padding: ", b"x", 0.1), "no answer"),
        (lambda exchange: exchange.reply(200, Content_Length=2**40), "over 16 MiB"),
    ],
    ids=["endless error", "slow body", "slow headers", "huge"],
)
def test_a_reply_without_end_is_refused(faulty, fault, cause):
    faulty.inject("list", fault, any_client=True)
    with pytest.raises(sb.Refused, match=cause):
        sb.run(sb.S3(faulty.url, **GETS))


def test_an_endless_error_in_a_boto3_load_fails_it(faulty):
    faulty.inject("get", for_ever(ERROR_HEAD, b"x" * 2**16), any_client=True)
    with pytest.raises(sb.RunFailed, match="over 1 MiB"):
        sb.run(sb.S3(faulty.url, client="boto3", **GETS))


def test_a_listing_without_end_is_refused(faulty, tmp_path, cli):
    faulty.inject("list", pages_without_end(has_keys=False), any_client=True)
    for work in (
        sb.S3(faulty.url, existing=True, timeout="0.2s"),
        sb.Download(faulty.url, tmp_path / "out", timeout="0.2s"),
    ):
        with pytest.raises(sb.Refused, match="the listing never ends"):
            sb.run(work)
    alias = {"MC_HOST_m": faulty.endpoint_url.replace("//", "//anyone:unchecked@")}
    done = cli("mc", "cp", "-r", "m/faulty", tmp_path / "out", env=alias)
    assert (done.returncode, "the listing never ends" in done.stderr) == (2, True)


@pytest.mark.parametrize("step", ["list", "get"])
def test_a_token_that_the_store_echoes_is_redacted(faulty, cli, tmp_path, step):
    def echo(exchange):
        said = f"bad token {exchange.headers['X-Amz-Security-Token']}."
        exchange.reply(400, xml("Error", Code="InvalidToken", Message=said))

    faulty.inject(step, echo, any_client=True)
    flags = ("--client=boto3", "--object-size=1", "--ops=1", "--objects=2", "--save=-")
    done = cli("s3", faulty.url, *flags, env={"AWS_SESSION_TOKEN": TOKEN})
    assert "bad token [redacted]" in done.stderr
    assert TOKEN[4:14] not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("print([1])", "did not print a JSON object"),
        ("print('hello')", "did not print a JSON object"),
        ("print('{\"Version\": 1}')", "AccessKeyId"),
        ('print(\'{"Version": 1, "AccessKeyId": 1, "SecretAccessKey": []}\')', "not one line"),
        ("exit(7)", "failed with status 7"),
        ("while True: print('x' * 9999)", "printed over 1 MiB"),
        pytest.param("import signal; signal.pause()", "in 10 s", marks=pytest.mark.full),
    ],
)
def test_a_credential_process_that_misbehaves(faulty, cli, tmp_path, program, cause):
    command = shlex.join([sys.executable, "-c", program])
    (config := tmp_path / "config").write_text(f"[profile p]\ncredential_process = {command}\n")
    done = cli(
        "s3", faulty.url, "--profile=p", "--timeout=1s", env={"AWS_CONFIG_FILE": str(config)}
    )
    assert done.returncode == 2
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize("content", [b"", b"[1]\n", b'{"bucket": 1}\n', b"\xff" * 2**20], ids=len)
def test_a_damaged_journal_is_named(cli, content):
    journal.directory().mkdir(parents=True)
    (path := journal.directory() / "1.jsonl").write_bytes(content)
    done = cli("clean")
    assert done.returncode == 3
    assert f"the journal {path} is damaged" in done.stderr
