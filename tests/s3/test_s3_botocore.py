"""storbench uses only botocore's public interface, and keeps its limits without the rest."""

import ast
import json
import shlex
import sys
from pathlib import Path

import pytest

import storbench as sb
from beds.unruly import for_ever

PACKAGE = Path(sb.__file__).parent
TINY = {"op": "put", "object_size": 1, "ops": 1, "concurrency": 1, "keep": True}
ROLE = "[profile role]\nrole_arn = arn:aws:iam::123456789012:role/r\nsource_profile = base\n"


def names_used(tree):
    """Each attribute of another object, each import from elsewhere, and each name for getattr."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
            yield node.attr
        elif isinstance(node, ast.Import):
            yield from (part for name in node.names for part in name.name.split("."))
        elif isinstance(node, ast.ImportFrom) and not node.module.startswith("storbench"):
            yield from (*node.module.split("."), *(name.name for name in node.names))
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("attr"):
            yield from (arg.value for arg in node.args[1:2] if isinstance(arg, ast.Constant))


def test_no_private_name_of_botocore_is_used():
    ours = {
        "_replace",
        "_asdict",
        "_make",
        "_fields",
        "_apply",
    }  # named tuples' and a journal's
    # boto3 gives no other way from its Session to botocore's, which knows whether a search for
    # credentials would ask instance metadata.
    allowed = {("session.py", "_session")}
    paths = {*PACKAGE.glob("s3/*.py"), *PACKAGE.glob("validation/*.py"), PACKAGE / "minio.py"}
    paths |= {p for p in PACKAGE.rglob("*.py") if "import boto" in p.read_text()}
    paths |= {p for p in PACKAGE.rglob("*.py") if "from boto" in p.read_text()}
    private = {
        (path.name, name)
        for path in paths
        for name in names_used(ast.parse(path.read_text()))
        if name.startswith("_") and not name.endswith("__") and name not in ours
    }
    assert private == allowed


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return (tmp_path / "config").write_text


def process(program):
    return f"[profile base]\ncredential_process = {shlex.join([sys.executable, '-c', program])}\n"


def test_a_credential_process_gives_the_key(faulty, config):
    fields = {"Version": 1, "AccessKeyId": "FROMPROCESS", "SecretAccessKey": "it's secret"}
    config(process(f"print({json.dumps(fields)!r})"))
    sb.run(sb.S3(faulty.url, profile="base", **TINY))
    assert "=FROMPROCESS/" in faulty.seen[-1][2]["Authorization"]


def test_the_process_of_a_roles_source_is_limited_too(faulty, config):
    config(ROLE + process("while True: print('x' * 9999)"))
    with pytest.raises(sb.Refused, match="printed over 1 MiB"):
        sb.run(sb.S3(faulty.url, profile="role", **TINY))


def test_an_endless_reply_to_assuming_a_role_is_refused(faulty, config, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    config(f"{ROLE}[profile base]\naws_access_key_id = BASE\naws_secret_access_key = secret-1\n")
    head = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"
    faulty.inject("bucket", for_ever(head, b"x" * 2**16), any_client=True)
    with pytest.raises(sb.Refused, match="over 16 MiB"):
        sb.run(sb.S3(faulty.url, profile="role", **TINY))
