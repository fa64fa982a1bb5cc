"""Build the API reference from the docstrings, with pdoc. ``make docs`` runs this."""

import dataclasses
import inspect
import re
import types
import warnings
from pathlib import Path
from typing import Any

import pdoc.doc
import pdoc.render

import flower_cl

FOLDER = Path(__file__).parents[1] / "build/docs"
TEMPLATES = Path(__file__).parent / "reference"
ADDRESS_IN_A_COMMENT = re.compile(r" \(https://[^)]*\)")
ADDED_BY_SKLEARN = re.compile(r"set_\w+_request")
HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}$", re.MULTILINE)
ENTRY = re.compile(r"^(\w+(?:, \w+)*) : ", re.MULTILINE)


def build(folder: Path) -> Path:
    """Write the reference as one page that fetches nothing, and return its path."""
    module = pdoc.doc.Module(_public_module())
    for member in module.members.values():
        _tidy(member)
        if isinstance(member, pdoc.doc.Class):
            _hide_fields(member)
            _name_public_base(member, module)
            for inner in member.own_members:
                _tidy(inner)
    pdoc.render.configure(
        docformat="markdown", search=False, show_source=False, template_directory=TEMPLATES
    )
    page = pdoc.render.html_module(module, {module.fullname: module})
    # The style sheets keep their licence notices, less the addresses.
    head, end_of_head, body = page.partition("</head>")
    page = ADDRESS_IN_A_COMMENT.sub("", head) + end_of_head + body
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "index.html"
    path.write_text(page, encoding="utf-8")
    return path


def _public_module() -> types.ModuleType:
    """flower_cl with its lazy names loaded, and the classes that its docstrings refer to."""
    public = {name: getattr(flower_cl, name) for name in [*flower_cl.__all__, "TorchLearner"]}
    referred_to = [
        flower_cl.PredictionSharing.__base__,
        inspect.signature(flower_cl.load_scenario).return_annotation,
    ]
    module = types.ModuleType(flower_cl.__name__, flower_cl.__doc__)
    for kind in referred_to:
        public[kind.__name__] = kind
    names = " and ".join(f"`{kind.__name__}`" for kind in referred_to)
    module.__doc__ += f"\n\nImport each name below from `flower_cl`, except for {names}."
    vars(module).update(public, __all__=sorted(public, key=str.casefold))
    return module


def _hide_fields(kind: pdoc.doc.Class) -> None:
    """Leave its constructor, methods and properties. Its own docstring explains the fields."""
    for name, member in list(kind.members.items()):
        is_property = isinstance(getattr(kind.obj, name, None), property)
        is_field = isinstance(member, pdoc.doc.Variable) and not (member.docstring or is_property)
        if is_field or ADDED_BY_SKLEARN.fullmatch(name):
            del kind.members[name]
    own = [member for member in kind.own_members if member.name in kind.members]
    constructor = kind.members.get("__init__")
    if constructor and constructor not in own and dataclasses.is_dataclass(kind.obj):
        own.insert(0, constructor)
    kind.own_members = own


def _name_public_base(kind: pdoc.doc.Class, module: pdoc.doc.Module) -> None:
    """In place of our inner classes, the nearest ancestor that is on the page."""
    bases = [base for base in kind.bases if not base[0].startswith(module.name)]
    for ancestor in kind.obj.__mro__[1:]:
        name = ancestor.__name__
        if vars(module.obj).get(name) is ancestor:
            bases = [(module.name, name, name)]
            break
    kind.bases = bases


def _tidy(doc: pdoc.doc.Doc[Any]) -> None:
    doc.docstring = _as_markdown(doc.docstring)
    if isinstance(doc, pdoc.doc.Function):
        doc.signature = _without_types(doc.signature)


def _as_markdown(docstring: str) -> str:
    """Our ``name : meaning`` lines as a list. pdoc's NumPy style would take each for a type."""
    text = HEADING.sub(r"###### \1\n", docstring)
    return ENTRY.sub(r"- **\1**: ", text)


def _without_types(signature: inspect.Signature) -> inspect.Signature:
    """Names and defaults. The annotations carry validators, and would fill the page."""
    bare = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
    return signature.replace(parameters=bare, return_annotation=signature.empty)


if __name__ == "__main__":
    # pdoc evaluates even private annotations, and some are only for type checkers.
    warnings.filterwarnings("ignore", module="pdoc.doc_types")
    print(f"Wrote {build(FOLDER)}")
