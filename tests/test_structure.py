"""Four habits of the package's source. Each check is also run on samples that break it."""

import ast

import pytest

from tests.sources import module_name, trees

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
CONSTRUCTORS = {"__init__", "__post_init__", "__new__"}
PUBLIC_DESPITE_THE_UNDERSCORE = {"_asdict", "_fields", "_make", "_replace", "_exit"}
# scikit-learn has no public way to check an estimator's parameters without fitting it.
# Nor has it one to read what a scorer was made from, and LightGBM has none to drop a setting.
BORROWED = {"_parameter_constraints", "_validate_params", "_kwargs", "_score_func", "_other_params"}
# Neither has one to list LightGBM's aliases, or the targets that a neighbours model holds.
BORROWED |= {"_ConfigAliases", "_y"}
WORDS_OF_AN_ERROR = {"args", "message", "msg", "reason", "strerror"}
SEARCHES = {"startswith", "endswith", "find", "index", "count", "match", "fullmatch", "search"}


def nodes(tree, kinds):
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def methods(kind):
    return [node for node in kind.body if isinstance(node, FUNCTIONS)]


def last_name(node):
    """``c`` for each of ``c``, ``a.b.c``, ``c[T]`` and ``c(x)``."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(value=inner) | ast.Call(func=inner):
            return last_name(inner)
    return ""


def lineage(kind, path, files):
    """A class, and then those of its ancestors that are ours."""
    yield kind
    for base in kind.bases:
        name = last_name(base)
        home = home_of(name, path, files)
        for other in nodes(files[home], ast.ClassDef):
            if other.name == name and other is not kind:
                yield from lineage(other, home, files)


def home_of(name, path, files):
    paths = {module_name(other): other for other in files}
    for node in nodes(files[path], ast.ImportFrom):
        if any(alias.name == name for alias in node.names):
            return paths.get(node.module, path)
    return path


# No attribute is born outside a constructor.


def born_late(path, files):
    for kind in nodes(files[path], ast.ClassDef):
        born = {name for older in lineage(kind, path, files) for name in born_in(older)}
        for method in methods(kind):
            for line, name in set_on_self(method):
                if name not in born:
                    yield line, f"{kind.name}.{name} is born in {method.name}"


def born_in(kind):
    """A bare annotation gives birth only where a constructor is made from the fields."""
    has_own_constructor = any(method.name == "__init__" for method in methods(kind))
    is_dataclass = "dataclass" in map(last_name, kind.decorator_list)
    has_fields = is_dataclass or (kind.bases and not has_own_constructor)
    for node in kind.body:
        if isinstance(node, ast.Assign):
            yield from map(last_name, node.targets)
        elif isinstance(node, ast.AnnAssign):
            is_left_out = ast.unparse(node).endswith("field(init=False)")
            if (node.value or has_fields) and not is_left_out:
                yield node.target.id
    for method in methods(kind):
        yield method.name  # a property may have a setter
        if method.name in CONSTRUCTORS:
            yield from (name for _, name in set_on_self(method))


def set_on_self(method):
    for node in ast.walk(method):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                yield node.lineno, node.attr
            case ast.Call(args=[ast.Name(id="self"), ast.Constant(value=name), _]):
                if last_name(node) in {"setattr", "__setattr__"}:
                    yield node.lineno, name


# No module reaches into another's private names. A subclass may use its ancestors' on itself.


def reaching_in(path, files):
    own = set(defined_in(files[path]))
    for node in ast.walk(files[path]):
        match node:
            case ast.Import() | ast.ImportFrom():
                dotted = [getattr(node, "module", None) or "", *(x.name for x in node.names)]
                reached = ".".join(dotted).split(".")
            case ast.Attribute(value=owner, attr=name) if not is_oneself(owner):
                reached = {name} - own
            case ast.Call(args=[owner, ast.Constant(value=str(name)), *_]):
                by_name = last_name(node) in {"getattr", "setattr", "hasattr", "delattr"}
                reached = {name} - own if by_name and not is_oneself(owner) else []
            case _:
                reached = []
        yield from ((node.lineno, f"{name} is another's") for name in reached if is_private(name))


def defined_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
            case ast.Name(ctx=ast.Store()):
                yield node.id
            case ast.Attribute(ctx=ast.Store()) if is_oneself(node.value):
                yield node.attr


def is_oneself(node):
    return ast.unparse(node) in {"self", "cls", "super()", "type(self)"}


def is_private(name):
    is_special = name.endswith("__") or name in PUBLIC_DESPITE_THE_UNDERSCORE | BORROWED
    return name.startswith("_") and not is_special


# No branch depends on the English of an error.


def reading_errors(path, files):
    for scope in [files[path], *nodes(files[path], FUNCTIONS)]:
        errors = set(errors_in(scope))
        texts = set()
        for node in nodes(scope, (ast.Assign, ast.AnnAssign, ast.NamedExpr)):
            is_local = scope is not files[path]
            if is_local and is_text_of(node.value, errors, texts):
                targets = getattr(node, "targets", None) or [node.target]
                texts.update(x.id for x in targets if isinstance(x, ast.Name))
        for node in ast.walk(scope):
            if any(is_text_of(part, errors, texts) for part in examined_by(node)):
                yield node.lineno, "an error's words are examined"


def errors_in(scope):
    """The names that hold an error: by ``except``, by their type, or by being called so."""
    yield "error"
    yield from (handler.name for handler in nodes(scope, ast.ExceptHandler))
    for argument in nodes(scope, ast.arg):
        if last_name(argument.annotation).endswith(("Error", "Exception")):
            yield argument.arg


def is_text_of(node, errors, texts):
    match node:
        case ast.Name(id=name):
            return name in texts
        case ast.Call(func=ast.Name(id="str" | "repr"), args=[inner]):
            return last_name(inner) in errors or is_text_of(inner, errors, texts)
        case ast.FormattedValue(value=inner):
            return last_name(inner) in errors or is_text_of(inner, errors, texts)
        case ast.JoinedStr(values=parts) | ast.BoolOp(values=parts):
            return any(is_text_of(part, errors, texts) for part in parts)
        case ast.Attribute(value=inner, attr=name) if name in WORDS_OF_AN_ERROR:
            return last_name(inner) in errors
        case ast.Subscript(value=inner) | ast.Call(func=ast.Attribute(value=inner)):
            return is_text_of(inner, errors, texts)
    return False


def examined_by(node):
    match node:
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
            return []
        case ast.Compare():
            return [node.left, *node.comparators]
        case ast.Match():
            return [node.subject]
        case ast.Call(func=ast.Attribute(value=owner, attr=name)) if name in SEARCHES:
            return [owner, *node.args]
    return []


# Every public module, class, function and method has a docstring. An override may inherit one.


def undocumented(path, files):
    if not ast.get_docstring(files[path]):
        yield 1, "the module has no docstring"
    for node in definitions(files[path].body):
        if lacks_docstring(node):
            yield node.lineno, f"{node.name} has no docstring"
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            family = [method for older in lineage(node, path, files) for method in methods(older)]
            explained = {method.name for method in family if ast.get_docstring(method)}
            for inner in definitions(node.body):
                if lacks_docstring(inner) and inner.name not in explained:
                    yield inner.lineno, f"{node.name}.{inner.name} has no docstring"


def definitions(statements):
    for node in statements:
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            yield node
        else:
            yield from definitions(ast.iter_child_nodes(node))


def lacks_docstring(node):
    is_overload = "overload" in map(last_name, node.decorator_list)
    return not (node.name.startswith("_") or is_overload or ast.get_docstring(node))


CHECKS = [born_late, reaching_in, reading_errors, undocumented]


def faults(check, files, paths):
    found = {(path, *fault) for path in paths for fault in check(path, files)}
    return [f"{path}:{line}: {what}" for path, line, what in sorted(found)]


@pytest.mark.parametrize("check", CHECKS)
def test_the_package_keeps_the_habit(check):
    files = trees("flower_cl")
    found = faults(check, files, files.keys())
    assert not found, "\n".join(found)


PARENT = '''
class Parent:
    def __init__(self):
        self.size = 0
        self._secret = 0

    def grow(self):
        """Add one."""
'''
CLEAN = '''
"""A module."""
from parent import Parent

class Child(Parent):
    """A class."""

    def grow(self):
        self.size += self._secret
        try:
            self._step()
        except OSError as error:
            if error.errno == 2:
                raise ValueError(f"It is gone: {error}") from error

    def _step(self):
        pass

def step(child):
    """A function."""
    child._step()
'''
CATCH = "def f():\n try: g()\n except OSError as e:\n  "


def faults_of_sample(check, text):
    files = {"parent.py": ast.parse(PARENT), "sample.py": ast.parse(text)}
    return faults(check, files, ["sample.py"])


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_passes_a_clean_sample(check):
    assert faults_of_sample(check, CLEAN) == []


@pytest.mark.parametrize(
    ("check", "text"),
    [
        (born_late, "class A:\n def f(self): self.x = 1"),
        (born_late, "class A:\n x: int\n def f(self): self.x = 1"),
        (
            born_late,
            "class A:\n def __init__(self): self.x = 0\n def f(self): self.x, self.y = g()",
        ),
        (born_late, "class A:\n def f(self): object.__setattr__(self, 'x', 1)"),
        (born_late, "@dataclass\nclass A:\n x: int = field(init=False)\n def f(self): self.x = 1"),
        (born_late, CLEAN.replace("self.size +=", "self.weight =")),
        (reaching_in, "from parent import _helper"),
        (reaching_in, "from library._inside import helper"),
        (reaching_in, "import parent\nparent._helper()"),
        (reaching_in, "def f(parent): parent._secret = 1"),
        (reaching_in, "def f(parent): return getattr(parent, '_secret')"),
        (reading_errors, CATCH + "if 'full' in str(e): pass"),
        (reading_errors, CATCH + "if e.args[0] == 'full': pass"),
        (reading_errors, CATCH + "if re.search('full', f'{e}'): pass"),
        (reading_errors, CATCH + "said = str(e).lower()\n  if said.startswith('no'): pass"),
        (reading_errors, "def f(e: OSError):\n match str(e):\n  case 'full': pass"),
        (reading_errors, "def f(reply): return 'late' in (reply.error.reason or '')"),
        (undocumented, CLEAN.replace('"""A module."""', "")),
        (undocumented, CLEAN.replace('"""A class."""', "")),
        (undocumented, CLEAN.replace('"""A function."""', "")),
        (undocumented, CLEAN.replace("def grow", "def shrink")),
        (undocumented, '"""A module."""\nif True:\n def f(): pass'),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_check_finds_its_fault(check, text):
    assert len(faults_of_sample(check, text)) == 1
