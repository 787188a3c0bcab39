"""One operation as boto3 calls, each reply checked as the engine checks it."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from botocore.exceptions import ClientError

from storbench.s3.boto_bodies import CHUNK, Body, Generated, LocalFile, check_hurry
from storbench.s3.boto_faults import DISTRUST, RUN_AGAIN, Fault
from storbench.s3.boto_picker import Task
from storbench.s3.store import code_of, status_of
from storbench.s3.traffic import Traffic


@dataclass(frozen=True)
class Context:
    """What the operations of a load share."""

    bucket: str
    traffic: Traffic
    hurry: threading.Event
    note_upload: Callable[[str, str, bool], None]


class Step(NamedTuple):
    """Requests that may go at once. `send` takes a client and a part, and gives the bytes moved."""

    send: Callable[[Any, int], int | None]
    parts: int = 1
    series: str = ""  # that times each request
    works: bool = True  # unlike the requests around an upload
    promises: int = 0  # further threads that the next step will need
    makes: Literal["", "object", "upload"] = ""  # in the store, even if its answer is lost


def _local(action: Callable[[], None]) -> Step:
    return Step(lambda client, part: action(), works=False)


class Operation:
    def __init__(self, task: Task, context: Context, due: int, began: int) -> None:
        self.task, self.due, self.began = task, due, began
        self.first_byte = self.keys = self.sent = self.in_flight = 0
        self.failed = self.awaits_answer = False
        self.file = LocalFile(task) if task.target.path else None
        self._context = context
        self._data = self.file or Generated(task, context.traffic.verify)
        self._names: dict[str, Any] = {"Bucket": context.bucket, "Key": task.target.key}
        self._stride = context.traffic.part_size or task.length or 1
        self._parts = math.ceil(task.length / self._stride) or 1
        self._token = ""  # a listing's place, or an upload's id
        self._etags: dict[int, str] = {}
        self._steps = self._all_steps()
        self.step = next(self._steps)

    def advance(self) -> bool:
        """Go to the next step, if there is one."""
        step = next(self._steps, None)
        self.step, self.sent = step or self.step, 0
        return step is not None

    def send(self, client: Any, part: int) -> int:
        """One request of this step. Returns the bytes moved."""
        self.awaits_answer = bool(self.step.makes)
        try:
            return self.step.send(client, part) or 0
        finally:
            self.awaits_answer = False

    def _all_steps(self) -> Iterator[Step]:
        if self.file:
            yield _local(self.file.open)._replace(promises=self._parts - 1)
        if not self.failed:
            yield from self._requests()
        if self.file and self.task.verb == "get" and not self.failed:
            yield _local(self.file.publish)
        if self.file:
            self.file.close()

    def _requests(self) -> Iterator[Step]:
        verb, split = self.task.verb, self._parts > 1
        if verb == "get":
            yield Step(self._get, self._parts, "get.part" * split)
        elif verb == "put" and split:
            yield from self._upload()
        elif verb == "put":
            yield Step(self._put, makes="object")
        elif verb == "list":
            yield Step(self._list, series="list.page")
            while self._token and not self.failed:
                yield Step(self._list, series="list.page")
        else:
            yield Step(self._head if verb == "head" else self._delete)

    def _upload(self) -> Iterator[Step]:
        yield Step(self._create, works=False, promises=self._parts - 1, makes="upload")
        if not self.failed:
            yield Step(self._put_part, self._parts, "put.part")
        if not self.failed:
            yield Step(self._complete, works=False, makes="object")
        if self.failed and self._token:
            yield Step(self._abort, works=False)

    def _span(self, part: int) -> tuple[int, int]:
        start = part * self._stride
        return self.task.offset + start, min(self._stride, self.task.length - start)

    def _get(self, client: Any, part: int) -> int:
        offset, length = self._span(part)
        reply = self._ask_for(client, offset, length)
        with closing(reply["Body"]) as body:
            self._check_headers(reply, offset, length)
            moved = 0
            if part == 0:
                self.first_byte = time.monotonic_ns()
            while chunk := body.read(CHUNK):
                check_hurry(self._context.hurry)
                self._check_size(max(moved + len(chunk), length), length)
                self._data.write(offset + moved, chunk)
                moved += len(chunk)
        if moved < length:
            raise Fault("short body", f"{moved} of {length} bytes came", passing=True)
        return length

    def _ask_for(self, client: Any, offset: int, length: int) -> Any:
        target, asked = self.task.target, dict(self._names)
        if length != target.size:
            asked["Range"] = f"bytes={offset}-{offset + length - 1}"
        if target.detail:
            asked["IfMatch"] = target.detail
        try:
            return client.get_object(**asked)
        except ClientError as error:
            if self._context.traffic.verify and code_of(error) == "NoSuchKey":
                raise Fault("stale", "it was put, and is not there", DISTRUST) from None
            if status_of(error) != 412:
                raise
            raise Fault("changed", "the object changed meanwhile", RUN_AGAIN) from None

    def _check_headers(self, reply: Any, offset: int, length: int) -> None:
        target = self.task.target
        etag = target.detail.strip('"')
        if etag and reply.get("ETag", etag).strip('"') != etag:
            raise Fault("changed", "the object changed meanwhile", RUN_AGAIN)
        if length != target.size:
            span, _, total = reply.get("ContentRange", "").partition("/")
            if not span.startswith(f"bytes {offset}-"):
                raise Fault("bad reply", "the reply is not the range asked for", passing=True)
            self._check_size(int(total) if total.isdigit() else target.size, target.size)
        self._check_size(reply.get("ContentLength", length), length)

    def _check_size(self, size: int, wanted: int) -> None:
        detail = f"it has {size} bytes, not {wanted}"
        if size != wanted and self._context.traffic.verify:
            raise Fault("corrupt", detail, DISTRUST)
        if size != wanted:
            raise Fault("changed" if self.file else "wrong size", detail, RUN_AGAIN)

    def _body(self, part: int) -> dict[str, Any]:
        offset, length = self._span(part)
        body = Body(self._data.read, offset, length, self._context.hurry)
        return {"Body": body, "ContentLength": length}

    def _content_type(self) -> dict[str, str]:
        return {"ContentType": self.task.target.detail} if self.task.target.detail else {}

    def _put(self, client: Any, part: int) -> int:
        client.put_object(**self._names, **self._content_type(), **self._body(part))
        return self.task.length

    def _create(self, client: Any, part: int) -> None:
        reply = client.create_multipart_upload(**self._names, **self._content_type())
        if not reply.get("UploadId"):
            raise Fault("bad reply", "the upload got no id", passing=True)
        self._token = self._names["UploadId"] = reply["UploadId"]
        self._context.note_upload(self.task.target.key, self._token, True)

    def _put_part(self, client: Any, part: int) -> int:
        reply = client.upload_part(**self._names, PartNumber=part + 1, **self._body(part))
        if not reply.get("ETag"):
            raise Fault("bad reply", "the part got no ETag", passing=True)
        self._etags[part + 1] = reply["ETag"]
        return self._span(part)[1]

    def _complete(self, client: Any, part: int) -> None:
        parts = [{"PartNumber": n, "ETag": etag} for n, etag in sorted(self._etags.items())]
        reply = client.complete_multipart_upload(**self._names, MultipartUpload={"Parts": parts})
        if not reply.keys() & {"ETag", "Key", "Location"}:
            raise Fault("bad reply", "the reply does not say that it is complete", passing=True)
        self._context.note_upload(self.task.target.key, self._token, False)

    def _abort(self, client: Any, part: int) -> None:
        client.abort_multipart_upload(**self._names)
        self._context.note_upload(self.task.target.key, self._token, False)

    def _head(self, client: Any, part: int) -> None:
        size = self.task.target.size
        self._check_size(client.head_object(**self._names).get("ContentLength", size), size)

    def _delete(self, client: Any, part: int) -> None:
        client.delete_object(**self._names)

    def _list(self, client: Any, part: int) -> None:
        traffic = self._context.traffic
        page = client.list_objects_v2(
            Bucket=self._context.bucket,
            Prefix=self.task.target.key,
            MaxKeys=traffic.page_size,
            **({"ContinuationToken": self._token} if self._token else {}),
        )
        more, token = page.get("IsTruncated"), page.get("NextContinuationToken", "")
        if more and token in ("", self._token):
            raise Fault("bad reply", "the listing does not say where it goes on", passing=True)
        keys = self.keys + len(page.get("Contents", ()))
        if not traffic.names and (keys > traffic.objects if more else keys != traffic.objects):
            raise Fault("wrong count", f"the listing has {keys} keys, not {traffic.objects}")
        self.keys, self._token = keys, token if more else ""
