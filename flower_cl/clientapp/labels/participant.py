"""A party in label sharing: it shares level 1, combines what it hears, and shares level 2."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from flower_cl.base.arrays import Floats, Ints
from flower_cl.base.seeds import derive_seed, stream
from flower_cl.clientapp.costs import check_classes, check_stack
from flower_cl.clientapp.evidence import Role
from flower_cl.clientapp.labels.base_model import base_classes, build_base, came_trained
from flower_cl.clientapp.labels.collective import CollectivePart
from flower_cl.clientapp.labels.importances import importances
from flower_cl.clientapp.labels.keeping import KEPT_BASE, Audition
from flower_cl.clientapp.labels.standalone import distil
from flower_cl.clientapp.labels.voices import as_spoken, as_voices, dump_spoken, restore_spoken
from flower_cl.clientapp.participant import Participant
from flower_cl.clientapp.predictions.validation import stratified_folds
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import Label, as_array
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError
from flower_cl.learners.model import Model
from flower_cl.methods.labels.combiners import Combiner, Inputs, Spoken
from flower_cl.methods.labels.views import FOLDS, Scaled, Views
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import (
    Bought,
    Combine,
    LabelTerms,
    Outcome,
    Profile,
    Refit,
    Request,
    Verdict,
    Voices,
)
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.storage.files import (
    Files,
    from_json,
    nest,
    to_json,
    unnest,
)

DEFAULT_ENSEMBLE = partial(ExtraTreesClassifier, n_estimators=100, min_samples_leaf=3)
SAMPLED_ROWS = 300


def profile(party: Party, *, test_rows: bool) -> Profile:
    """The base model's classes, the pool's ids, and the size and id hash of the test set."""
    held = holdings_of(party)
    ids = held.pool_ids
    test_size = 0
    test_fingerprint = None
    if test_rows and held.test_ids is not None:
        test_size = len(held.test_ids.values)
        test_fingerprint = held.test_ids.fingerprint
    classes, numbered = base_classes(party)
    return Profile(
        classes=classes,
        numbered=numbered,
        rows=len(held.pool),
        fingerprint=ids.fingerprint,
        ids=ids.values,
        test_rows=test_size,
        test_fingerprint=test_fingerprint,
    )


class LabelParticipant(Participant[LabelTerms]):
    """Rows are in the order of their ids: first the pool's ``size``, then the test set's.

    ``voices`` is all the level 1 that it holds, and ``latest`` the last ``Combine`` that it got.
    Its own views there are the newest. The others know only ``released``, the last that it let out.
    """

    def __init__(self, party: Party, terms: LabelTerms) -> None:
        super().__init__(party, terms)
        held = self.held
        self.size = len(held.pool)
        self.pool = held.pool.take(held.pool_ids.order)
        self.test: Labeled | None = None
        if terms.test_rows and held.test is not None and held.test_ids is not None:
            self.test = held.test.at(held.test_ids.order)
        self.voices: Spoken = {}
        self.released: Spoken = {}
        self._releases = 0
        nothing = Bought(classes=[], positions=[], codes=[])
        self.latest = Combine(round=0, bought=nothing, hears={}, voices=[])
        self._base_tried = False
        self._part: CollectivePart | None = None

    @property
    def part(self) -> CollectivePart:
        """Its part of the collective model, from ``begin`` or ``restore`` on."""
        assert self._part is not None
        return self._part

    @property
    def rows(self) -> int:
        """How many rows a voice covers."""
        return sum(map(len, self._pool_and_test()))

    def begin(self) -> None:
        """Learn to scale its columns, and try its base model and its ensemble."""
        party = self.party
        classes = self.terms.classes
        self._part = CollectivePart(party.name, Scaled.learn(self.pool, party.columns))
        if self.test is not None:
            self.part.scaled.features.match(self.test.rows, "test")
        build_base(party, classes, seed=0, train=False)
        if len(classes) > 1:
            self._untrained_standalone(classes)

    def answer(self, request: Request) -> Voices | Verdict:
        """Level 1 for a ``Refit``, and level 2 for a ``Combine``."""
        if not isinstance(request, Refit | Combine):
            raise Malformed("a request from another method")
        self._bring_base()
        self._check_bought(request.bought)
        if isinstance(request, Refit):
            return self._refit(request)
        return self._combine(request)

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        """Keep its part of the collective, and a standalone model that the collective teaches."""
        if not self.latest.bought.classes:
            raise SetupError("There is no base model and no label, so nothing was learned.")
        inputs = self._heard()
        if self.part.combiner is None:
            self.part.combiner = self._fit(inputs)
        together = self.part.combiner
        standalone = self._distil(together.predict(inputs.at(slice(self.size))))
        sample = inputs.at(np.random.permutation(self.size)[:SAMPLED_ROWS])
        reliance = {"importances.json": to_json(importances(self.part, sample))}
        self.part.disclosure = self.party.disclosure
        self.part.precision = self.terms.precision
        archives = {"model": standalone.dump(), "collective": self.part.dump() | reliance}
        base = self._base_to_keep(inputs)
        if base is None:
            return self._outcome(inputs, together, standalone), archives
        archives["model"] = base.dump() | {KEPT_BASE: to_json({})}
        outcome = self._outcome(inputs, together, base)
        return outcome.model_copy(update={"kept_own": True}), archives

    def dump(self) -> Files:
        """The voices that it holds, the last request to combine them, and its models."""
        speakers, said = dump_spoken(self.voices)
        released, said_before = dump_spoken(self.released)
        about = {
            "voices": speakers,
            "released": released,
            "releases": self._releases,
            "base_tried": self._base_tried,
        }
        return {
            "partner.json": to_json(about),
            **nest("voices", said),
            **nest("released", said_before),
            **nest("latest", dump_body(self.latest)),
            **nest("member", self.part.dump()),
        }

    def restore(self, files: Files) -> None:
        """Carry on from a dump."""
        about = from_json(files["partner.json"])
        self.voices = restore_spoken(about["voices"], unnest("voices", files))
        self.released = self._own_views()  # as in format 1, which released them all
        if "released" in about:
            self.released = restore_spoken(about["released"], unnest("released", files))
            self._releases = about["releases"]
        self._base_tried = about["base_tried"]
        self.latest = restore_body(unnest("latest", files))
        party = self.party
        self._part = CollectivePart.restore(unnest("member", files), party.model, party.ensemble)

    def _check_bought(self, bought: Bought) -> None:
        paired = len(bought.positions) == len(bought.codes)
        rows_exist = max(bought.positions, default=-1) < self.size
        classes_exist = max(bought.codes, default=-1) < len(bought.classes)
        if not (paired and rows_exist and classes_exist):
            raise Malformed("labels for rows or classes that don't exist")
        if len(set(bought.positions)) < len(bought.positions):
            raise Malformed("two labels for one row")
        own = self.part.base.task.classes if self.part.base else ()
        check_classes(self.party, bought.classes, own)
        check_stack(self.party, self.rows, len(bought.classes), widths=[])

    # Level 1

    def _bring_base(self) -> None:
        """Train or adopt the base model, once, and let it speak about every row."""
        if self._base_tried:
            return
        seed = derive_seed(self.terms.seed, self.party.name, "base")
        base = build_base(self.party, self.terms.classes, seed, train=True)
        if base is not None:
            said = np.concatenate([base.outputs(rows) for rows in self._pool_and_test()])
            self.voices[self.party.name, "base"] = (list(base.task.classes), said)
        self.part.base = base
        self._base_tried = True

    def _refit(self, request: Refit) -> Voices:
        shared: Spoken = {}
        base = (self.party.name, "base")
        if request.base and base in self.voices:
            shared[base] = self.voices[base]
        if self.terms.method == "stack" and len(set(request.bought.codes)) > 1:
            self.voices |= self._refit_views(request.bought)
            if self._may_release(request.round):
                self.released = self._own_views()
                self.part.released = self.part.views
                self._releases += 1
            shared |= self.released
        return as_voices(shared)

    def _may_release(self, planned_round: int) -> bool:
        """A cap's releases are spread evenly, so that the last falls in the last round."""
        cap = self.party.disclosure.views_within(self.terms.views)
        if cap is None:
            return True
        rounds = max(self.terms.rounds, 1)
        due = cap * min(planned_round, rounds) // rounds
        return self._releases < due

    def _own_views(self) -> Spoken:
        own = Inputs(self.pool, self.voices).only(self.party.name).voices
        return {(name, view): said for (name, view), said in own.items() if view != "base"}

    def _refit_views(self, bought: Bought) -> Spoken:
        name = self.party.name
        pool = self._scaled[: self.size]
        test = self._scaled[self.size :]
        folds = self._folds
        labeled = bought.positions
        seed = derive_seed(self.terms.seed, name, len(labeled))
        codes = np.array(bought.codes)
        views = Views.fit(pool[labeled], codes, folds[labeled], bought.classes, seed)
        spoken: Spoken = {}
        for view in views.models:
            about_pool = views.out_of_fold(view, pool, folds)
            about_test = views.predict(view, test)
            spoken[name, view] = (views.classes, np.concatenate([about_pool, about_test]))
        self.part.views = views
        return spoken

    # Level 2

    def _combine(self, request: Combine) -> Verdict:
        name = self.party.name
        if name not in request.hears:
            raise Malformed("a graph in which it doesn't hear itself")
        # Base voices are frozen, and come once. Others' views count only in their own round.
        kept = {
            (party, view): said
            for (party, view), said in self.voices.items()
            if party == name or view == "base"
        }
        widths = [len(classes) for classes, _ in kept.values()]
        widths += [len(voice.classes) for voice in request.voices]
        check_stack(self.party, self.rows, len(request.bought.classes), widths)
        others = [voice for voice in request.voices if voice.party != name]
        self.voices = as_spoken(others, self.rows) | kept
        self.latest = request.model_copy(update={"voices": []})
        if not request.bought.classes:
            return Verdict()
        inputs = self._heard()
        combiner = self._fit(inputs)
        self.part.combiner = combiner
        predictions = self._shared_level_two(combiner, inputs)
        if self.test is None:
            return Verdict(predictions=predictions)
        test = self._test(combiner, inputs)
        own = inputs.only(name)
        return Verdict(predictions=predictions, test=test, alone=self._test(self._fit(own), own))

    def _shared_level_two(self, combiner: Combiner, inputs: Inputs) -> Floats | None:
        """Level 2 would give a withheld view away, so what leaves is made without it."""
        unlabeled = np.setdiff1d(np.arange(self.size), self.latest.bought.positions)
        if not len(unlabeled):
            return None
        if self.part.withholds:
            withheld = self._own_views()
            known = {key: said for key, said in inputs.voices.items() if key not in withheld}
            inputs = Inputs(inputs.rows, known | self.released)
            combiner = self._fit(inputs)
        if combiner.ensemble is not None and self.party.disclosure.max_views is not None:
            combiner = self._stand_in(inputs)  # each refitted ensemble would be one more view
        return combiner.predict(inputs.at(unlabeled))

    def _heard(self) -> Inputs:
        hears = self.latest.hears
        voices = {
            (party, view): said for (party, view), said in self.voices.items() if party in hears
        }
        return Inputs(self._rows, voices)

    def _fit(self, inputs: Inputs, among: Ints | slice = slice(None)) -> Combiner:
        """Level 2, from the bought labels, or from some of them."""
        party = self.party
        bought = self.latest.bought
        codes = np.array(bought.codes, np.intp)[among]
        labeled = inputs.at(np.array(bought.positions, np.intp)[among])
        if self.terms.method == "stack":
            return Combiner.stacked(labeled, codes, bought.classes, self.latest.hears)
        if self.latest.round < party.ensemble_from or len(np.unique(codes)) < 2:
            return self._stand_in(inputs)
        task = self.task(bought.classes, "ensemble")
        build = partial(Model.build, self._ensemble, task, prepare=party.prepare)
        pool = inputs.at(slice(self.size))
        return Combiner.learned(labeled, codes, bought.classes, pool, build)

    def _stand_in(self, inputs: Inputs) -> Combiner:
        """Its own level 1, as level 2."""
        return Combiner(self.latest.bought.classes, list(inputs.only(self.party.name).voices))

    # The standalone model

    def _distil(self, collective: Floats) -> Model:
        """A model on the party's own columns, taught by the collective and the bought labels."""
        bought = self.latest.bought
        model = self._untrained_standalone(bought.classes)
        return distil(model, self.pool, collective, bought, calibrate=self.terms.calibrate)

    def _base_to_keep(self, inputs: Inputs) -> Model | None:
        """The trained model that it brought, unless a standalone one scores better."""
        base = self.part.base
        if base is None or not came_trained(self.party, self.terms.classes):
            return None
        bought = self.latest.bought
        audition = Audition(
            self.pool,
            bought,
            self._folds,
            untrained=partial(self._untrained_standalone, bought.classes),
            collective=lambda rows, known: self._fit(inputs, known).predict(inputs.at(rows)),
        )
        return audition.kept(base, self.judging(bought.classes).own)

    def _untrained_standalone(self, classes: list[Label]) -> Model:
        party = self.party
        task = self.task(classes, "standalone")
        return Model.build(self._ensemble, task, self.pool, None, party.columns, party.prepare)

    @property
    def _ensemble(self) -> Any:
        if self.party.ensemble is None:
            return DEFAULT_ENSEMBLE
        return self.party.ensemble

    # Scores

    def _outcome(self, inputs: Inputs, together: Combiner, standalone: Model) -> Outcome:
        own = inputs.only(self.party.name)
        if self.test is None:
            return Outcome(
                scored_on="estimate",
                alone=self._estimate(own, "alone"),
                together=self._estimate(inputs, "together"),
            )
        classes = self.latest.bought.classes
        base = (self.party.name, "base")
        base_score = None
        if base in own.voices:
            base_score = self._test(Combiner(classes, [base]), own)
        return Outcome(
            scored_on="test",
            alone=self._test(self._fit(own), own, "alone"),
            together=self._test(together, inputs, "together"),
            standalone=self.score(
                self.test, standalone.outputs(self.test.rows), classes, "standalone"
            ),
            base=base_score,
        )

    def _test(self, combiner: Combiner, inputs: Inputs, role: Role | None = None) -> float | None:
        assert self.test is not None
        outputs = combiner.predict(inputs.at(slice(self.size, None)))
        return self.score(self.test, outputs, combiner.classes, role)

    def _estimate(self, inputs: Inputs, role: Role) -> float | None:
        """Cross-validate level 2 on the bought labels."""
        bought = self.latest.bought
        codes = np.array(bought.codes, np.intp)
        positions = np.array(bought.positions, np.intp)
        if len(codes) < 2 * FOLDS:
            return None
        folds = stratified_folds(codes, FOLDS, stream(self.terms.seed, "estimate"))
        outputs = np.empty((len(codes), len(bought.classes)), np.float32)
        for fold in range(FOLDS):
            held_out = folds == fold
            combiner = self._fit(inputs, np.flatnonzero(~held_out))
            outputs[held_out] = combiner.predict(inputs.at(positions[held_out]))
        truth = Labeled(self.pool.take(positions), as_array(bought.classes)[codes])
        return self.score(truth, outputs, bought.classes, role)

    # Its rows

    def _pool_and_test(self) -> list[Rows]:
        if self.test is None:
            return [self.pool]
        return [self.pool, self.test.rows]

    @cached_property
    def _folds(self) -> Ints:
        """Of the pool's rows. All parties draw the same."""
        return stream(self.terms.seed, "folds").permutation(self.size) % FOLDS

    @cached_property
    def _rows(self) -> Rows:
        features = self.part.scaled.features
        pool, *test = (features.match(rows) for rows in self._pool_and_test())
        return pool.followed_by(*test)

    @cached_property
    def _scaled(self) -> Floats:
        return self.part.scaled.encode(self._rows)
