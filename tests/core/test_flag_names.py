"""A message names an option as a flag on the command line, and as a keyword in Python."""

import pytest

import storbench as sb


@pytest.mark.parametrize(
    ("options", "keywords", "flags"),
    [
        ({"queue_depth": 0}, "queue_depth: ", "--queue-depth: "),
        (
            {"rate": 5, "max_rate": 5},
            "`rate` sets a fixed schedule and max_rate",
            "--rate sets a fixed schedule and --max-rate",
        ),
        ({"burst": 5}, "`burst` needs think_time,", "--burst needs --think-time,"),
    ],
)
def test_each_interface_has_its_own_spelling(cli, tmp_path, options, keywords, flags):
    with pytest.raises(sb.Refused, match=keywords):
        sb.Block(tmp_path, **options)
    words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert flags in cli("block", tmp_path, *words).stderr


@pytest.mark.parametrize("path", ["block_size/queue_depth", "my block_size dir/x", "a `size` b/x"])
def test_a_path_that_looks_like_an_option_is_left_alone(cli, tmp_path, path):
    assert path in cli("block", path, cwd=tmp_path).stderr
