"""Recognises the labels of tasks that flower-cl doesn't take, so as to refuse them by name."""

from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

from pandas.api.types import is_list_like

from flower_cl.errors import SetupError

BOX_FIELDS = {"bbox", "bboxes", "box", "boxes", "bndbox", "annotation", "objects"}
BOX_WIDTHS = (4, 5)
"""A box has four numbers, and perhaps a class."""
TASKS_TAKEN = "It takes a class or a number a row, a table of labels or numbers, or survival."
BOXES = f"are bounding boxes. Detection is not a task that flower-cl takes. {TASKS_TAKEN}"
MASKS = (
    "have more than one axis a row. Masks, and token tags with a column for each class, are not "
    f"tasks that flower-cl takes. {TASKS_TAKEN}"
)
TAGS = (
    "are lists of tags. Token tags, with a class for each position, are not a task that flower-cl "
    "takes. If these are the names of each row's tags, make a table with a column for each: "
    'pd.Series(tags).explode().str.get_dummies().groupby(level=0).max(). In it, 0 means "no".'
)


def check_not_another_task(labels: Sequence[Any], source: str, words: Collection[str]) -> None:
    """Refuse labels, one for each row, that are not the equal rows of a table.

    ``words`` are those that a cell of such a table may have, in lower case.
    """
    problem = _problem(labels, words)
    if problem:
        raise SetupError(f"{source}, such as {' '.join(repr(labels[0]).split()):.60}, {problem}")


def _problem(labels: Sequence[Any], words: Collection[str]) -> str | None:
    if any(hasattr(label, "__array_interface__") for label in labels):  # an image
        return MASKS
    if not all(is_list_like(label) and not isinstance(label, Set) for label in labels):
        return TAGS
    if any(isinstance(label, Mapping) and label.keys() & BOX_FIELDS for label in labels):
        return BOXES
    cells = [x for label in labels for x in (label.values() if hasattr(label, "keys") else label)]
    nested = [cell for cell in cells if is_list_like(cell) and getattr(cell, "ndim", True)]
    if nested:
        first = nested[0]
        return BOXES if isinstance(first, Mapping) or _is_box(first) else MASKS
    if all(isinstance(label, Mapping) for label in labels):
        return None
    texts = {cell.strip().casefold() for cell in cells if isinstance(cell, str)}
    has_names = any(text not in words and text[:1].isalpha() for text in texts)
    return TAGS if has_names or len(set(map(len, labels))) > 1 else None


def _is_box(values: Any) -> bool:
    """Whether these are one box's numbers. A mask's row has only a few small ones."""
    is_flat = not any(map(is_list_like, values))
    return is_flat and len(values) in BOX_WIDTHS and not set(values) <= {0, 1}
