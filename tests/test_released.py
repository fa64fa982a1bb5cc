"""A program written for a release keeps working: names may be added, and none may go."""

import dataclasses
import inspect
import tomllib

import pytest
from pydantic import create_model

import flower_cl
from flower_cl import cli
from flower_cl.study.plan import StudyFile
from tests import surface
from tests.helpers import ROOT

RELEASES = {
    path.stem: tomllib.loads(path.read_text())
    for path in sorted(ROOT.glob("tests/fixtures/released/*.toml"))
}
FIRST = RELEASES["0.1.0"]


@pytest.fixture(scope="module")
def today():
    return surface.surface()


@pytest.mark.parametrize("release", RELEASES)
def test_all_that_was_released_is_still_there(release, today):
    assert surface.breaks(RELEASES[release], today) == []


@pytest.mark.parametrize("release", RELEASES)
def test_the_defaults_that_stored_runs_rely_on_stay(release, today):
    released = RELEASES[release]["defaults"]
    assert {name: today["defaults"].get(name) for name in released} == released, (
        "A stopped run must resume with the settings that it began with. To change this default, "
        "add a migration in storage/migrations.py that gives stored runs the released value."
    )


def test_a_learner_needs_no_more_methods_than_it_did(today):
    assert today["lists"]["Learner, members"] == FIRST["lists"]["Learner, members"]


def test_a_deleted_name_argument_flag_and_key_are_caught(monkeypatch):
    def without(function, name):
        signature = inspect.signature(function)
        kept = [x for x in signature.parameters.values() if x.name != name]
        return signature.replace(parameters=kept)

    names = [name for name in flower_cl.__all__ if name != "FedMD"]
    monkeypatch.setattr(flower_cl, "__all__", names)
    monkeypatch.delattr(flower_cl.RunResult, "queried")
    (study,) = (x.callback for x in cli.app.registered_commands if x.callback.__name__ == "study")
    for function, name in ((flower_cl.simulate, "workers"), (study, "jobs")):
        monkeypatch.setattr(function, "__signature__", without(function, name), raising=False)
    keys = {key: (x.annotation, x) for key, x in StudyFile.model_fields.items() if key != "grid"}
    monkeypatch.setitem(surface.TABLES, "study file", create_model("Study", **keys))
    bare = dataclasses.make_dataclass("FedCT", ["parties"])
    monkeypatch.setattr(surface, "STRATEGIES", {"fedct": bare})

    assert set(surface.breaks(FIRST, surface.surface())) >= {
        "flower_cl.__all__: FedMD is gone",
        "RunResult, members: queried is gone",
        "simulate: workers is gone",
        "flower-cl study: --jobs is gone",
        "study file: grid is gone",
        "[strategy] of fedct: gamma is gone",
        "[strategy]: name: dsfl:DSFL is gone",
    }


@pytest.mark.parametrize(
    ("changed", "problems"),
    [
        ("a b= * c=", []),
        ("a= b= new= c= * more= **rest", []),
        ("a b= *", ["c is gone"]),
        ("a new= b= * c=", ["b has moved"]),
        ("a * b= c=", ["b has moved"]),
        ("a / b= * c=", ["a can't be given by name"]),
        ("a b * c=", ["b has become required"]),
        ("a b= * c= new", ["new is new, and required"]),
    ],
)
def test_only_additions_pass(changed, problems):
    released = {"lists": {}, "calls": {"f": "a b= * c="}}
    found = surface.breaks(released, {"lists": {}, "calls": {"f": changed}})
    assert found == [f"f: {problem}" for problem in problems]
