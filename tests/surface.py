"""What users' programs can rely on, read from the package itself.

A surface has three tables, and each entry is a line of words:

- ``calls``: the parameters of a function, a command or a TOML table, in order. ``name=`` is
  optional. Those before ``/`` go only by position, and those after ``*`` only by name.
- ``lists``: names that must stay, in any order.
- ``defaults``: values that a stopped run depends on.

At a release, ``python -m tests.surface > tests/fixtures/released/VERSION.toml`` freezes it.
"""

import ast
import dataclasses
import importlib
import inspect
import tempfile
import tomllib
from pathlib import Path
from typing import Literal, get_args, get_origin

import tomli_w
import typer
from flwr.clientapp import ClientApp
from torch import nn

import flower_cl
from flower_cl.cli import app
from flower_cl.protocol import messages
from flower_cl.scenario import sections
from flower_cl.scenario.site import SiteFile
from flower_cl.scenario.strategies import SET_ELSEWHERE, STRATEGIES
from flower_cl.study.plan import StudyFile

PACKAGE = Path(flower_cl.__file__).parent
STORED_RUN = Path(__file__).parent / "fixtures/format-1/predictions"
ENTRY_POINTS = [
    "flower_cl.apps:server_app",
    "flower_cl.apps:client_app",
    "flower_cl.cli:main",
    "flower_cl.cli.demo:net",
]
TABLES = {
    "scenario file": sections.ScenarioFile,
    "[data]": sections.DataSection,
    "{ path }": sections.FileSection,
    "[[party]]": sections.PartySection,
    "[party.torch]": sections.TorchSection,
    "site file": SiteFile,
    "study file": StudyFile,
}

# These are parsed by hand, so no class lists them. Each is tried in a scenario instead.
FORMS = {
    "graph:name": {"graph": "ring"},
    "graph:list": {"graph": [["a", "b", 2]]},
    "graph:path": {"graph": "edges.csv"},
    "graph.kind": {"graph": {"kind": "ring", "every": 2}},
    "graph.edges": {"graph": {"edges": [["a", "b"]], "directed": False}},
    "graph.file": {"graph": {"file": ["edges.csv", "edges.csv"], "every": 2, "directed": False}},
    "graph.function": {"graph": {"function": "networkx:empty_graph", "every": 2}},
    "oracle:person": {"name": "c2al", "oracle": "person"},
    "oracle:function": {"name": "c2al", "oracle": "builtins:list"},
    "oracle.show": {"name": "c2al", "oracle": {"show": "shown.csv"}},
}


def surface():
    found = {"calls": {}, "lists": {}, "defaults": {}}
    _add_python(found)
    _add_commands(found)
    _add_files(found)
    return found


def breaks(released, today):
    """A sentence for each way in which ``today`` fails a program written for ``released``."""
    found = []
    for name, words in released["lists"].items():
        kept = today["lists"].get(name, "").split()
        found += [f"{name}: {word} is gone" for word in words.split() if word not in kept]
    for name, words in released["calls"].items():
        if name not in today["calls"]:
            found.append(f"{name} is gone")
            continue
        problems = _broken_parameters(_parse(words), _parse(today["calls"][name]))
        found += [f"{name}: {problem}" for problem in problems]
    return found


@dataclasses.dataclass
class _Parameter:
    position: int | None
    by_name: bool
    required: bool


def _parse(line):
    words = line.split()
    parameters = {}
    by_position = True
    by_name = "/" not in words
    for word in words:
        if word == "/":
            by_name = True
            continue
        starred = word.startswith("*")
        if starred:
            by_position = False
        if word != "*":
            position = len(parameters) if by_position else None
            required = not starred and not word.endswith("=")
            parameters[word.removesuffix("=")] = _Parameter(position, by_name, required)
    return parameters


def _broken_parameters(released, today):
    for name, old in released.items():
        new = today.get(name)
        if new is None:
            yield f"{name} is gone"
        elif old.position is not None and new.position != old.position:
            yield f"{name} has moved"
        elif old.by_name and not new.by_name:
            yield f"{name} can't be given by name"
        elif new.required and not old.required:
            yield f"{name} has become required"
    for name, new in today.items():
        if new.required and name not in released:
            yield f"{name} is new, and required"


def _add_python(found):
    names = [*flower_cl.__all__, "TorchLearner"]
    found["lists"]["flower_cl.__all__"] = _line(flower_cl.__all__)
    found["lists"]["entry points"] = _line(filter(_exists, ENTRY_POINTS))
    public = {name: getattr(flower_cl, name) for name in names}
    public["Scenario"] = inspect.signature(flower_cl.load_scenario).return_annotation
    instances = _instances()
    for name, thing in public.items():
        _add_call(found, name, thing)
        if inspect.isclass(thing):
            _add_class(found, name, thing, instances.get(name), public)
    for name in ("Party", "TorchLearner"):
        for parameter in inspect.signature(public[name]).parameters.values():
            if isinstance(parameter.default, bool | int | float | str | None):
                found["defaults"][f"{name}.{parameter.name}"] = repr(parameter.default)


def _instances():
    """One of each class whose attributes show only on an instance."""
    result = flower_cl.load(STORED_RUN)
    return {
        "RunResult": result,
        "Model": result.models["sklearn"],
        "Person": flower_cl.Person(),
        "EmbeddedGrid": flower_cl.EmbeddedGrid(ClientApp(), 1),
        "TorchLearner": flower_cl.TorchLearner(nn.Identity()),
    }


def _add_class(found, name, kind, instance, public):
    bases = [base.__name__ for base in kind.__mro__[1:] if _can_be_relied_on(base, public)]
    members = set(dir(instance or kind)) - set(dir(Exception))
    if dataclasses.is_dataclass(kind):
        members |= {field.name for field in dataclasses.fields(kind)}
    members = sorted(member for member in members if not member.startswith("_"))
    if bases:
        found["lists"][f"{name}, bases"] = _line(bases)
    if members:
        found["lists"][f"{name}, members"] = _line(members)
    for member in members:
        method = getattr(kind, member, None)
        if inspect.isfunction(method) or inspect.ismethod(method):
            _add_call(found, f"{name}.{member}", method)


def _can_be_relied_on(base, public):
    if base.__module__.startswith("flower_cl"):
        return base in public.values()
    return base.__module__ not in ("abc", "typing") and base is not object


def _add_call(found, name, function):
    if inspect.isclass(function) and issubclass(function, Exception):
        found["calls"][name] = "*args"
        return
    signature = inspect.signature(function)
    bare = []
    for parameter in signature.parameters.values():
        if parameter.name == "self":
            continue
        _add_choices(found, f"{name}: {parameter.name}", _literals(parameter.annotation))
        if parameter.default is not parameter.empty:
            parameter = parameter.replace(default=None)
        bare.append(parameter.replace(annotation=parameter.empty))
    text = str(inspect.Signature(bare)).strip("()")
    found["calls"][name] = text.replace("=None", "=").replace(",", "")


def _add_commands(found):
    for name, command in typer.main.get_command(app).commands.items():
        title = f"flower-cl {name}"
        arguments = []
        flags = []
        for parameter in command.params:
            mark = "" if parameter.required else "="
            if parameter.param_type_name == "argument":
                arguments.append(parameter.name + mark)
            else:
                flags += [flag + mark for flag in [*parameter.opts, *parameter.secondary_opts]]
            choices = getattr(parameter.type, "choices", ())
            _add_choices(found, f"{title}: {parameter.opts[0]}", choices)
        found["calls"][title] = " ".join([*arguments, "/", "*", *flags])


def _add_files(found):
    for title, table in TABLES.items():
        keys = []
        for key, field in table.model_fields.items():
            keys.append(key if field.is_required() else f"{key}=")
            _add_choices(found, f"{title}: {key}", _literals(field.annotation))
        found["calls"][title] = " ".join(["*", *keys])
    lists = found["lists"]
    lists["[strategy]: name"] = _line(f"{key}:{kind.__name__}" for key, kind in STRATEGIES.items())
    for name, kind in STRATEGIES.items():
        keys = {field.name for field in dataclasses.fields(kind)}
        lists[f"[strategy] of {name}"] = _line(keys - SET_ELSEWHERE)
    lists["[strategy], forms"] = _line(form for form in FORMS if _loads(FORMS[form]))
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())
    lists["run config, declared"] = _line(project["tool"]["flwr"]["app"]["config"])
    lists["run and node config, read"] = _line(_config_keys())
    lists["message classes"] = _line(_message_classes())


def _add_choices(found, title, choices):
    if choices:
        found["lists"][title] = _line(choices)


def _literals(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {choice for inner in get_args(annotation) for choice in _literals(inner)}


def _loads(strategy):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "edges.csv").write_text("a,b\n")
        Path(folder, "shown.csv").write_text("size,colour\n1,red\n2,blue\n")
        path = Path(folder, "scenario.toml")
        path.write_text(tomli_w.dumps({"strategy": {"parties": ["a", "b"], **strategy}}))
        try:
            flower_cl.load_scenario(path)
        except flower_cl.SetupError:
            return False
    return True


def _config_keys():
    """The keys in ``config["key"]`` and ``config.get("key")``, in modules that read a config."""
    for path in PACKAGE.rglob("*.py"):
        text = path.read_text()
        if "run_config" not in text and "node_config" not in text:
            continue
        if path.name == "launched.py":  # only our launcher writes its keys
            continue
        for node in ast.walk(ast.parse(text)):
            match node:
                case ast.Subscript(table, ast.Constant(str(key))) | ast.Call(
                    ast.Attribute(table, "get"), [ast.Constant(str(key)), *_]
                ) if ast.unparse(table).endswith("config"):
                    yield key


def _message_classes():
    for name, kind in inspect.getmembers(messages, inspect.isclass):
        if issubclass(kind, messages.Body) and name == kind.__name__:
            yield name


def _exists(entry_point):
    module, name = entry_point.split(":")
    return hasattr(importlib.import_module(module), name)


def _line(words):
    return " ".join(sorted({str(word).replace(" ", "<space>") for word in words}))


if __name__ == "__main__":
    print(
        "# The surface of a release. tests/surface.py explains it. Never edit or regenerate it.\n"
    )
    print(tomli_w.dumps(surface()), end="")
