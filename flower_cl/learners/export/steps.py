"""Joining the libraries' own functions into steps, so that an export holds no code of ours.

A function of ours could be pickled only by its name, which needs this package, or as bytecode,
which needs this version of Python.
"""

import itertools
import operator
from collections.abc import Callable
from functools import partial, reduce
from operator import methodcaller
from typing import Any, TypeAlias

from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

Step: TypeAlias = Callable[[Any], Any]

UNCHANGED: Step = FunctionTransformer().set_output(transform="default").transform


def transformer(*steps: Step) -> Pipeline:
    """A scikit-learn transformer that takes these steps in turn, and needs no fitting."""
    # The default output is stated, since what passes between steps need not be a table.
    parts = [FunctionTransformer(step).set_output(transform="default") for step in steps]
    return Pipeline([(str(number), part) for number, part in enumerate(parts)])


def chain(*steps: Step) -> Step:
    """Each step takes what the one before gave.

    >>> chain(str.strip, len)(" clay ")
    4
    """
    # A method prints its owner, and scikit-learn's printing is exponential in the depth of
    # nesting. The method's own __call__ prints no more than its name.
    joined: Step = transformer(*steps).transform.__call__
    return joined


def fork(*steps: Step) -> Step:
    """Each step takes the same value, and their answers make a list.

    >>> fork(min, max)([2, 7, 4])
    [2, 7]
    """
    return chain(itertools.repeat, partial(map, operator.call, steps), list)


def branch(test: Step, then: Step, otherwise: Step = UNCHANGED) -> Step:
    """One step or the other, as the test of the value decides.

    >>> branch(str.isdigit, int)("7"), branch(str.isdigit, int)("x")
    (7, 'x')
    """
    choose = chain(test, partial(operator.getitem, {True: then, False: otherwise}))
    return chain(fork(choose, UNCHANGED), partial(reduce, operator.call))


def each_cell(function: Step) -> Step:
    """Apply a function to every cell of a column, but for its gaps."""
    return methodcaller("map", function, na_action="ignore")
