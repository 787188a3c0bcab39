import runpy

from beds import ROOT


def test_the_reference_matches_the_declared_options():
    script = runpy.run_path(str(ROOT / "scripts" / "options_page.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/options_page.py"
