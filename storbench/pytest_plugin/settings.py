"""Each setting, declared once. A marker beats a flag, which beats the ini file.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from storbench.gates.baselines import BaselineEntry

# Name: what its value is called (nothing for a switch), whether it is an ini key too, and help.
_SETTINGS = {
    "dir": (
        "DIR",
        True,
        "The directory under test, as storage_dir. Default: one under the rootdir.",
    ),
    "s3": (
        "URL",
        True,
        "The s3:// URL or mc ALIAS/BUCKET under test, as storage_url. Default: a throwaway MinIO.",
    ),
    "endpoint_url": ("URL", True, "The server of --storbench-s3. Default: as for the AWS CLI."),
    "cluster": ("ADDRESS", True, "Run each load on the workers of this Dask scheduler."),
    "save": ("NAME", False, "Save each recorded run in this baseline."),
    "compare": ("NAME", False, "Fail a recorded run that is worse than in this baseline."),
    "testbed": (
        "NAME",
        True,
        "A name for the hardware, under which its baselines are kept separately.",
    ),
    "baselines": ("DIR", True, "Where baselines are kept. Default: .storbench in the rootdir."),
    "tolerance": (
        "SHARE",
        True,
        "How much worse a result may be and still pass a comparison. Default: 10%.",
    ),
    "repeat": ("N", True, "Runs or pairs. Default: 10 in a comparison or baseline, or else 1."),
    "strict": ("", True, "Fail an inconclusive comparison, which otherwise warns."),
    "skip": ("", False, "Skip the storage gates."),
    "only": ("", False, "Run only the storage gates."),
    "smoke": ("", False, "Run each load briefly, and check no limits."),
    "allow_parallel": ("", True, "Let gates measure while xdist runs other tests."),
    "json": ("FILE", True, "Write the verdicts and whole results as JSON."),
    "markdown": ("FILE", True, "Write the summary as Markdown, as for $GITHUB_STEP_SUMMARY."),
    "github": ("DIR", True, "Write the two files that github-action-benchmark reads."),
    "no_properties": ("", True, "Keep the metrics out of JUnit XML, for strict validators."),
}
_EXCLUSIVE = {"skip": ("only", "smoke", "save", "compare"), "smoke": ("save", "compare")}
_INI_FILES = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
MARKER_KEYWORDS = ("tolerance", "repeat", "strict", "metrics", "accept")
_BASELINE: pytest.StashKey[dict[str, BaselineEntry]] = pytest.StashKey()


def flag(name: str) -> str:
    return "--storbench-" + name.replace("_", "-")


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("storbench", "storage gates")
    for name, (metavar, in_ini, text) in _SETTINGS.items():
        form: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
        group.addoption(flag(name), default=None, help=text.replace("%", "%%"), **form)
        if in_ini:
            kind: Any = "string" if metavar else "bool"
            parser.addini(f"storbench_{name}", text, kind, default=None)


def value(config: pytest.Config, name: str) -> Any:
    """From the flag or the ini file; None if neither gives it."""
    given = config.getoption(flag(name))
    if given is None and _SETTINGS[name][1]:
        return config.getini("storbench_" + name) or None
    return given


def writes_files(config: pytest.Config) -> bool:
    return any(value(config, name) for name in ("save", "json", "markdown", "github"))


def path(config: pytest.Config, name: str) -> Path | None:
    """A flag's is relative to where pytest started, and an ini key's to the rootdir."""
    given = value(config, name)
    if given is None:
        return None
    base = config.invocation_params.dir if config.getoption(flag(name)) else config.rootpath
    return base / os.path.expanduser(str(given))


def baseline_file(config: pytest.Config, name: str) -> Path:
    from storbench.gates.baselines import baseline_path

    directory = path(config, "baselines") or config.rootpath / ".storbench"
    return baseline_path(directory, name, value(config, "testbed"))


def baseline(config: pytest.Config) -> dict[str, BaselineEntry]:
    """The entries of --storbench-compare; none if there is no such file."""
    return config.stash[_BASELINE]


def for_test(item: pytest.Item) -> dict[str, Any]:
    """What the marker can set, parsed, and only as far as anything gives it."""
    given = {name: value(item.config, name) for name in MARKER_KEYWORDS if name in _SETTINGS}
    for marker in reversed(list(item.iter_markers("storbench"))):
        unknown = marker.kwargs.keys() - set(MARKER_KEYWORDS)
        if wrong := [*map(repr, marker.args), *unknown]:
            raise ValueError(f"the marker takes {'=, '.join(MARKER_KEYWORDS)}=, not {wrong[0]}")
        given |= {name: it for name, it in marker.kwargs.items() if it is not None}
    return parsed(given)


def parsed(given: dict[str, Any]) -> dict[str, Any]:
    given = {name: setting for name, setting in given.items() if setting is not None}
    if not given:
        return {}
    from storbench.base.findings import parse_codes
    from storbench.base.options import flag as parse_switch
    from storbench.gates.change import parse_tolerance
    from storbench.results.metrics import parse_compared

    parsers: dict[str, Any] = {
        "tolerance": parse_tolerance,
        "repeat": _parse_repeat,
        "strict": parse_switch,
        "metrics": parse_compared,
        "accept": parse_codes,
    }
    return {name: parsers[name](setting) for name, setting in given.items()}


def _parse_repeat(given: object) -> int:
    if not str(given).isdecimal() or not 1 <= int(str(given)) <= 1000:
        raise ValueError(f"repeat: {given!r} is not a count from 1 to 1,000")
    return int(str(given))


@contextmanager
def usage_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OSError) as error:
        raise pytest.UsageError(f"{subject}: {error}") from None


def check(config: pytest.Config) -> None:
    """Refuse before the first test what would otherwise spoil a long run."""
    with usage_errors("storbench"):
        given = {name: found for name in _SETTINGS if (found := value(config, name)) is not None}
        parsed({name: given.get(name) for name in MARKER_KEYWORDS})
    for name, setting in given.items():
        with usage_errors(flag(name)):
            if setting == "":  # as from a variable that CI did not set
                raise ValueError(f"it is empty; give a {_SETTINGS[name][0]}")
            if others := given.keys() & _EXCLUSIVE.get(name, ()):
                raise ValueError(f"it can't go with {flag(min(others))}; leave one out")
            _check_rootdir(config, name, setting)
            _check_one(config, name, setting)


def _check_rootdir(config: pytest.Config, name: str, setting: object) -> None:
    """pytest finds its rootdir before it knows our flags, so it takes their paths for tests."""
    args, here = config.invocation_params.args, config.invocation_params.dir
    apart = (flag(name), setting) in list(pairwise(args)) and (here / str(setting)).exists()
    if not apart or config.inipath or config.option.rootdir or config.rootpath == here:
        return
    lost = any(
        (directory / file).is_file() for directory in (here, *here.parents) for file in _INI_FILES
    )
    if lost or value(config, "save") or value(config, "compare"):
        raise ValueError(f"pytest took its path for a test's; write {flag(name)}={setting}")


def _check_alias(config: pytest.Config, url: str) -> None:
    from storbench.s3.access import Aliases

    with Aliases() as aliases:
        remote = aliases.find(url)
    if not (remote and remote.place) or value(config, "endpoint_url"):
        raise ValueError(
            "give s3://BUCKET, and its server as --storbench-endpoint-url; or only ALIAS/BUCKET, "
            "with an mc alias"
        )


def _check_one(config: pytest.Config, name: str, setting: Any) -> None:
    if name == "s3" and not setting.startswith("s3://"):
        _check_alias(config, setting)
    if name == "endpoint_url" and not value(config, "s3"):
        raise ValueError("give the bucket too, as --storbench-s3")
    if name in ("save", "compare"):
        from storbench.gates.baselines import read_baseline

        file = baseline_file(config, setting)
        entries = read_baseline(file) if file.exists() else {}
        if name == "compare":
            config.stash[_BASELINE] = entries


def is_parallel(config: pytest.Config) -> bool:
    return bool(getattr(config, "workerinput", {}).get("workercount", 1) > 1)


def refuse_if_parallel(config: pytest.Config) -> None:
    allowed = value(config, "allow_parallel") or value(config, "smoke")
    if is_parallel(config) and not allowed:
        pytest.fail(
            "a storage gate would measure while xdist runs other tests; add --storbench-skip and "
            "run the gates separately with -n0 --storbench-only, or give "
            "--storbench-allow-parallel",
            pytrace=False,
        )
