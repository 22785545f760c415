"""Runs each page's `python` and `console` examples in order, beside some photos."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(PAGES[page])], ids=lambda page: page.name
)
def test_examples_run(page, cbir, demo, tmp_path, monkeypatch):
    for home in ("HOME", "USERPROFILE"):  # Windows reads the second.
        monkeypatch.setenv(home, str(tmp_path))
    shutil.copytree(demo.folder / "photos", "Pictures", ignore=shutil.ignore_patterns("*[4-6].jpg"))
    shutil.copytree(demo.folder / "queries", "new")
    shutil.copy(demo.queries[2], "photo.jpg")
    Path("labels.csv").write_text((demo.folder / "labels.csv").read_text().replace("photos/", "Pictures/"))
    Path("test.csv").write_text("path,labels\nnew/chelsea.jpg,animal;cat\n")
    for language, text in EXAMPLE.findall(PAGES[page]):
        if language == "python":
            exec(text, {"__name__": "example"})
        else:
            for line in text.splitlines():
                cbir(*map(os.path.expanduser, shlex.split(line.removeprefix("$ cbir "))))


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", text):
            assert (page.parent / target).exists(), target
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in PAGES[page.parent / target].lower(), (
                anchor
            )
