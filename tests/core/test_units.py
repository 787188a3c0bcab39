from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import storbench as sb
from storbench.base import units


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4k", 4096),
        ("4K", 4096),
        ("4 KiB", 4096),
        (" 4Ki ", 4096),
        ("4kB", 4000),
        ("1MB", 10**6),
        ("1MiB", 2**20),
        ("1.5k", 1536),
        ("100G", 100 * 2**30),
        ("100T", 100 * 2**40),
        ("512B", 512),
        (2300, 2300),
        (4096.0, 4096),
        (np.int64(8192), 8192),
    ],
)
def test_sizes(text, size):
    assert units.parse_size(text) == size


@pytest.mark.parametrize(
    "text", ["", "k", "4x", "4kk", "4 k b", "-4k", "1.3k", "1,000", "0x10", "nan", True, None, -1]
)
def test_a_size_that_does_not_parse_whole_is_refused(text):
    with pytest.raises(sb.Refused):
        units.parse_size(text)


def test_counts_are_decimal():
    assert [units.parse_count(text) for text in ("75k", "1.5M", "10_000")] == [75e3, 15e5, 1e4]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("10", 10),
        (0.5, 0.5),
        ("120s", 120),
        ("2m", 120),
        ("1min", 60),
        ("1.5h", 5400),
        ("5 ms", 0.005),
        ("250us", 0.00025),
        ("250\N{MICRO SIGN}s", 0.00025),
        (1e-05, 0.00001),
        (timedelta(minutes=1), 60),
    ],
)
def test_durations(text, seconds):
    assert units.parse_duration(text) == seconds


def test_shares_and_throughput():
    assert units.parse_share("0.1%") == units.parse_share(0.001) == 0.001
    assert units.parse_throughput("1400MiB/s") == 1400 * 2**20
    assert units.parse_throughput("1500 MB/s") == 1.5e9


@given(st.text(max_size=12))
def test_any_text_gives_a_number_or_a_refusal(text):
    for parse in (units.parse_size, units.parse_count, units.parse_duration, units.parse_rate):
        try:
            assert parse(text) >= 0
        except sb.Refused:
            continue


@given(st.integers(1, 2**50))
def test_a_printed_size_reads_back_within_its_rounding(size):
    assert units.parse_throughput(units.format_throughput(size)) == pytest.approx(size, rel=0.005)


@given(st.floats(1e-9, 900))
def test_a_printed_time_reads_back_within_its_rounding(seconds):
    assert units.parse_duration(units.format_duration(seconds)) == pytest.approx(seconds, rel=0.005)
