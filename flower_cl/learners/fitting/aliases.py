"""The names under which an estimator takes a setting. LightGBM has up to eleven for one."""

from collections.abc import Iterable
from typing import Any

from flower_cl.learners.fitting.parts import library_of


def aliases(part: Any, names: Iterable[str]) -> list[str]:
    """These names of settings and then, for a LightGBM model, all its others for the same."""
    given = list(names)
    if library_of(part) != "lightgbm":
        return given
    from lightgbm.basic import _ConfigAliases  # it has no public list

    return [*given, *sorted(_ConfigAliases.get_by_alias(*given).difference(given))]
