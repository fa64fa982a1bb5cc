import base64
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from flower_cl import LabelSharing, PredictionSharing, simulate
from tests.helpers import POOL, TEST, Consortium, trio

NASTY = '<script>alert("$x_$")</script>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in {"src", "href"}]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_whole_and_names_stay_text():
    world = Consortium()
    first, *others = world.parties()
    strategy = LabelSharing(oracle=world.oracle, budget=20)
    simulate(strategy, [replace(first, name=NASTY), *others], out="run")
    page = Page("run/report.html")
    assert NASTY in page.text
    assert not page.tags & {"script", "link", "iframe"}
    titles = ["Did collab", "Learning curves", "Who listened", "Agreement", "Variable importances"]
    places = [page.text.index(title) for title in [*titles, "Bytes sent", "Settings"]]
    assert places == sorted(places)
    assert len(page.links) == 10
    for link in page.links:
        picture = base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert not list(ElementTree.fromstring(picture).iterfind(".//{*}script"))


def test_it_says_plainly_who_lost():
    def mislead_b(heard):
        return np.roll(heard.predictions.mean(axis=0), heard.listener == "b", axis=1)

    strategy = PredictionSharing(rounds=1, consensus=mislead_b, keep_own=False)
    scores = simulate(strategy, trio(), POOL, test=TEST, out="run").scores
    loss = scores["alone"]["b"] - scores["together"]["b"]
    assert f"'b' lost {loss:.3f} by collaborating" in Page("run/report.html").text
