"""Building a party's own model, and training it on the party's own rows."""

from collections.abc import Callable
from contextlib import suppress

from flower_cl.data.holdings import Labeled, groups_of, weights_of
from flower_cl.learners.model import Model, learn_own
from flower_cl.learners.sklearn.arguments import FitContext
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.party import Party, holdings_of


def fit_context_of(party: Party) -> FitContext:
    """Gather what the party's estimator may use in a fit. Test rows are never among it."""
    held = holdings_of(party)
    return FitContext(party.fit_params or {}, held.train, held.validation, held.pool)


def trained_on(own: Labeled, build: Callable[[bool | None], Model], prepare: bool | None) -> Model:
    """Build a model and train it on the party's rows. ``build`` takes ``prepare``.

    An estimator that fails on our encoding of a table gets the raw table.
    """
    model = build(prepare)
    try:
        return _trained(model, own)
    except (ValueError, TypeError, LookupError, AttributeError):
        is_our_choice = prepare is None and model.features.encoder is not None
        if is_our_choice and isinstance(model.learner, EstimatorLearner):
            with suppress(Exception):  # the first complaint is the one to show
                return _trained(build(False), own)
        raise


def _trained(model: Model, own: Labeled) -> Model:
    inputs = model.features(own.rows)
    targets = model.task.kind.training_targets(own.labels)
    learn_own(model, inputs, targets, weights_of(own), groups_of(own))
    return model
