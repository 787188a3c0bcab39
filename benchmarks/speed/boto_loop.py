"""A bare boto3 loop with the transport's settings: `boto_loop.py BUCKET THREADS SECONDS`.

It prints its gets, their bytes, the seconds and its CPU time.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
from botocore.config import Config

bucket, threads, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
config = Config(
    max_pool_connections=threads,
    retries={"total_max_attempts": 1, "mode": "standard"},
    proxies={},
    response_checksum_validation="when_required",
    s3={"addressing_style": "path"},
)
client = boto3.client("s3", config=config)


def get_until(deadline):
    sizes = []
    while time.monotonic() < deadline:
        sizes.append(len(client.get_object(Bucket=bucket, Key="object")["Body"].read()))
    return sizes


with ThreadPoolExecutor(threads) as pool:
    list(pool.map(get_until, [time.monotonic() + seconds / 10] * threads))
    began, cpu = time.monotonic(), time.process_time()
    sizes = [size for own in pool.map(get_until, [began + seconds] * threads) for size in own]
    print(len(sizes), sum(sizes), time.monotonic() - began, time.process_time() - cpu)
