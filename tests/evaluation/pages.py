"""Reading a report as its text, its tags and its links, and writing a line of an audit log."""

import json
from html.parser import HTMLParser
from pathlib import Path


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

    @property
    def words(self):
        return " ".join(self.text.split())


def log_line(kind, body, run="a" * 12, time="2026-03-01T09:00:00+00:00", **more):
    line = {"format": 5, "time": time, "party": "north", "run": run, "kind": kind, "body": body}
    return json.dumps(line | {"arrays": {}} | more) + "\n"
