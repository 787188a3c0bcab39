"""A plain loop on another S3 client: `sdk_loop.py CLIENT OP BUCKET THREADS SECONDS [SIZE]`.

CLIENT is boto3, crt or obstore, and OP is get, put or put-crc32. The store is the one that the
AWS variables name. It prints its operations, their bytes, the seconds and its CPU time.
"""

import io
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

name, op, bucket = sys.argv[1:4]
threads, seconds = int(sys.argv[4]), float(sys.argv[5])
body = os.urandom(int(sys.argv[6])) if op != "get" else b""
endpoint, ca_bundle = os.environ["AWS_ENDPOINT_URL"], os.environ.get("AWS_CA_BUNDLE")
login = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
REGION = "us-east-1"


def boto3_request():
    """With the settings of storbench's own boto3 client."""
    import boto3
    from botocore.config import Config

    config = Config(
        max_pool_connections=threads,
        retries={"total_max_attempts": 1, "mode": "standard"},
        proxies={},
        response_checksum_validation="when_required",
        s3={"addressing_style": "path"},
    )
    client = boto3.client("s3", config=config)
    return lambda key: len(client.get_object(Bucket=bucket, Key=key)["Body"].read())


def crt_request():
    """Over https only: from Python, it can't be given a plain endpoint."""
    from awscrt import auth, http, s3
    from awscrt.io import ClientTlsContext, TlsContextOptions

    trust = TlsContextOptions()
    trust.override_default_trust_store_from_path(ca_filepath=ca_bundle)
    provider = auth.AwsCredentialsProvider.new_static(*login)
    client = s3.S3Client(
        region=REGION,
        signing_config=s3.create_default_s3_signing_config(
            region=REGION, credential_provider=provider
        ),
        multipart_upload_threshold=2 * len(body) or None,
        max_active_connections_override=threads,
        tls_connection_options=ClientTlsContext(trust).new_connection_options(),
    )
    crc32 = s3.S3ChecksumConfig(s3.S3ChecksumAlgorithm.CRC32, s3.S3ChecksumLocation.TRAILER)

    def request(key):
        headers = http.HttpHeaders([("Host", urlsplit(endpoint).netloc)])
        received = []
        if body:
            headers.add("Content-Length", str(len(body)))
        message = http.HttpRequest(
            "PUT" if body else "GET",
            f"/{bucket}/{key}",
            headers,
            io.BytesIO(body) if body else None,
        )
        client.make_request(
            type=s3.S3RequestType.PUT_OBJECT if body else s3.S3RequestType.GET_OBJECT,
            request=message,
            checksum_config=crc32 if op == "put-crc32" else None,
            on_body=lambda chunk, **_: received.append(len(chunk)),
        ).finished_future.result()
        return len(body) or sum(received)

    return request


def obstore_request():
    from obstore.store import S3Store

    trust = {"root_certificate": Path(ca_bundle).read_bytes()} if ca_bundle else {}
    store = S3Store(
        bucket,
        endpoint=endpoint,
        region=REGION,
        unsigned_payload=True,
        client_options={"allow_http": True, **trust},
    )

    def request(key):
        if not body:
            return len(store.get(key).bytes())
        store.put(key, body, use_multipart=False)
        return len(body)

    return request


request = {"boto3": boto3_request, "crt": crt_request, "obstore": obstore_request}[name]()


def repeat_until(deadline, thread):
    sizes = []
    while time.monotonic() < deadline:
        sizes.append(request(f"peer/{thread}" if body else "object"))
    return sizes


with ThreadPoolExecutor(threads) as pool:
    list(pool.map(repeat_until, [time.monotonic() + seconds / 10] * threads, range(threads)))
    began, cpu = time.monotonic(), time.process_time()
    done = pool.map(repeat_until, [began + seconds] * threads, range(threads))
    sizes = [size for own in done for size in own]
    print(len(sizes), sum(sizes), time.monotonic() - began, time.process_time() - cpu)
