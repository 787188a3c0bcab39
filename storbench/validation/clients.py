"""The engine and boto3 behind one face, so that a check can give either any part.

Each method raises Fault if the store says no, or gives the wrong size.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from storbench.base.errors import PreparationFailed
from storbench.results.result import Result
from storbench.runner.context import RunContext
from storbench.runner.engine import run_setup
from storbench.s3.engine import NamedObject, Numbered, S3Engine, Traffic
from storbench.s3.errors import excerpt
from storbench.s3.journal import Journal
from storbench.s3.replies import kind_of
from storbench.s3.store import Store
from storbench.workloads.s3 import S3

T = TypeVar("T")
_RETRIES = 2
BOTO_RETRIES = {"mode": "legacy", "max_attempts": _RETRIES}  # its default mode, as often as we do
_MOST_AT_ONCE = 4
_MOST_PAGES = 100


class Fault(Exception):
    """`kind` is as the engine counts errors, such as "404 NoSuchKey" or "timeout"."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(f"{kind} ({detail})" if detail else kind)
        self.kind = kind
        self.is_denial = kind.startswith("403")


class Client(Protocol):
    name: str

    def put(self, objects: Mapping[str, bytes], part_size: int = 0) -> None: ...
    def get(self, key: str, size: int, range_size: int = 0, etag: str = "") -> bytes: ...
    def head(self, key: str, size: int) -> None: ...
    def delete(self, key: str) -> None: ...
    def count(self, prefix: str, page_size: int) -> tuple[int, int]:
        """The keys and the pages of a listing."""


class Engine:
    """Bytes reach the C engine and leave it as files in `directory`."""

    name = "storbench"

    def __init__(self, workload: S3, store: Store, journal: Journal, directory: Path) -> None:
        self._workload, self._store = workload, store
        self._journal, self._directory = journal, directory
        self.checksums_checked = 0  # that gets have returned

    def put(self, objects: Mapping[str, bytes], part_size: int = 0) -> None:
        names = []
        for number, (key, data) in enumerate(objects.items()):
            (file := self._directory / str(number)).write_bytes(data)
            names.append(NamedObject(key, len(data), "application/octet-stream", str(file)))
        self._run("put", names, part_size=part_size)

    def get(self, key: str, size: int, range_size: int = 0, etag: str = "") -> bytes:
        (file := self._directory / "fetched").unlink(missing_ok=True)
        result = self._run("get", [NamedObject(key, size, etag, str(file))], part_size=range_size)
        self.checksums_checked += result.counters.get("checksums_checked", 0)
        return file.read_bytes()

    def head(self, key: str, size: int) -> None:
        self._run("head", [NamedObject(key, size)])

    def delete(self, key: str) -> None:
        self._run("delete", [NamedObject(key, 0)])

    def count(self, prefix: str, page_size: int) -> tuple[int, int]:
        result = self._run(
            "list", [NamedObject(prefix, 0)], read=Numbered(prefix), page_size=page_size
        )
        return result.counters.get("keys_listed", 0), result["list.page"].ops

    def _run(self, verb: str, names: list[NamedObject], **how: Any) -> Result:
        traffic = Traffic(
            mix={verb: 1},
            objects=len(names),
            sizes=[name.size for name in names],
            names=names,
            op_limit=len(names),
            retries=_RETRIES,
            **how,
        )
        at_once = _MOST_AT_ONCE if traffic.is_split else min(len(names), _MOST_AT_ONCE)
        workload = self._workload.replace(
            concurrency=max(at_once, len(self._store.endpoints)),
            threads=1,
            duration=None,
            max_error_rate=1,
        )
        load = S3Engine(workload, self._store, traffic, self._journal)
        with suppress(PreparationFailed):  # the result says why
            run_setup(load, RunContext(), verb, 0)
        result = load.result()
        if error := load.first_error():
            raise Fault(*error)
        if result.status != "complete":
            raise Fault("connect", result.reason)
        return result


def ask(call: Callable[[], T]) -> T:
    try:
        return call()
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        code = error.response.get("Error", {}).get("Code") or ""
        kind = str(status) if code.isdigit() or not code else f"{status} {excerpt(code, 64)}"
        raise Fault(kind, excerpt(error.response.get("Error", {}).get("Message") or "")) from None
    except (BotoCoreError, HTTPError) as error:
        raise Fault(kind_of(error), excerpt(error)) from None


class Boto:
    name = "boto3"

    def __init__(self, client: Any, bucket: str, journal: Journal) -> None:
        self._client, self._bucket, self._journal = client, bucket, journal

    def call(self, method: str, **parameters: Any) -> Any:
        return ask(partial(getattr(self._client, method), Bucket=self._bucket, **parameters))

    def put(self, objects: Mapping[str, bytes], part_size: int = 0) -> None:
        for key, data in objects.items():
            if part_size:
                self.put_in_parts(key, data, part_size)
            else:
                self.call("put_object", Key=key, Body=data)

    def put_in_parts(self, key: str, data: bytes, part_size: int, **checksum: str) -> None:
        """With the calls that `upload_file` makes."""
        upload_id = self.call("create_multipart_upload", Key=key, **checksum).get("UploadId", "")
        self._journal.note_upload(key, upload_id, True)
        upload, parts = {"Key": key, "UploadId": upload_id}, []
        for number in range(1, math.ceil(len(data) / part_size) + 1):
            body = data[(number - 1) * part_size : number * part_size]
            reply = self.call("upload_part", **upload, PartNumber=number, Body=body, **checksum)
            echoed = reply.keys() & {"ETag", *(f"Checksum{name}" for name in checksum.values())}
            parts.append({"PartNumber": number, **{name: reply[name] for name in echoed}})
        self.call("complete_multipart_upload", **upload, MultipartUpload={"Parts": parts})
        self._journal.note_upload(key, upload_id, False)

    def get(self, key: str, size: int, range_size: int = 0, etag: str = "") -> bytes:
        def read(**asked: str) -> bytes:
            return read_body(self._client.get_object(Bucket=self._bucket, Key=key, **asked))

        if not range_size:
            return ask(partial(read, **({"IfMatch": etag} if etag else {})))
        spans = ((start, min(start + range_size, size) - 1) for start in range(0, size, range_size))
        return b"".join(ask(partial(read, Range=f"bytes={a}-{b}")) for a, b in spans)

    def head(self, key: str, size: int) -> None:
        if (found := self.call("head_object", Key=key).get("ContentLength")) != size:
            raise Fault("wrong size", f"it has {found} bytes, not {size}")

    def delete(self, key: str) -> None:
        self.call("delete_object", Key=key)

    def count(self, prefix: str, page_size: int) -> tuple[int, int]:
        pages = self.pages(prefix, page_size)
        return sum(map(len, pages)), len(pages)

    def pages(self, prefix: str, page_size: int = 1000) -> list[list[dict[str, Any]]]:
        pages: list[list[dict[str, Any]]] = []
        place: dict[str, str] = {}
        while len(pages) < _MOST_PAGES:
            page = self.call("list_objects_v2", Prefix=prefix, MaxKeys=page_size, **place)
            pages.append(page.get("Contents", []))
            if not page.get("IsTruncated"):
                return pages
            place = {"ContinuationToken": page.get("NextContinuationToken", "")}
        raise Fault("bad reply", "the listing never ends")

    def listed(self, prefix: str) -> list[dict[str, Any]]:
        return [entry for page in self.pages(prefix) for entry in page]


def read_body(reply: Any) -> bytes:
    """A whole object, from a client that limits its size."""
    return b"".join(iter(partial(reply["Body"].read, 2**20), b""))
