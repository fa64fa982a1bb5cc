"""A party's own models in label sharing: level 1, level 2, and the standalone model."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from flower_cl.client.limits import check_classes, check_stack
from flower_cl.client.local import LocalModel
from flower_cl.client.selection import kept
from flower_cl.core.arrays import Floats
from flower_cl.data.labels import Label
from flower_cl.data.rows import Rows
from flower_cl.data.scaled import Scaled
from flower_cl.errors import SetupError
from flower_cl.learners.model import Model, averaged, can_be_averaged, with_calibration
from flower_cl.methods.label_sharing.base_model import (
    build_base,
    fitted_base,
    has_pretrained_base,
)
from flower_cl.methods.label_sharing.collective import CollectivePart, importances
from flower_cl.methods.label_sharing.inputs import CommonRows, from_views, to_payload
from flower_cl.methods.label_sharing.level_one import LevelOne
from flower_cl.methods.label_sharing.level_two import LabelRound, LevelTwo, LevelTwoData, Scores
from flower_cl.methods.label_sharing.messages import Bought, LabelConfig, RefitRequest
from flower_cl.methods.label_sharing.standalone import (
    CrossValidation,
    distil,
    in_classes,
    on_own_rows,
    with_class_weights,
)
from flower_cl.metrics.assessment import Decision
from flower_cl.party import Party
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import Outcome, ViewPredictions
from flower_cl.storage.files import Files, nest, to_json, unnest
from flower_cl.storage.provenance import KEPT_BASE

DEFAULT_ENSEMBLE = partial(ExtraTreesClassifier, n_estimators=100, min_samples_leaf=3)
SAMPLED_ROWS = 300


class Combined(NamedTuple):
    """Level 2 for the unlabeled pool rows, and its test score with the peers and without them."""

    predictions: Floats | None = None
    test: float | None = None
    alone: float | None = None


class LabelModels(LocalModel[LabelConfig]):
    """Fits a party's models to the bought labels. ``latest`` is the round that it last combined."""

    def __init__(self, party: Party, config: LabelConfig) -> None:
        super().__init__(party, config)
        self.rows = CommonRows(self.held, config)
        nothing = Bought(classes=[], positions=[], codes=[])
        self.latest = LabelRound(0, nothing, {})
        self._part: CollectivePart | None = None

    @property
    def part(self) -> CollectivePart:
        """The party's part of the collective model, which ``build`` or ``restore`` makes."""
        assert self._part is not None
        return self._part

    @cached_property
    def level_one(self) -> LevelOne:
        """The party's own level 1, and what it has received."""
        return LevelOne(self.party, self.config, self.rows, self.part)

    def build(self) -> None:
        """Learn to scale its columns, and try its base model and its ensemble."""
        party = self.party
        classes = self.config.classes
        pool = self.rows.pool()
        self._part = CollectivePart(party.name, Scaled.learn(pool, party.columns))
        if self.rows.test is not None:
            self.part.scaled.features.match(self.rows.test.rows, "test")
        build_base(party, classes, seed=0, train=False)
        if len(classes) > 1:
            self._untrained_standalone(pool, classes)

    def refit(self, request: RefitRequest) -> list[ViewPredictions]:
        """Refit the views to the labels, and return the level 1 that the peers may receive."""
        self.level_one.prepare_base()
        self._check_bought(request.bought)
        return to_payload(self.level_one.refit(request)).views

    def combine(self, this_round: LabelRound, views: list[ViewPredictions]) -> Combined:
        """Take in the peers' level 1, and fit level 2."""
        name = self.party.name
        self.level_one.prepare_base()
        self._check_bought(this_round.bought)
        if name not in this_round.edges:
            raise Malformed("a graph in which it doesn't receive its own predictions")
        widths = self.level_one.widths_kept() + [len(view.classes) for view in views]
        check_stack(self.party, len(self.rows), len(this_round.bought.classes), widths)
        self.level_one.receive(from_views([x for x in views if x.party != name], len(self.rows)))
        self.latest = this_round
        return self._combined()

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        """Distil a standalone model, and return the scores and the models that the party keeps."""
        bought = self.latest.bought
        if not bought.classes:
            raise SetupError("There is no base model and no label, so nothing was learned.")
        self.level_one.catch_up(bought)
        level_two = self._level_two()
        data = level_two.full_data()
        if self.part.combiner is None:
            self.part.combiner = level_two.fit(data)
        together = self.part.combiner

        pool = self.rows.pool()
        standalone = distil(
            self._untrained_standalone(pool, bought.classes),
            pool,
            partial(together.predict, data.inputs),
            bought,
            calibrate=self.config.calibrate,
        )
        sample = data.inputs.at(np.random.permutation(len(pool))[:SAMPLED_ROWS])
        reliance = {"importances.json": to_json(importances(self.part, sample))}
        self.part.disclosure = self.party.disclosure
        self.part.precision = self.config.precision
        archives = {"collective": self.part.dump() | reliance}

        self.decision, model = self._decide(standalone, pool, level_two, data)
        kept_own = self.decision is not None and self.decision.verdict == "kept its own"
        if not kept_own:
            model = with_class_weights(model)
        archives["model"] = model.dump()
        outcome = Scores(self, self.rows, level_two).outcome(data, together, model)
        if not kept_own:
            return outcome, archives
        archives["model"] |= {KEPT_BASE: to_json({})}
        return outcome.model_copy(update={"kept_own": True}), archives

    def dump(self) -> Files:
        """Save the level 1 that it holds, the latest round, and its models."""
        return {
            **self.level_one.dump(),
            **self.latest.dump(),
            **nest("member", self.part.dump()),
        }

    def restore(self, files: Files) -> None:
        """Carry on from a dump."""
        party = self.party
        self._part = CollectivePart.restore(unnest("member", files), party.model, party.ensemble)
        self.level_one.restore(files)
        self.latest = LabelRound.restore(files)

    def _check_bought(self, bought: Bought) -> None:
        paired = len(bought.positions) == len(bought.codes)
        rows_exist = max(bought.positions, default=-1) < self.rows.size
        classes_exist = max(bought.codes, default=-1) < len(bought.classes)
        if not (paired and rows_exist and classes_exist):
            raise Malformed("labels for rows or classes that don't exist")
        if len(set(bought.positions)) < len(bought.positions):
            raise Malformed("two labels for one row")
        own = self.part.base.task.classes if self.part.base else ()
        check_classes(self.party, bought.classes, own)
        check_stack(self.party, len(self.rows), len(bought.classes), widths=[])

    def _combined(self) -> Combined:
        if not self.latest.bought.classes:
            return Combined()
        level_two = self._level_two()
        if self.level_one.is_behind:
            self.part.combiner = None
            return Combined(predictions=level_two.to_share(None))
        data = level_two.minimal_data()
        combiner = level_two.fit(data)
        self.part.combiner = combiner
        # Level 2 would give a withheld view or a hidden column away, so what leaves is made anew.
        shows_all = self.party.disclosure.is_exact and not self.part.withholds
        predictions = level_two.to_share(combiner if shows_all else None)
        if self.rows.test is None:
            return Combined(predictions=predictions)
        scores = Scores(self, self.rows, level_two)
        test = scores.test(combiner, data)
        return Combined(predictions=predictions, test=test, alone=scores.alone(data))

    def _level_two(self) -> LevelTwo:
        party = self.party
        task = self.task(self.latest.bought.classes, "ensemble")
        build = partial(Model.build, self._ensemble, task, prepare=party.prepare)
        return LevelTwo(party, self.config, self.latest, self.level_one, self.rows.size, build)

    def _decide(
        self, standalone: Model, pool: Rows, level_two: LevelTwo, data: LevelTwoData
    ) -> tuple[Decision | None, Model]:
        """Choose the party's final model: the standalone one, the base model, or their average.

        C2AL always takes the standalone model, unless the base model was pretrained.
        """
        party = self.party
        bought = self.latest.bought
        base = self.part.base and in_classes(self.part.base, bought.classes)
        is_pretrained = has_pretrained_base(party, self.config.classes)
        if self.config.level_two != "stack" and not (base and is_pretrained):
            return None, standalone
        if base is not None and party.trained is False:
            why = "it states trained = false, so its base model was not tried"
            return Decision(verdict="no clear change", why=why), standalone
        if base is None:
            why = "it had no base model of these classes to keep"
            return Decision(verdict="gained", why=why), standalone

        comparison = None
        if not self.serves_pool and self.config.level_two == "stack":
            refit = None if is_pretrained else partial(fitted_base, party, base.task)
            comparison = on_own_rows(party, standalone, base, pool, refit)
        if comparison is None:
            validation = CrossValidation(
                pool,
                bought,
                self.rows.folds,
                untrained=partial(self._untrained_standalone, pool, bought.classes),
                collective=lambda rows, known: level_two.fit(data, known).predict(
                    data.inputs, rows
                ),
            )
            comparison = validation.compare(standalone, base)
        if comparison is None:
            return kept("too few labels were bought to try a standalone model on"), base
        can_average = can_be_averaged(base) and can_be_averaged(standalone)
        decision = comparison.decide(self.metrics(bought.classes).own, can_average=can_average)
        if decision.verdict == "kept its own":
            return decision, base
        distilled = with_calibration(standalone, comparison.final_calibration())
        if decision.averaged:
            return decision, averaged(distilled, comparison.alone_to_average(base))
        return decision, distilled

    def _untrained_standalone(self, pool: Rows, classes: list[Label]) -> Model:
        party = self.party
        task = self.task(classes, "standalone")
        return Model.build(self._ensemble, task, pool, None, party.columns, party.prepare)

    @property
    def _ensemble(self) -> Any:
        if self.party.ensemble is None:
            return DEFAULT_ENSEMBLE
        return self.party.ensemble
