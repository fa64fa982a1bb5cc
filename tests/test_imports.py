"""The layout and the import directions of docs/architecture.md."""

import ast
import importlib
import subprocess
import sys

import networkx as nx
import pytest

import flower_cl
from tests.sources import ROOT, imported, module_name, trees, within

LAYERS = [
    {"cli", "apps"},
    {"runtime"},
    {"evaluation", "scenario"},
    {"methods"},
    {"server", "client"},
    {"exchange"},
    {"party"},
    {"privacy"},
    {"protocol"},
    {"metrics"},
    {"learners"},
    {"tasks"},
    {"embedding"},
    {"data"},
    {"migrations"},
    {"storage"},
    {"migrations.runs"},
    {"core"},
    {"errors"},
]
"""A part imports only from the layers below its own. So two parts of one layer never meet."""

DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
AT_THE_ROOT = {"__init__.py", "apps.py", "party.py", "errors.py"}
KNOWS_FLOWER = {"apps", "runtime", "server", "client", "exchange", "protocol"}
TABLE = {f"flower_cl.methods.{name}" for name in ("METHODS", "ExchangeName", "Family")}
"""The table of methods imports nothing, and so every layer may read it."""
COORDINATORS = {"strategy", "variants", "server", "labeling"}
"""The parts of a method's folder that run at the coordinator."""

FLOWERS_PUBLIC_MODULES = {"flwr.app", "flwr.clientapp", "flwr.serverapp", "flwr.serverapp.strategy"}
ALSO_OPEN_TO_ALL = {
    "flwr.common.logger.log",  # exported as flwr.common.log
    "flwr.common.constant.ErrorCode",  # the codes of a public Error
    "flwr.supercore.run.Run",  # in the signature of the public Grid
}
KNOWS_FLOWERS_INSIDES = {
    "flower_cl/runtime/flower/internals.py",
    # The two ends of the Fleet API, of which Flower exports no part.
    "flower_cl/runtime/deployment/fleet.py",
    "flower_cl/runtime/deployment/superlink.py",
}


def imports(files):
    for path, tree in files.items():
        if path != "flower_cl/__init__.py":
            yield from ((path, name) for name in imported(tree))


def part_of(name):
    two = ".".join(name.split(".")[1:3])
    return two if two in DEPTH else two.partition(".")[0]


def at_the_coordinator(name):
    return within(name, "flower_cl.server") or (
        within(name, "flower_cl.methods") and bool(COORDINATORS & set(name.split(".")[3:4]))
    )


def misplaced(files):
    for path in files:
        is_loose = path.count("/") == 1
        if is_loose and path.removeprefix("flower_cl/") not in AT_THE_ROOT:
            yield f"{path} is loose at the root"
        if not is_loose and part_of(module_name(path)) not in DEPTH:
            yield f"{path} is in no layer"


def against_the_layers(files):
    for path, name in imports(files):
        if name.startswith("."):
            yield f"{path} imports {name} by a relative name"
        elif within(name, "flower_cl") and name not in TABLE:
            own = part_of(module_name(path))
            other = part_of(name)
            if other != own and DEPTH.get(other, -1) <= DEPTH[own]:
                yield f"{path} imports {name}"


def import_graph(files):
    modules = {module_name(path) for path in files}
    graph = nx.DiGraph()
    for path, name in imports(files):
        source = name if name in modules else name.rpartition(".")[0]
        graph.add_edge(module_name(path), source)
    return graph


def circles(files):
    for group in nx.strongly_connected_components(import_graph(files)):
        if len(group) > 1:
            yield f"{sorted(group)} import each other"


def sides_that_meet(files):
    """No module reaches both the coordinator's code and a party's, below those that run both."""
    graph = import_graph(files)
    for module in graph:
        reached = {module, *nx.descendants(graph, module)}
        has_party = any(within(name, "flower_cl.client") for name in reached)
        has_both = has_party and any(map(at_the_coordinator, reached))
        if has_both and within(module, "flower_cl.methods"):
            yield f"{module} imports both sides"


def flower_too_low(files):
    for path, name in imports(files):
        module = module_name(path)
        may_know = part_of(module) in KNOWS_FLOWER or at_the_coordinator(module)
        if within(name, "flwr") and not may_know:
            yield f"{path} imports {name}"


def flowers_insides(files):
    for path, name in imports(files):
        is_elsewhere = path not in KNOWS_FLOWERS_INSIDES
        if is_elsewhere and within(name, "flwr") and not is_public_in_flower(name):
            yield f"{path} imports {name}"


def is_public_in_flower(name):
    module, _, last = name.rpartition(".")
    if module in FLOWERS_PUBLIC_MODULES:
        return last in importlib.import_module(module).__all__
    return name in ALSO_OPEN_TO_ALL


def uninstalled(files):
    for path, name in imports(files):
        if within(name, "strategies", "clients", "simulations", "tests"):
            yield f"{path} imports {name}, which the wheel lacks"


CHECKS = [
    misplaced,
    against_the_layers,
    circles,
    sides_that_meet,
    flower_too_low,
    flowers_insides,
    uninstalled,
]


@pytest.mark.parametrize("check", CHECKS)
def test_the_package_keeps_its_layout(check):
    assert list(check(trees("flower_cl"))) == []


@pytest.mark.parametrize(
    ("check", "sample"),
    [
        (misplaced, {"utils.py": ""}),
        (misplaced, {"misc/tools.py": ""}),
        (against_the_layers, {"data/a.py": "def f():\n from flower_cl.learners import base"}),
        (against_the_layers, {"server/a.py": "import flower_cl.client.handlers"}),
        (against_the_layers, {"client/a.py": "from flower_cl import server"}),
        (against_the_layers, {"client/a.py": "from flower_cl.methods import label_sharing"}),
        (sides_that_meet, {"methods/a/server.py": "import flower_cl.client.base.Client"}),
        (flower_too_low, {"methods/a/client.py": "from flwr.app import Message"}),
        (against_the_layers, {"data/a.py": "from flower_cl import simulate"}),
        (against_the_layers, {"data/a.py": "from ..cli import app"}),
        (
            circles,
            {"cli/a.py": "from flower_cl.cli.b import x", "cli/b.py": "import flower_cl.cli.a"},
        ),
        (flower_too_low, {"privacy/sealing.py": "from flwr.app import Message"}),
        (flowers_insides, {"runtime/a.py": "from flwr.common.serde import message_to_proto"}),
        (flowers_insides, {"runtime/a.py": "from flwr.app import message"}),
        (flowers_insides, {"runtime/a.py": "import flwr"}),
        (uninstalled, {"cli/a.py": "from clients.nets import cnn"}),
    ],
)
def test_each_check_finds_its_fault(check, sample):
    files = {f"flower_cl/{path}": ast.parse(text) for path, text in sample.items()}
    assert len(list(check(files))) == 1


def test_every_layer_is_there():
    found = {part_of(module_name(path)) for path in trees("flower_cl")}
    assert found >= DEPTH.keys()


@pytest.mark.parametrize("folder", ["strategies", "clients", "simulations"])
def test_the_example_folders_use_only_public_names(folder):
    used = {part_of(name) for _, name in imports(trees(folder)) if within(name, "flower_cl")}
    assert used
    assert used <= {*flower_cl.__all__, "TorchLearner"}


def test_every_public_name_is_there():
    for name in flower_cl.__all__:
        assert getattr(flower_cl, name).__name__ == name


def test_the_package_itself_imports_none_of_its_layers():
    """Python runs it before any module of either side, so it could join the two."""
    program = "import sys, flower_cl; print([x for x in sys.modules if x.startswith('flower_cl.')])"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert loaded.strip() == "[]"
