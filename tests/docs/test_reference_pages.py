import runpy

import storbench as sb
from beds import ROOT
from storbench.cli.flags import help_of


def test_the_references_match_the_declared_options_and_commands():
    script = runpy.run_path(str(ROOT / "scripts" / "reference_pages.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/reference_pages.py"


def test_the_reference_tells_each_option_once():
    text = (ROOT / "docs" / "reference.md").read_text()
    for kind in (sb.Block, sb.Files, sb.S3):
        for name, option in kind.options().items():
            assert f"| `{name}`" in text
            assert option.help in text
    for option in sb.Workload.options().values():
        assert text.count(f" {help_of(option)} |") == 1, option.name


def test_the_api_reference_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in sb.__all__ if f"`sb.{name}" not in text] == []
