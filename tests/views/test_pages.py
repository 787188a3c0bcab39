"""The notebook's tables and the report."""

import base64
import html
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from explore.made_sweeps import depth_sweep, search_of, sweep_of, two_options
from gates.made_results import made, repeated

import storbench as sb
from storbench.cli import saved
from storbench.results.result import join_jobs
from storbench.views.document import Paragraph
from storbench.views.markup import to_html
from storbench.views.report import _findings
from storbench.views.result import result_notices

AWKWARD = "<script>a&b</script>\"'$x^$ 卷"
TAGS = r"html|t?head|meta|link|title|t?body|div|h\d|p|b|span|table|t[rhd]|img|details|summary"
TAGS += "|svg|polygon|polyline"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(re.sub(r"(?s)<style>.*?</style>", "", source))

    def handle_starttag(self, tag, attrs):
        assert re.fullmatch(TAGS, tag)
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data + "\n"

    @property
    def images(self):
        return [attrs for tag, attrs in self.elements if tag == "img"]


def awkward():
    return made(workload={"path": AWKWARD}, environment={"host": AWKWARD}, findings=["cached"])


SHOWN = {
    "result": awkward(),
    "plan": join_jobs([{AWKWARD: awkward(), "other": made()}]),
    "sweep": sweep_of({AWKWARD: awkward(), "other": made()}, "path"),
    "comparison": sb.compare(awkward(), made(workload={"path": "other"}), accept="cached"),
}


@pytest.mark.parametrize("name", SHOWN)
def test_a_notebook_shows_findings_first_and_names_as_text(name):
    page = Page(SHOWN[name]._repr_html_())
    assert re.match(r"\w+ cached:\n", page.text)
    assert AWKWARD in page.text or repr(AWKWARD) in page.text
    assert page.text.count("evidence of cached") == 1
    assert "tex2jax_ignore" in page.elements[0][1]["class"]


@pytest.mark.parametrize(
    ("role", "shown"),
    [
        ("text", "<code>storbench inspect</code> &lt;b&gt;"),
        ("note", "<code>storbench inspect</code> &lt;b&gt;"),
        ("title", "`storbench inspect` &lt;b&gt;"),
        ("command", "`storbench inspect` &lt;b&gt;"),
    ],
)
def test_prose_shows_a_command_as_code(role, shown):
    assert shown in to_html([Paragraph("`storbench inspect` <b>", role)])


def test_a_notebook_shows_what_the_terminal_does():
    for shown in (made(1234, findings=["capped"]), depth_sweep(invalid=[2])):
        assert Page(shown._repr_html_()).text.split() == str(shown).split()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    shown = {
        AWKWARD: awkward(),
        "failed": made(0, status="failed", reason="the disk went away"),
        "fine": made(environment={"kernel": "6.1.0", "versions": {"python": "3.11"}}),
        "two options": two_options(),
        "search": search_of(*[(500.0, made(500))] * 2),
        "empty": sweep_of({}, status="interrupted", reason="interrupted"),
        "change": sb.compare(repeated([100, 101]), repeated([50, 51])),
    }
    sb.report(shown, path, title=AWKWARD)
    return path


def test_the_report_leads_with_findings_and_holds_figures_and_environment(report):
    text = Page(report.read_text(encoding="utf-8")).text
    order = [
        "(cached)",
        "the disk went away",
        "100,000",
        "INVALID cached",
        "6.1.0",
        "Knee at",
        "-49.8%",
    ]
    places = [text.index(words) for words in order]
    assert places == sorted(places)
    assert text.lstrip().startswith(AWKWARD)
    assert "versions.python\n3.11" in text


def test_the_report_needs_no_other_file(report):
    page = Page(report.read_text(encoding="utf-8"))
    links = [attrs[name] for _, attrs in page.elements for name in attrs.keys() & {"src", "href"}]
    assert all(link.startswith("data:") for link in links)
    assert len(page.images) == 17
    for image in page.images:
        picture = ElementTree.fromstring(base64.b64decode(image["src"].partition(",")[2]))
        assert picture.find(".//{*}script") is None
        assert image["alt"]


def test_the_command_tells_files_of_one_name_apart(cli, tmp_path):
    for directory in ("old", "new"):
        (tmp_path / directory).mkdir()
        sweep_of({1: made()}).save(tmp_path / directory / "run.json")
    assert cli("report", "old/run.json", "new/run.json", cwd=tmp_path).returncode == 0
    assert {"old/run.json", "new/run.json"} <= set(
        Page((tmp_path / "report.html").read_text(encoding="utf-8")).text.splitlines()
    )


def test_the_command_does_not_write_over_a_result(cli, tmp_path):
    for name in ("old.json", "new.json"):
        made().save(tmp_path / name)
    assert cli("report", "-o", "old.json", "new.json", cwd=tmp_path).returncode == 2
    assert sb.load(tmp_path / "old.json").valid


# The page runs no script, so one around it asks the browser what became of it.
PROBE = """<iframe src="report.html" style="width:WIDTHpx;height:800px"></iframe><script>
onload = () => {
  const page = frames[0].document;
  document.body.textContent = JSON.stringify({
    title: page.querySelector("h1").textContent,
    scripts: page.scripts.length,
    images: [...page.images].filter(image => image.naturalWidth > 0).length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    fetched: frames[0].performance.getEntriesByType("resource").length,
  });
};</script>"""


@pytest.mark.full
@pytest.mark.parametrize("width", [400, 1300])
def test_the_report_in_chromium(report, peer, tmp_path, width):
    (probe := report.with_name("probe.html")).write_text(PROBE.replace("WIDTH", str(width)))
    browser = shutil.which("chromium-browser") or peer("chromium")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom", *offline]
    command = [browser, *flags, f"--user-data-dir={tmp_path}", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom)[1]))
    assert seen == {"title": AWKWARD, "scripts": 0, "images": 17, "overflow": 0, "fetched": 0}


@pytest.mark.full
def test_of_many_results_the_doubtful_ones_are_plotted_first_and_the_rest_sketched(tmp_path):
    results = {f"run {number}": made() for number in range(19)} | {"last": awkward()}
    sb.report(results, tmp_path / "page.html")
    sections = (tmp_path / "page.html").read_text().split(" in full</summary>")[-20:]
    assert ["<img" in section for section in sections] == [True] * 7 + [False] * 12 + [True]
    assert [section.count("<svg") for section in sections[7:19]] == [2] * 12


def test_several_results_share_a_finding_once_and_no_ones_host(tmp_path):
    named = {
        "a": made(findings=["imported"], environment={"host": "vm1"}),
        "b": made(findings=["imported", "capped"]),
    }
    sb.report(named, tmp_path / "page.md")
    assert ", partly from vm1." in (tmp_path / "page.md").read_text()
    notices = {name: result_notices(result) for name, result in named.items()}
    findings = "".join(_findings(notices, False))
    assert findings.count("evidence of imported") == findings.count("evidence of capped") == 1
    assert "<h3>a, b</h3>" in findings


def test_files_with_no_directory_in_common_are_named_in_full():
    assert list(saved._by_name(("/a/x.json", "/b/x.json"))) == ["/a/x.json", "/b/x.json"]
    assert list(saved._by_name(("/a/b/x.json", "/a/c/x.json"))) == ["b/x.json", "c/x.json"]
