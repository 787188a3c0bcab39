"""The findings that no engine owns, on a real store."""

import pytest
from findings.looking import codes, message

import storbench as sb

pytestmark = pytest.mark.alone


@pytest.fixture
def store(bucket):
    with sb.prepare(sb.S3(f"s3://{bucket}", object_size="4k", objects=8, duration=0.5)) as ready:
        yield ready


@pytest.mark.parametrize("client", ["native", "boto3"])
def test_a_rate_is_kept_or_missed(store, client):
    job = store.replace(client=client, concurrency=2)
    kept = sb.run(job.replace(rate=20, arrivals="poisson", seed=1, duration=1))
    assert codes(kept) <= {"too-short", "reread"}
    assert "p99 rests on" in message(kept, "too-short")
    missed = sb.run(job.replace(rate="1M"))
    assert "raise `concurrency`" in message(missed, "rate-missed")
    assert not missed.valid


def test_parts_count_towards_the_concurrency(bucket):
    job = sb.S3(f"s3://{bucket}", object_size="8M", part_size="1M", objects=2, concurrency=8)
    result = sb.run(job.replace(duration=0.5))
    assert result.valid
    assert "depth-not-reached" not in codes(result)


def test_the_environment_has_the_host_and_the_libraries(store):
    found = sb.run(store.replace(ops=1)).environment
    assert {"kernel", "cpu"} <= found.keys()
    assert {"storbench", "numpy", "botocore"} <= found["versions"].keys()
    assert any("curl" in name for name in found["versions"])
