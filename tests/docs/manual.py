"""The manual's pages and their fenced blocks. As a script, it runs the blocks on standard input."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(
    r"^(?: *<!-- not run: (?P<excuse>[^\n]+?) -->\n+)?"
    r"(?P<indent> *)```(?P<language>[^\n]*)\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    page: str
    line: int  # of its first line of code
    language: str
    code: str
    excuse: str | None  # from <!-- not run: REASON --> above it

    def __str__(self):
        return f"{self.page}:{self.line}"

    def compiled(self):
        return compile("\n" * (self.line - 1) + self.code, f"<{self.page}>", "exec")


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(name, text):
    for found in FENCED.finditer(text):
        language, code = found["language"], re.sub(f"(?m)^{found['indent']}", "", found["code"])
        if language == "console":
            language, code = "sh", "".join(re.findall(r"(?m)^\$ ((?:.*\\\n)*.*\n)", code))
        line = text.count("\n", 0, found.start("code")) + 1
        yield Block(name, line, language, code, found["excuse"])


def run(blocks):
    """Python blocks share their names. One that holds tests is saved, as a reader would."""
    names, untested = {"__name__": "__main__"}, False
    for block in blocks:
        print(f"--- {block}\n{block.code}", flush=True)
        if block.language == "sh":
            shell(block.code)
            untested &= not re.search(r"(?m)^pytest\b", block.code)
        elif re.search(r"(?m)^def test_", block.code):
            Path("examples").mkdir(exist_ok=True)
            Path(f"examples/test_line_{block.line}.py").write_text(
                "import storbench as sb\n" * ("sb" in names) + block.code
            )
            untested = True
        else:
            exec(block.compiled(), names)
    if untested:
        shell("pytest examples --storbench-smoke")


def shell(code):
    sys.stdout.flush()
    subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)


if __name__ == "__main__":
    run([Block(*fields) for fields in json.load(sys.stdin)])
