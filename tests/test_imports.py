"""The import directions of docs/architecture.md."""

import ast

import pytest

import flower_cl
from tests.helpers import ROOT

TIERS = [
    {"cli", "apps"},
    {"study"},
    {"runtime"},
    {"results", "scenario"},
    {"serverapp", "clientapp"},
    {"party"},
    {"privacy"},
    {"protocol"},
    {"learners", "methods"},
    {"data"},
    {"storage"},
    {"base"},
    {"errors"},
]
TIER = {room: tier for tier, rooms in enumerate(TIERS) for room in rooms}
KNOWS_FLOWER = {"apps", "runtime", "serverapp", "clientapp", "protocol"}


def imports(folder):
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0
                yield from ((path, [*node.module.split("."), x.name]) for x in node.names)


def test_imports_point_down_and_the_two_sides_never_meet():
    for path, (package, *inner) in imports("flower_cl"):
        if (
            room := path.relative_to(ROOT / "flower_cl").parts[0].removesuffix(".py")
        ) == "__init__":
            continue
        if package == "flwr":
            assert room in KNOWS_FLOWER, path
            assert "task_identity" not in inner or path.name == "internals.py"
        elif package == "flower_cl":
            assert TIER[inner[0]] >= TIER[room], (path, inner)
            assert {room, inner[0]} != {"serverapp", "clientapp"}, path


@pytest.mark.parametrize("folder", ["strategies", "clients", "simulations"])
def test_the_example_folders_use_only_public_names(folder):
    used = {inner[0] for _, (package, *inner) in imports(folder) if package == "flower_cl"}
    assert used
    assert used <= {*flower_cl.__all__, "TorchLearner"}


def test_every_public_name_is_there():
    for name in flower_cl.__all__:
        assert getattr(flower_cl, name).__name__ == name
