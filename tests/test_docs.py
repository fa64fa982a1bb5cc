"""The manual's examples run, its links lead somewhere, and its reference is whole."""

import html
import inspect
import re
import runpy
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

import flower_cl
from flower_cl import Disclosure, LabelSharing, Limits, PredictionSharing, PrivateSharing
from flower_cl.scenario import sections
from flower_cl.scenario.site import SiteFile
from flower_cl.scenario.strategies import SET_ELSEWHERE
from tests.helpers import ROOT, cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
WITH_EXAMPLES = [page for page in PAGES if re.search(r"```(python|sh)\n", page.read_text())]
LINK = re.compile(r"\]\((?!https:)([^)#]*)#?([^)]*)\)")
CITATION = re.compile(r"\b(docs/[\w-]+\.md)#?([\w-]*)")


def name_of(page):
    return str(page.relative_to(ROOT))


def exists(target, anchor):
    if not (anchor and target.exists()):
        return target.exists()
    prose = re.sub(r"^```.*?^```", "", target.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


@pytest.mark.usefixtures("no_reports")
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name_of)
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


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(page.read_text()):
        assert exists(page.parent / path if path else page, anchor), f"{path}#{anchor}"


def test_the_pages_that_code_and_scenarios_cite_exist():
    cited = {
        (str(source.relative_to(ROOT)), page, anchor)
        for folder in ("flower_cl", "strategies", "clients", "simulations", "tests")
        for source in (ROOT / folder).rglob("*")
        if source.suffix in {".py", ".toml", ".html", ".jinja2"} and "fixtures" not in source.parts
        for page, anchor in CITATION.findall(source.read_text(encoding="utf-8"))
    }
    assert cited
    assert [citation for citation in cited if not exists(ROOT / citation[1], citation[2])] == []


def test_the_front_page_leads_to_every_page():
    front = ROOT / "docs/README.md"
    linked = {front.parent / path for path, _ in LINK.findall(front.read_text())}
    assert set(ROOT.glob("docs/*.md")) - linked == {front}


def test_the_manual_shows_every_public_name():
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in PAGES)))
    assert set(flower_cl.__all__) - words == set()


def test_the_reference_has_every_key():
    tables = sections.DataSection, sections.TorchSection, sections.PartySection, SiteFile
    keys = {key for table in tables for key in table.model_fields}
    keys |= {
        x.name
        for kind in (PredictionSharing, PrivateSharing, LabelSharing, Disclosure, Limits)
        for x in fields(kind)
    }
    text = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("scenario", "privacy"))
    assert keys - SET_ELSEWHERE <= set(re.findall(r"`\[?(\w+)\]?`", text))


def test_the_api_reference_explains_every_public_name_and_names_no_outside_host(tmp_path):
    build = runpy.run_path(str(ROOT / "docs/build_reference.py"))["build"]
    page = build(tmp_path).read_text(encoding="utf-8")

    anchors = set(re.findall(r' id="([\w.]+)"', page))
    words = letters(html.unescape(re.sub(r"<[^>]*>", "", page)))
    for name in [*flower_cl.__all__, "TorchLearner"]:
        public = getattr(flower_cl, name)
        assert name in anchors
        assert letters(public.__doc__.splitlines()[0]) in words, name
        for inner, value in vars(public).items():
            is_method = inspect.isfunction(value) or isinstance(value, property | classmethod)
            if is_method and not inner.startswith("_"):
                assert f"{name}.{inner}" in anchors

    links = {link.removeprefix("#") for link in re.findall(r'(?:href|src)="([^"]+)"', page)}
    assert links - anchors == set()
    # An SVG's namespace looks like an address, and is never fetched.
    assert set(re.findall(r"//[a-z][\w-]*\.[\w.-]+", page)) <= {"//www.w3.org"}


def letters(text):
    return re.sub(r"[\W_]", "", text)
