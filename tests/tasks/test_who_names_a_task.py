"""Shared code asks the task what to do, so only a few files may say which task they mean."""

import ast

import pytest

from flower_cl.tasks import TASKS
from tests.sources import trees

FOLDERS = (
    "flower_cl/tasks/",
    "flower_cl/learners/",  # each library has its own API for each task
    "flower_cl/methods/prediction_sharing/by_task/",
)
FILES = {
    # Earlier formats didn't name the task.
    "migrations/checkpoints.py",
    "migrations/models.py",
    "migrations/runs.py",
    # The built-in metrics for two classes need the positive one.
    "metrics/bootstrap.py",
    "metrics/builtin.py",
    # A party's own task says how its label columns are read, and data/ can't import tasks/.
    "data/label_tables.py",
    # These methods take classification only.
    "methods/label_sharing/base_model.py",
    "methods/label_sharing/client.py",
    "methods/label_sharing/inputs.py",
    "methods/label_sharing/messages.py",
    "methods/label_sharing/server.py",
    "methods/label_sharing/strategy.py",
    "methods/private_sharing/strategy.py",
    "methods/private_sharing/voting.py",
}


def names_a_task(tree):
    """Whether code imports a task's file, or has its name as a string, attribute or argument.

    Docstrings and messages to the user may mention one.
    """
    for node in ast.walk(tree):
        match node:
            case ast.Constant(str(word)) | ast.Attribute(attr=word) | ast.alias(word):
                pass
            case ast.keyword(str(word)):
                pass
            case ast.ImportFrom(str(module)):
                word = module.rpartition(".")[2]
            case _:
                continue
        if word.lower() in TASKS:
            return True
    return False


def test_only_these_files_name_a_task():
    files = {path: x for path, x in trees("flower_cl").items() if not path.startswith(FOLDERS)}
    found = {path.removeprefix("flower_cl/") for path, tree in files.items() if names_a_task(tree)}
    assert found == FILES


@pytest.mark.parametrize(
    "code",
    [
        "x = 1 if model.task.regression else 2",
        "f(regression=True)",
        "kind.name == 'classification'",
        "from flower_cl.tasks import Regression",
        "from flower_cl.tasks.regression import round_numbers",
    ],
)
def test_each_way_to_name_one_is_found(code):
    assert names_a_task(ast.parse(code))
