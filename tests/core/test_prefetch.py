"""Under a ceiling, a stall is made up for only as far as `prefetch` goes."""

import time

import pytest

import storbench as sb


@pytest.mark.parametrize(
    ("prefetch", "lost"),
    [
        ("400ms", 0.6),
        pytest.param(None, 0.95, marks=pytest.mark.full),
        pytest.param("5s", 0, marks=pytest.mark.full),
    ],
)
def test_a_stall_is_lost_beyond_the_prefetch(faulty, prefetch, lost):
    faulty.inject("get", lambda exchange: (time.sleep(1), exchange.serve()), turns={3})
    job = sb.S3("s3://faulty", object_size=10, objects=2, concurrency=1, ops=30)
    result = sb.run(job.replace(max_rate=20, prefetch=prefetch))
    # The schedule alone takes 1.5 s, and the stalled request has its own turn of 0.05 s.
    assert 1.5 + lost - 0.06 < result.seconds < 1.5 + lost + 0.3
