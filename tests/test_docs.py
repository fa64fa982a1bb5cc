"""The manual's examples run, its links lead somewhere, and its reference is whole."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

from flower_cl import Disclosure, LabelSharing, PredictionSharing
from flower_cl.scenario import sections
from flower_cl.scenario.site import SiteFile
from flower_cl.scenario.strategies import SET_ELSEWHERE
from tests.helpers import ROOT, cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
WITH_EXAMPLES = [page for page in PAGES if re.search(r"```(python|sh)\n", page.read_text())]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_run(page, monkeypatch):
    names = {"__name__": "example"}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(text, names)
        elif language == "toml" and (named := re.match(r"# (\S+\.toml)\n", text)):
            Path(named[1]).write_text(text)
        for line in text.splitlines() if language == "sh" else ():
            command, *words = shlex.split(line, comments=True)
            if command == "cd":
                monkeypatch.chdir(*words)
            elif command != "make":
                done = cli(*words)
                assert (command, done.exit_code) == ("flower-cl", 0), done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_reference_has_every_key():
    tables = sections.DataSection, sections.TorchSection, sections.PartySection, SiteFile
    keys = {key for table in tables for key in table.model_fields}
    keys |= {x.name for kind in (PredictionSharing, LabelSharing, Disclosure) for x in fields(kind)}
    text = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("scenario", "privacy"))
    assert keys - SET_ELSEWHERE <= set(re.findall(r"`\[?(\w+)\]?`", text))
