"""The README and the tutorials, run as typed. CI runs the README's `make` commands itself."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.cli.doc_runner import TUTORIALS, follow
from tests.support import ROOT

PROGRAMS = [Path(sys.executable).parent]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.spark
def test_the_readme_prints_what_it_shows(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    assert follow(PAGES[0], tmp_path, PROGRAMS) == 1


@pytest.mark.spark
def test_the_tutorials_print_what_they_show(tmp_path):
    """`make interop` has torch, and runs the training loop too."""
    assert [follow(page, tmp_path, PROGRAMS, without="train.py") for page in TUTORIALS] == [8, 3]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
