"""Profiles of the `faulty` store: models of AWS, Google Cloud Storage, R2 and Backblaze B2.

    store = bed(faulty_store(Google, versioned=True))

None has been compared with the provider itself. Each quirk names its source; "reported" marks one
from a bug report, and "assumed" a point on which we found nothing, where the model takes the
harder case. Signatures are not checked.

[aws-api]    the S3 API reference, as botocore ships it in data/s3/*/service-2.json
[b2-delete]  backblaze.com/apidocs/s3-delete-object
[b2-history] backblaze.com/docs/cloud-storage-s3-compatible-api-bucket-versions
[g-headers]  cloud.google.com/storage/docs/xml-api/reference-headers
[g-delete]   cloud.google.com/storage/docs/xml-api/post-bucket
[g-names]    cloud.google.com/storage/docs/naming-objects
[r2-api]     developers.cloudflare.com/r2/api/s3/api
[r2-errors]  developers.cloudflare.com/r2/api/error-codes
[r2-notes]   developers.cloudflare.com/r2/platform/release-notes
[r2-unicode] developers.cloudflare.com/r2/reference/unicode-interoperability
"""

import base64
import hashlib
import itertools
import re
import threading
import time
import unicodedata
import zlib
from dataclasses import dataclass, field
from email.utils import formatdate
from urllib.parse import quote
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from beds.faulty import BUCKET, Exchange, FaultyStore, xml

MIN_PART = 5 * 2**20
PAGE = 1000
CHECKSUM = "x-amz-checksum-"
# The others are stored and returned unchecked: Python has no fast code for them.
DIGESTS = {
    "content-md5": lambda body: hashlib.md5(body).digest(),
    f"{CHECKSUM}crc32": lambda body: zlib.crc32(body).to_bytes(4, "big"),
    f"{CHECKSUM}sha256": lambda body: hashlib.sha256(body).digest(),
}


class Refusal(Exception):
    def __init__(self, status, code, message="as documented", **headers):
        self.status, self.code, self.message, self.headers = status, code, message, headers


@dataclass
class Version:
    key: str
    id: str
    body: bytes | None  # None for a delete marker
    etag: str = ""
    checksums: dict = field(default_factory=dict)
    storage_class: str = "STANDARD"
    is_live: bool = True
    written: float = field(default_factory=time.time)


@dataclass
class Upload:
    key: str
    algorithm: str
    storage_class: str
    parts: dict = field(default_factory=dict)


@dataclass
class Bucket:
    versions: dict = field(default_factory=dict)  # of each key, the newest last
    uploads: dict = field(default_factory=dict)


def element(name, **fields):
    inner = "".join(f"<{tag}>{escape(str(value))}</{tag}>" for tag, value in fields.items())
    return f"<{name}>{inner}</{name}>"


def document(root, entries, **fields):
    head = element(root, **fields).removesuffix(f"</{root}>")
    return f'<?xml version="1.0"?>\n{head}{"".join(entries)}</{root}>'.encode()


def md5_etag(body):
    return f'"{hashlib.md5(body).hexdigest()}"'


def unchunk(body):
    """The data and the trailers of an aws-chunked body."""
    pieces, start = [], 0
    while True:
        end = body.index(b"\r\n", start)
        size, start = int(body[start:end].partition(b";")[0], 16), end + 2
        if not size:
            trailers = dict(line.split(":", 1) for line in body[start:].decode().split())
            return b"".join(pieces), trailers
        pieces.append(body[start : start + size])
        start += size + 2


class ModelExchange(Exchange):
    """S3 as [aws-api] describes it. It asks its server wherever providers differ."""

    def find_key(self, path):
        self.bucket_name, _, key = path.removeprefix("/").partition("/")
        return key

    def serve(self):
        try:
            self.server.check_request(self)
            with self.server.lock:
                status, body, headers = self.answer()
        except Refusal as refusal:
            self.server.refused.append((refusal.status, self.command, self.key))
            status, headers = refusal.status, refusal.headers
            body = xml("Error", Code=refusal.code, Message=escape(refusal.message))
        self.reply(status, body, **headers)

    def answer(self):
        buckets = self.server.buckets
        if not self.bucket_name:
            entries = "".join(element("Bucket", Name=name) for name in buckets)
            return 200, xml("ListAllMyBucketsResult", Buckets=entries), {}
        if self.command == "PUT" and not self.key and not self.query:
            if self.bucket_name in buckets:
                raise Refusal(409, self.server.bucket_exists)
            buckets[self.bucket_name] = Bucket()
            return 200, b"", {}
        if self.bucket_name not in buckets:
            raise Refusal(404, "NoSuchBucket", "The specified bucket does not exist")
        self.bucket = buckets[self.bucket_name]
        step = self.command.lower() if self.step == "lease" else self.step
        return getattr(self, f"answer_{step}")()

    # Objects

    def answer_get(self):
        found = self.server.live(self.bucket, self.key)
        if found is None:
            raise Refusal(404, "NoSuchKey")
        if found.body is None:
            raise Refusal(404, "NoSuchKey", x_amz_delete_marker="true")
        if self.command == "GET" and found.storage_class in self.server.archive_classes:
            message = "The operation is not valid for the object's storage class"
            raise Refusal(403, "InvalidObjectState", message)
        if self.headers.get("If-Match", found.etag).strip('"') != found.etag.strip('"'):
            raise Refusal(412, "PreconditionFailed")
        headers = {"ETag": found.etag, "Last_Modified": formatdate(found.written, usegmt=True)}
        headers |= self.server.version_headers(found)
        if "Range" not in self.headers:
            wanted = f"{CHECKSUM}mode" in self.headers
            return 200, found.body, headers | (found.checksums if wanted else {})
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if first >= (size := len(found.body)):
            raise Refusal(416, "InvalidRange")
        headers["Content_Range"] = f"bytes {first}-{min(last, size - 1)}/{size}"
        return 206, found.body[first : last + 1], headers

    answer_head = answer_get

    def payload(self):
        """The data, and the checksums that came with it."""
        body, given = self.body, {name.lower(): value for name, value in self.headers.items()}
        if "aws-chunked" in given.get("content-encoding", ""):
            body, trailers = unchunk(body)
            given |= trailers
        for name in given.keys() & DIGESTS.keys():
            if base64.b64decode(given[name]) != DIGESTS[name](body):
                raise Refusal(400, "BadDigest")
        kinds = (f"{CHECKSUM}crc", f"{CHECKSUM}sha")
        return body, {name: value for name, value in given.items() if name.startswith(kinds)}

    @property
    def storage_class(self):
        return self.headers.get("x-amz-storage-class", "STANDARD")

    def answer_put(self):
        body, checksums = self.payload()
        self.server.count_write(self.key)
        new = self.server.add(self.key, body, self.storage_class, self.bucket_name)
        new.checksums = checksums
        return 200, b"", {"ETag": new.etag, **checksums, **self.server.version_headers(new)}

    def answer_delete(self):
        marker = self.server.remove(self.bucket, self.key, self.query.get("versionId"))
        return 204, b"", {"x_amz_delete_marker": "true"} if marker else {}

    # Multipart uploads

    @property
    def upload(self):
        if self.query["uploadId"] not in self.bucket.uploads:
            raise Refusal(404, "NoSuchUpload")
        return self.bucket.uploads[self.query["uploadId"]]

    def answer_create(self):
        name = f"id+/{next(self.server.numbers):09}"
        algorithm = self.headers.get(f"{CHECKSUM}algorithm", "")
        self.bucket.uploads[name] = Upload(self.key, algorithm, self.storage_class)
        return 200, xml("InitiateMultipartUploadResult", UploadId=name), {}

    def answer_part(self):
        body, checksums = self.payload()
        if self.upload.algorithm and [*checksums] != [CHECKSUM + self.upload.algorithm.lower()]:
            raise Refusal(400, "InvalidRequest", "Checksum Type mismatch occurred")
        self.upload.parts[self.query["partNumber"]] = body
        return 200, b"", {"ETag": md5_etag(body), **checksums}

    def answer_complete(self):
        upload, bodies = self.upload, []
        for part in ElementTree.fromstring(self.body).iterfind("{*}Part"):
            body = upload.parts.get(part.findtext("{*}PartNumber"))
            if body is None or part.findtext("{*}ETag").strip('"') != md5_etag(body).strip('"'):
                raise Refusal(400, "InvalidPart")
            bodies.append(body)
        self.server.check_parts([len(body) for body in bodies])
        self.server.count_write(self.key)
        del self.bucket.uploads[self.query["uploadId"]]
        new = self.server.add(self.key, b"".join(bodies), upload.storage_class, self.bucket_name)
        digests = b"".join(hashlib.md5(body).digest() for body in bodies)
        new.etag = f'"{hashlib.md5(digests).hexdigest()}-{len(bodies)}"'
        result = xml("CompleteMultipartUploadResult", Key=quote(self.key), ETag=new.etag)
        return 200, result, self.server.version_headers(new)

    def answer_abort(self):
        if self.bucket.uploads.pop(self.query["uploadId"], None) is None:
            raise Refusal(404, "NoSuchUpload")
        return 204, b"", {}

    # Listings

    def spell(self, key):
        return quote(key) if self.query.get("encoding-type") == "url" else key

    def page(self, root, entries, describe, markers, limit="max-keys"):
        size = min(int(self.query.get(limit, PAGE)), PAGE)
        entries = [e for e in entries if e.key.startswith(self.query.get("prefix", ""))]
        fields = {"IsTruncated": "false"}
        if len(entries) > size:
            fields = {"IsTruncated": "true", **markers(entries[size - 1])}
        if "encoding-type" in self.query:
            fields["EncodingType"] = "url"
        return 200, document(root, map(describe, entries[:size]), **fields), {}

    def describe(self, tag, version, **more):
        if version.body is None:
            return element("DeleteMarker", Key=self.spell(version.key), **more)
        fields = {"Size": len(version.body), "ETag": version.etag, **more}
        return element(
            tag, Key=self.spell(version.key), StorageClass=version.storage_class, **fields
        )

    def answer_list(self):
        after = base64.b64decode(self.query.get("continuation-token", "")).decode()
        newest = (versions[-1] for versions in self.bucket.versions.values())
        live = [v for v in newest if v.is_live and v.body is not None and v.key > after]
        return self.page(
            "ListBucketResult",
            sorted(live, key=lambda version: version.key),
            lambda version: self.describe("Contents", version),
            lambda last: {"NextContinuationToken": base64.b64encode(last.key.encode()).decode()},
        )

    def list_uploads(self):
        after = self.query.get("key-marker", ""), self.query.get("upload-id-marker", "~")
        uploads = sorted((upload.key, name) for name, upload in self.bucket.uploads.items())
        return self.page(
            "ListMultipartUploadsResult",
            [Version(*upload, b"") for upload in uploads if upload > after],
            lambda upload: element("Upload", Key=self.spell(upload.key), UploadId=upload.id),
            lambda last: {"NextKeyMarker": self.spell(last.key), "NextUploadIdMarker": last.id},
            limit="max-uploads",
        )

    # Buckets

    def answer_bucket(self):
        if "delete" in self.query:
            return self.delete_batch()
        if "versions" in self.query:
            return self.server.list_versions(self)
        if "uploads" in self.query:
            return self.list_uploads()
        if "versioning" in self.query:
            status = {"Status": "Enabled"} if self.server.versioned else {}
            return 200, xml("VersioningConfiguration", **status), {}
        if "object-lock" in self.query:  # so too [g-headers], and [r2-notes] of 2022-07-20
            raise Refusal(404, "ObjectLockConfigurationNotFoundError")
        if self.query:
            raise Refusal(501, "NotImplemented")
        if self.command != "DELETE":
            return 200, b"", {}
        if self.bucket.versions:
            raise Refusal(409, "BucketNotEmpty")
        del self.server.buckets[self.bucket_name]
        return 204, b"", {}

    def delete_batch(self):
        if not self.payload()[1] and "Content-MD5" not in self.headers:
            raise Refusal(400, "InvalidRequest", "Missing required header: Content-MD5")
        request, outcomes = ElementTree.fromstring(self.body), []
        entries = request.findall("{*}Object")
        if not 0 < len(entries) <= PAGE:
            raise Refusal(400, "MalformedXML")
        failing = self.server.throttle_batch(len(entries))
        for number, entry in enumerate(entries):
            key, version = entry.findtext("{*}Key"), entry.findtext("{*}VersionId")
            fields = {"Key": key, **({"VersionId": version} if version else {})}
            try:
                if number in failing:
                    raise Refusal(500, "InternalError", "Please try again.")
                if self.server.remove(self.bucket, key, version):
                    fields["DeleteMarker"] = "true"
                if request.findtext("{*}Quiet") != "true":
                    outcomes.append(element("Deleted", **fields))
            except Refusal as refusal:
                outcomes.append(
                    element("Error", **fields, Code=refusal.code, Message=refusal.message)
                )
        return 200, document("DeleteResult", outcomes), {}


class Model(FaultyStore):
    """What the providers share. `refused` has the status, method and key of each refusal."""

    archive_classes = ()
    bucket_exists = "BucketAlreadyOwnedByYou"
    write_interval = 0.0  # seconds between two writes of a key
    too_soon = ""  # the code of a write before then

    def __init__(self, versioned=False):
        super().__init__(ModelExchange)
        self.versioned, self.buckets, self.refused = versioned, {BUCKET: Bucket()}, []
        self.lock = threading.RLock()
        self._last_writes = {}
        del self.objects, self.uploads  # they are in `buckets`

    def add(self, key, body, storage_class="STANDARD", bucket=BUCKET):
        """Store an object, whatever the limits on requests."""
        new = Version(key, self.new_id(), body, md5_etag(body or b""), {}, storage_class)
        with self.lock:
            versions = self.buckets[bucket].versions.setdefault(self.identity(key), [])
            versions[:] = [*versions, new] if self.versioned else [new]
        return new

    def remains(self):
        """The key of each version, delete marker and unfinished upload, in all buckets."""
        with self.lock:
            lists = [
                entries
                for bucket in self.buckets.values()
                for entries in (*bucket.versions.values(), bucket.uploads.values())
            ]
            return sorted(entry.key for entries in lists for entry in entries)

    def live(self, bucket, key):
        versions = bucket.versions.get(self.identity(key))
        return versions[-1] if versions and versions[-1].is_live else None

    def remove(self, bucket, key, version_id):
        """Returns whether that added or removed a delete marker."""
        versions = bucket.versions.pop(self.identity(key), [])
        gone = [version for version in versions if version_id in (None, version.id)]
        if kept := [version for version in versions if version_id not in (None, version.id)]:
            bucket.versions[self.identity(key)] = kept
        return any(version.body is None for version in gone)

    def count_write(self, key):
        now, last = time.monotonic(), self._last_writes.get(self.identity(key))
        if last is not None and now - last < self.write_interval:
            raise Refusal(429, self.too_soon, "Reduce your request rate for the same object.")
        self._last_writes[self.identity(key)] = now

    def identity(self, key):
        return key

    def new_id(self):
        return f"{next(self.numbers) + 1:032x}"

    def check_request(self, exchange):
        if len(exchange.key.encode()) > 1024:
            raise Refusal(400, "KeyTooLongError")

    def check_parts(self, sizes):
        if any(size < MIN_PART for size in sizes[:-1]):
            raise Refusal(400, "EntityTooSmall")

    def throttle_batch(self, size):
        """The positions in a batch delete that fail this time."""
        return ()


class AWS(Model):
    """`throttles` says what befalls each batch delete in turn, and then starts again.

    A test may set it to itertools.repeat(None), for a store that is never busy.
    """

    # [aws-api] GetObject: these must be restored first. HEAD and listings show them as usual.
    archive_classes = ("GLACIER", "DEEP_ARCHIVE")

    def __init__(self, versioned=False):
        super().__init__(versioned)
        self.throttles = itertools.cycle(["SlowDown", "InternalError", "some keys", None, None])

    def throttle_batch(self, size):
        # Reported: 200 with an Error document, in github.com/awslabs/aws-sdk-rust/issues/873,
        # and InternalError for single keys, in github.com/boto/boto3/issues/3052.
        throttle = next(self.throttles)
        if throttle in ("SlowDown", "InternalError"):
            raise Refusal(200, throttle, "Please reduce your request rate.")
        return range(0, size, 3) if throttle else ()

    def new_id(self):
        return super().new_id() if self.versioned else "null"

    def version_headers(self, version):
        return {"x_amz_version_id": version.id} if self.versioned else {}

    def remove(self, bucket, key, version_id):
        # [aws-api] DeleteObject: with versioning, a plain delete only adds a delete marker.
        if self.versioned and version_id is None:
            bucket.versions.setdefault(key, []).append(Version(key, self.new_id(), None))
            return True
        return super().remove(bucket, key, version_id)

    def list_versions(self, exchange):
        # [aws-api] ListObjectVersions: by key, and each key's from the newest.
        key, marker = (exchange.query.get(name, "") for name in ("key-marker", "version-id-marker"))
        entries = [
            version
            for name, versions in sorted(exchange.bucket.versions.items())
            for version in reversed(versions)
            if name > key or (name == key and version.id < marker)
        ]
        return exchange.page(
            "ListVersionsResult",
            entries,
            lambda version: exchange.describe("Version", version, VersionId=version.id),
            lambda v: {"NextKeyMarker": exchange.spell(v.key), "NextVersionIdMarker": v.id},
        )


class Google(Model):
    """Cloud Storage's XML API, reached with an HMAC key."""

    # One create, update or delete of a name in a second: cloud.google.com/storage/quotas, as
    # github.com/grafana/mimir/pull/12086 quotes it. The code is reported in
    # github.com/nextcloud/server/issues/12537. Assumed: no burst, and in a batch too.
    write_interval, too_soon = 1.0, "SlowDown"

    def check_request(self, exchange):
        super().check_request(exchange)
        if "\n" in exchange.key or "\r" in exchange.key:  # [g-names]. Assumed: the code.
            raise Refusal(400, "InvalidObjectName")
        names = [name.lower() for name in exchange.headers]
        # Reported in github.com/carrierwaveuploader/carrierwave/pull/2356. So a client that signs
        # as AWS can't ask for S3's form of a listing with x-goog-interop-list-objects-format.
        if any(name.startswith("x-goog-") for name in names) and "x-amz-date" in names:
            raise Refusal(400, "ExcessHeaderValues", "Can't specify both x-amz and x-goog headers")
        # Reported in github.com/milvus-io/milvus-storage/pull/480: an upload can't have S3's
        # checksums, though a batch delete must have CRC32 or MD5.
        has_checksum = any(name.startswith((CHECKSUM, "x-amz-trailer")) for name in names)
        if has_checksum and exchange.key and exchange.command in ("PUT", "POST"):
            raise Refusal(400, "ExcessHeaderValues")

    def new_id(self):
        return str(1_700_000_000_000_000 + next(self.numbers))  # [g-headers] generation

    def version_headers(self, version):
        # [g-headers] Every object has a generation. Assumed: S3's header is not sent.
        return {"x_goog_generation": version.id}

    def remove(self, bucket, key, version_id):
        # [g-headers] A generation is a positive number. Assumed: "null" is refused.
        if version_id is not None and not version_id.isdecimal():
            raise Refusal(400, "InvalidArgument", "Invalid version id specified")
        live = self.live(bucket, key)
        if live and version_id in (None, live.id):
            self.count_write(key)
        # [g-delete] With versioning, the live version becomes noncurrent. There is no marker.
        if self.versioned and version_id is None:
            if live:
                live.is_live = False
            return False
        super().remove(bucket, key, version_id)
        if live and version_id == live.id and key in bucket.versions:
            bucket.versions[key][-1].is_live = False  # an older one does not take its place
        return False

    def list_versions(self, exchange):
        # [g-headers] x-goog-interop-list-objects-format gives these tags, and version-id-marker
        # the order, from the oldest. Each marker has two names.
        query = exchange.query
        key = query.get("key-marker") or query.get("marker", "")
        marker = query.get("version-id-marker") or query.get("generation-marker") or "~"
        entries = [
            version
            for name, versions in sorted(exchange.bucket.versions.items())
            for version in versions
            if (name, version.id) > (key, marker)
        ]
        return exchange.page(
            "ListBucketResult",
            entries,
            lambda version: exchange.describe("Version", version, Generation=version.id),
            lambda last: {"NextMarker": exchange.spell(last.key), "NextGenerationMarker": last.id},
        )


class R2(Model):
    # [r2-errors] 10058: one write of a key in a second. 10073: a bucket that exists.
    write_interval, too_soon = 1.0, "TooManyRequests"
    bucket_exists = "BucketConflict"

    def __init__(self):
        super().__init__(versioned=False)  # [r2-notes] 2022-07-20: GetBucketVersioning is a dummy

    def identity(self, key):
        # [r2-unicode] Equivalent keys are one object, which is listed as it was last spelled.
        return unicodedata.normalize("NFC", key)

    def check_request(self, exchange):
        super().check_request(exchange)
        headers = exchange.headers
        # [r2-api] Bucket region: auto, or its alias us-east-1. The reply is reported, and names
        # no region in a field.
        scope = re.search(r"Credential=[^/]*/\d+/([^/]*)/", headers.get("Authorization", ""))
        if scope and scope[1] not in ("auto", "us-east-1", ""):
            message = f"The region name '{scope[1]}' is not valid. Must be one of: wnam, ..., auto"
            raise Refusal(400, "InvalidRegionName", message)
        # [r2-api] PutObject: two classes, and no encryption but with the customer's key.
        # Assumed: the codes.
        if exchange.storage_class not in ("STANDARD", "STANDARD_IA"):
            raise Refusal(400, "InvalidStorageClass")
        for name in ("x-amz-server-side-encryption", "x-amz-tagging"):
            if name in headers:
                raise Refusal(501, "NotImplemented", f"Header '{name}' not implemented")
        # [r2-api] Checksum types: only CRC-64/NVME covers the whole of a multipart object.
        is_whole = headers.get(f"{CHECKSUM}type") == "FULL_OBJECT"
        if is_whole and headers.get(f"{CHECKSUM}algorithm", "CRC64NVME") != "CRC64NVME":
            raise Refusal(501, "NotImplemented")

    def check_parts(self, sizes):
        super().check_parts(sizes)
        if len(set(sizes[:-1])) > 1:  # [r2-errors] 10048
            raise Refusal(400, "InvalidPart", "All non-trailing parts must have the same size.")

    def version_headers(self, version):
        return {"x_amz_version_id": version.id}  # [r2-notes] 2022-09-06, though it keeps none

    def remove(self, bucket, key, version_id):
        # [r2-api] DeleteObject lists no version id. Assumed: it is ignored, and the object goes.
        return super().remove(bucket, key, None)

    def list_versions(self, exchange):
        # [r2-api] does not list it, and [r2-notes] of 2022-07-01 gives the status.
        raise Refusal(501, "NotImplemented", "ListObjectVersions not implemented")


class B2(AWS):
    """[b2-history] Every bucket keeps versions, and [b2-delete] deletes them as AWS does."""

    archive_classes = ()

    def __init__(self):
        super().__init__(versioned=True)
        self.throttles = itertools.repeat(None)

    def check_request(self, exchange):
        super().check_request(exchange)
        # backblaze.com/b2/docs/files.html, as the tests of Backblaze's Python SDK quote it.
        # Assumed: the code.
        if re.search(r"[\x00-\x1f\x7f\\]|//|^/|[^/]{251}", exchange.key):
            raise Refusal(400, "InvalidRequest", "File names must not contain that")

    def remove(self, bucket, key, version_id):
        if version_id == "null":  # Assumed: no object has that id, so it is malformed.
            raise Refusal(400, "InvalidArgument", "Invalid version id specified")
        return super().remove(bucket, key, version_id)
