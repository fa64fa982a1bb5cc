"""Choosing the form in which a model gets its rows: as they are, or prepared as numbers."""

from collections.abc import Iterator, Mapping
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.pipeline import FeatureUnion, Pipeline

from flower_cl.data.features import Features
from flower_cl.data.media.lazy import Inputs, Lazy
from flower_cl.data.media.reading import NET_SIDE, Media
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError, listing
from flower_cl.learners.base import Learner
from flower_cl.learners.boosters import BOOSTERS, adapter_of
from flower_cl.learners.introspection import (
    estimator_kind,
    parameters_of,
    parts_of,
    readers_of,
    refers_to_columns,
    tags_of,
)
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.learners.sources import is_module


def for_media(model: Any, raw: Features, pool: Rows, own: Any, prepare: bool | None) -> Features:
    """How a model reads a pool of texts or images. If ``prepare`` is None, the model decides."""
    if prepare is None:
        prepare = takes_only_numbers(model)
    if not prepare:
        return raw
    module = _module(model)
    if module is None:
        return raw.prepared(pool, own)
    return raw.prepared(pool, own, side=NET_SIDE, channels=_channels(module))


def takes_only_numbers(model: Any) -> bool:
    """Whether the model is a net with no ``inputs``, or a known library's bare estimator.

    A user's own estimator may read anything.
    """
    if _module(model) is not None:
        return not has_inputs(model)
    if prepares_its_rows(model):
        return False
    members = [part for part in parameters_of(model).values() if estimator_kind(part)]
    library = type(model).__module__.partition(".")[0]
    is_known = library in {"sklearn", *(booster.module for booster in BOOSTERS)}
    return is_known and all(map(takes_only_numbers, members))


def for_vectorizer(model: Any, features: Features) -> Features:
    """The features, read as plain texts if the model starts with a text vectorizer.

    Given a table, a vectorizer would take the names of the columns for its texts.
    """
    schema = features.schema
    starts = list(_first_steps(model))
    vectorizes = any(isinstance(step, CountVectorizer | HashingVectorizer) for step in starts)
    if schema is None or features.encoder is not None or not vectorizes:
        return features
    if len(schema) > 1:
        raise SetupError(
            f"Its Pipeline takes texts, and its rows have the columns {listing(schema)}. Choose "
            'one: columns = ["..."] for the party, or text_column = "..." under [data].'
        )
    return features.reading(Media("texts"))


def inputs_for(learner: Learner, inputs: Inputs) -> Any:
    """The rows as this learner takes them. A net reads them from disk itself, batch by batch."""
    if not isinstance(inputs, Lazy) or getattr(learner, "reads_batches", False):
        return inputs
    if isinstance(learner, EstimatorLearner) and inputs.kind != "numbers":
        return inputs.items
    return inputs.plain


def _module(model: Any) -> Any:
    return next(filter(is_module, (model, getattr(model, "module", None))), None)


def _channels(module: Any) -> int | None:
    """The number of channels that a net's first convolution takes, if that is gray or RGB."""
    stated = (getattr(layer, "in_channels", None) for layer in module.modules())
    first = next((channels for channels in stated if channels is not None), None)
    return first if first in {1, 3} else None


def _first_steps(model: Any) -> Iterator[Any]:
    if isinstance(model, Pipeline):
        yield from _first_steps(model.steps[0][1])
    elif isinstance(model, FeatureUnion):
        for _, branch in model.transformer_list:
            yield from _first_steps(branch)
    elif isinstance(getattr(model, "estimator", None), Pipeline):
        yield from _first_steps(model.estimator)
    else:
        yield model


def reads_tables(model: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether the model wants a table unprepared, by its settings or its fit's ``arguments``."""
    return prepares_its_rows(model) or wants_its_columns(model, arguments)


def prepares_its_rows(model: Any) -> bool:
    """Whether the model is a Pipeline, bare or in a search, or a net with ``inputs``."""
    if has_inputs(model):
        return True
    return isinstance(model, Pipeline) or isinstance(getattr(model, "estimator", None), Pipeline)


def has_inputs(model: Any) -> bool:
    """Whether the model is a ``TorchLearner`` with its own function from raw rows to tensors."""
    return is_module(getattr(model, "module", None)) and getattr(model, "inputs", None) is not None


def wants_its_columns(estimator: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether an estimator's settings refer to a table's columns, which encoding would change."""
    if any(isinstance(part, ColumnTransformer) for part in parts_of(estimator).values()):
        return True
    by_column = {name for one in BOOSTERS for name in (one.category_setting, *one.column_settings)}
    stated = [arguments.get(name) for name in by_column]
    for part in readers_of(estimator):
        adapter = adapter_of(part)
        stated += map(adapter.settings.get, adapter.aliases(by_column))
    return any(map(refers_to_columns, stated))


def wants_no_scaling(estimator: Any) -> bool:
    """Whether an estimator takes no negative numbers, as when it reads counts or codes."""
    tags = (tags_of(part) for part in readers_of(estimator))
    return any(one is not None and one.input_tags.positive_only for one in tags)
