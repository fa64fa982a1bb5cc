"""Trains a party's model on its own rows alone, and scores that model honestly."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from flower_cl.client.fitting import fit_context_of, trained_on
from flower_cl.core.arrays import Floats
from flower_cl.core.seeds import derive_seed, repeatable, stream
from flower_cl.data.features import columns_to_learn
from flower_cl.data.folds import Folds
from flower_cl.data.holdings import Labeled
from flower_cl.data.identity import describe
from flower_cl.data.rows import Rows
from flower_cl.learners.model import Model, another, with_context
from flower_cl.learners.pretrained import pretraining_rows, untrained_copy
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.party import Party, holdings_of
from flower_cl.tasks import Task

ALIKE = 1.25
"""A refit may differ from a pretrained model by this many times what two refits differ by."""
NO_DIFFERENCE = 1e-4
ENOUGH_ROWS = 100
"""Folds are scored until they hold about so many rows."""


class Alone:
    """Builds and fits a party's models without its peers.

    ``train`` is the rows that the party learns from, and ``validation`` those that it doesn't.
    Train rows are held back only by a party that ``scores_again`` and has no validation rows.
    ``on_validation`` is the model alone's outputs for those, which saves training it again.
    """

    def __init__(
        self, party: Party, config: PredictionConfig, task: Task, *, scores_again: bool
    ) -> None:
        self._party = party
        self._config = config
        self._task = task
        self._prepare = party.prepare
        self._first_built: dict[bool | None, Model] = {}
        self._held = holdings_of(party)
        self.train = self._held.train
        self.validation = self._held.validation
        self.on_validation: Floats | None = None
        if self.validation is None and scores_again:
            folds = self._folds()
            if folds:
                self.train, self.validation = folds.split(0)

    @property
    def scored_rows(self) -> Labeled:
        """The labeled rows on which the party scores a model."""
        scored_rows = self.validation or self.train
        assert scored_rows is not None
        return scored_rows

    @property
    def every_row(self) -> Labeled | None:
        """The party's train rows, including any that it holds back."""
        return self._held.train

    @property
    def held_back(self) -> list[str] | None:
        """The fingerprints of the train rows that it doesn't learn from, if there are any."""
        if self.train is self._held.train:
            return None
        return list(describe(self.validation))

    def untrained(self) -> Model:
        """Build a new model of the party's kind."""
        return self._built(self._prepare)

    def fitted(self, labeled: Labeled) -> Model:
        """Build a new model, and train it on these rows."""
        return trained_on(labeled, self._built, self._prepare)

    def model(self) -> Model:
        """Train the model alone, on every train row, even if some are then held back."""
        assert self._held.train is not None
        seed = derive_seed(self._config.seed, self._party.name, "alone")
        with repeatable(seed, self._party.threads):
            model = self.fitted(self._held.train)
        self.follow(model)
        if isinstance(model.learner, EstimatorLearner):
            self._first_built[self._prepare] = another(model)
        return model

    @cached_property
    def final_model(self) -> Model:
        """The model alone, fitted once for the end of a run. Nothing may train it further."""
        return self.model()

    def follow(self, trained: Model) -> None:
        """From now on, prepare tables for a new model only if they are prepared for this one."""
        if trained.features.schema is not None and isinstance(trained.learner, EstimatorLearner):
            self._prepare = trained.features.encoder is not None

    def first_model(self, alone: Model) -> Model:
        """Return the model that goes on to learn from peers, which has seen no held-back row."""
        if self.train is None or self.train is self._held.train:
            return alone
        return self.fitted(self.train)

    def before_peers(self) -> Model:
        """Return that model as it was before it trained on any pseudo-labels."""
        return self.first_model(self.final_model)

    def held_out(self, model: Model) -> tuple[Labeled, Floats] | None:
        """Return rows that a model trained alone has not seen, and its outputs for them."""
        if self.validation is not None:
            outputs = model.outputs(self.validation.rows)
            if self.train is self._held.train:
                self.on_validation = outputs
            return self.validation, outputs
        folds = self._folds()
        if folds is None:
            return None
        by_folds = folds.outputs(lambda rest, rows: self.fitted(rest).outputs(rows))
        return None if by_folds is None else (folds.held_out, by_folds)

    def held_out_by(self, try_on: Callable[[Labeled, Rows], Floats]) -> Floats | None:
        """Predict those same rows by another kind of model, which ``try_on`` fits and applies."""
        if self.train is not None and self.validation is not None:
            return try_on(self.train, self.validation.rows)
        folds = self._folds()
        return None if folds is None else folds.outputs(try_on)

    def _built(self, prepare: bool | None) -> Model:
        """Build a model. An estimator's encoding is the same each time, so it is learned once."""
        first = self._first_built.get(prepare)
        if first is not None:
            return another(first)
        model = self._built_anew(prepare)
        if isinstance(model.learner, EstimatorLearner):
            self._first_built[prepare] = another(model)
        return model

    def _built_anew(self, prepare: bool | None) -> Model:
        party = self._party
        pool = self._held.pool
        context = fit_context_of(party)
        if self.train is None:
            return Model.build(party.model, self._task, pool, None, party.columns, prepare, context)
        own = self.train.rows
        columns = columns_to_learn(party.name, party.columns, pool, own)
        return Model.build(party.model, self._task, pool, own, columns, prepare, context)

    def _folds(self) -> Folds | None:
        config = self._config
        if self._held.train is None or config.validation_share == 0:
            return None
        count = max(round(1 / config.validation_share), 2)
        rng = stream(config.seed, self._party.name, "folds")
        train = self._held.train
        folds = Folds.of(train, config.kind.fold_strata(train.labels), count, rng)
        return None if folds is None else folds.scoring(ENOUGH_ROWS)


class PretrainedAlone(Alone):
    """``Alone`` for a party whose model alone is its pretrained one.

    No row is held back, since that model may have learned them all.
    """

    def __init__(self, party: Party, config: PredictionConfig, pretrained: Model) -> None:
        super().__init__(party, config, pretrained.task, scores_again=False)
        self._pretrained = pretrained

    @property
    def rows_seen(self) -> int | None:
        """How many rows the pretrained model was fitted on, if it kept count."""
        return pretraining_rows(self._pretrained)

    def _built(self, prepare: bool | None) -> Model:
        return with_context(untrained_copy(self._pretrained), fit_context_of(self._party))

    def model(self) -> Model:
        return self._pretrained

    def is_a_refit(self, sample: Rows) -> bool:
        """Whether a fit to the party's train rows reproduces the pretrained model, up to chance.

        Then it has nothing to forget, and cross-validation scores it honestly.
        """
        train = self.train
        if train is None or not isinstance(self._pretrained.learner, EstimatorLearner):
            return False
        if (self.rows_seen or 0) > len(train.labels):
            return False
        shuffled = train.at(np.random.permutation(len(train.labels)))
        try:
            refit, again = (self.fitted(rows).outputs(sample) for rows in (train, shuffled))
        except (ValueError, TypeError, RuntimeError):
            return False
        given = self._pretrained.outputs(sample)
        by_chance = np.square(refit - again).mean()
        allowed = ALIKE * by_chance + NO_DIFFERENCE * given.var(axis=0).mean()
        return bool(np.square(refit - given).mean() <= allowed)
