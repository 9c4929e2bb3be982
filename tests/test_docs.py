"""The manual's Python blocks and the examples run, and its links and command reference are right."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from thinghistory.cli.reference import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
MARK = "--- next block ---"


def run(script, directory):
    result = subprocess.run(
        [sys.executable, "-X", "utf8", script], cwd=directory, capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_pages_blocks_print_what_it_shows(page, tmp_path):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    (tmp_path / "page.py").write_text(f"print({MARK!r})\n".join(code for code, _ in blocks), "utf-8")
    for (_, shown), printed in zip(blocks, run("page.py", tmp_path).split(MARK + "\n"), strict=True):
        assert not shown or printed.strip() == shown.strip()


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(example, tmp_path):
    assert run(example, tmp_path).strip()


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
        assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text("utf-8")


def test_the_command_reference_is_up_to_date():
    assert (ROOT / "docs/commands.md").read_text("utf-8") == reference(), "run make docs"
