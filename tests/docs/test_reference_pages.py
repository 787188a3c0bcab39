import runpy

import storbench as sb
from beds import ROOT


def test_the_references_match_the_declared_options_and_commands():
    script = runpy.run_path(str(ROOT / "scripts" / "reference_pages.py"))
    for path, page in script["PAGES"].items():
        assert path.read_text() == page(), "run scripts/reference_pages.py"


def test_the_api_reference_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in sb.__all__ if f"`sb.{name}" not in text] == []
