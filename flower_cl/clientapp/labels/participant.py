"""A party in label sharing: it shares level 1, combines what it hears, and shares level 2."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from flower_cl.base.arrays import Floats, Ints, Rows, normalise, one_hot, stack, take
from flower_cl.base.seeds import derive_seed, stream
from flower_cl.clientapp.labels.base_model import base_classes, build_base
from flower_cl.clientapp.labels.collective import CollectivePart, Spoken
from flower_cl.clientapp.participant import Participant, Refusal
from flower_cl.clientapp.predictions.validation import stratified_folds
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import as_array
from flower_cl.errors import SetupError
from flower_cl.learners.model import Model
from flower_cl.methods.labels.combiners import Combiner, Inputs
from flower_cl.methods.labels.views import FOLDS, Scaled, Views
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import (
    Bought,
    Combine,
    Hello,
    LabelTerms,
    Outcome,
    Profile,
    Refit,
    Request,
    Verdict,
    Voice,
    Voices,
)
from flower_cl.protocol.packing import Malformed, unpack
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.storage.files import (
    Files,
    from_json,
    nest,
    pack_arrays,
    to_json,
    unnest,
    unpack_arrays,
)

DEFAULT_ENSEMBLE = partial(ExtraTreesClassifier, n_estimators=100, min_samples_leaf=3)
DISTILLED_ROWS = 10_000
SAMPLED_ROWS = 300


def profile(party: Party, hello: Hello) -> Profile:
    held = holdings_of(party)
    ids, test = held.pool_ids, held.test_ids
    check_cap(party, len(held.pool))
    return Profile(
        classes=base_classes(party),
        rows=len(held.pool),
        fingerprint=ids.fingerprint,
        ids=ids.values,
        test_rows=len(test.values) if test else 0,
        test_fingerprint=test.fingerprint if test else None,
    )


def check_cap(party: Party, rows: int) -> None:
    if rows > (cap := party.disclosure.max_rows or rows):
        raise Refusal("row-cap", f"Label sharing needs all {rows:,} rows, but max_rows is {cap:,}.")


def as_voices(spoken: Spoken) -> Voices:
    return Voices(
        voices=[
            Voice.model_validate(
                {"party": name, "view": view, "classes": known, "predictions": said}
            )
            for (name, view), (known, said) in spoken.items()
        ]
    )


def as_spoken(voices: list[Voice], rows: int) -> Spoken:
    return {
        (x.party, x.view): (x.classes, unpack(x.predictions, rows, len(x.classes))) for x in voices
    }


class LabelParticipant(Participant[LabelTerms]):
    """Rows are in the order of their ids: first the pool's, then the test set's."""

    def __init__(self, party: Party, terms: LabelTerms) -> None:
        super().__init__(party, terms)
        check_cap(party, len(self.held.pool))
        self.size = len(self.held.pool)
        self.pool = take(self.held.pool, self.held.pool_ids.order)
        test, ids = self.held.test, self.held.test_ids
        self.test = test.at(ids.order) if test and ids else None
        self.voices: Spoken = {}
        self.latest = Combine(
            round=0, bought=Bought(classes=[], positions=[], codes=[]), hears={}, voices=[]
        )
        self._base_tried = False

    def begin(self) -> None:
        party, classes = self.party, self.terms.classes
        self.member = CollectivePart(party.name, Scaled.learn(self.pool, party.columns))
        if self.test:
            self.member.scaled.features.match(self.test.rows, "test")
        build_base(party, classes, seed=0, train=False)
        if len(classes) > 1:
            self._standalone_blank(classes)

    def answer(self, request: Request) -> Voices | Verdict:
        if not isinstance(request, Refit | Combine):
            raise Malformed("a request from another method")
        bought = request.bought
        if len(bought.positions) != len(bought.codes) or not (
            max(bought.positions, default=-1) < self.size
            and max(bought.codes, default=-1) < len(bought.classes)
        ):
            raise Malformed("labels for rows or classes that don't exist")
        self._bring_base()
        return self._refit(request) if isinstance(request, Refit) else self._combine(request)

    def finish(self) -> tuple[Outcome, dict[str, Files]]:
        bought = self.latest.bought
        if not bought.classes:
            raise SetupError("There is no base model and no label, so nothing was learned.")
        inputs, pool = self._heard(), slice(self.size)
        together = self.member.combiner = self.member.combiner or self._fit(inputs)
        standalone = self._distil(together.predict(inputs.at(pool)))
        sample = inputs.at(np.random.permutation(self.size)[:SAMPLED_ROWS])
        importances = {"importances.json": to_json(self.member.importances(sample))}
        archives = {"model": standalone.dump(), "collective": self.member.dump() | importances}
        if self.test is None:
            alone, estimate = self._estimate(inputs.only(self.party.name)), self._estimate(inputs)
            return Outcome(scored_on="estimate", alone=alone, together=estimate), archives
        own = inputs.only(self.party.name)
        base = Combiner(bought.classes, [key for key in own.voices if key[1] == "base"])
        outcome = Outcome(
            scored_on="test",
            alone=self._test(self._fit(own), own),
            together=self._test(together, inputs),
            standalone=self.score(self.test, standalone.outputs(self.test.rows), bought.classes),
            base=self._test(base, own) if base.keys else None,
        )
        return outcome, archives

    def dump(self) -> Files:
        voices = [[*key, known] for key, (known, _) in self.voices.items()]
        arrays = {str(place): said for place, (_, said) in enumerate(self.voices.values())}
        return {
            "partner.json": to_json({"voices": voices, "base_tried": self._base_tried}),
            **nest("voices", pack_arrays(arrays)),
            **nest("latest", dump_body(self.latest)),
            **nest("member", self.member.dump()),
        }

    def restore(self, files: Files) -> None:
        about, arrays = from_json(files["partner.json"]), unpack_arrays(unnest("voices", files))
        self.voices = {
            (name, view): (known, arrays[str(place)])
            for place, (name, view, known) in enumerate(about["voices"])
        }
        self._base_tried, self.latest = about["base_tried"], restore_body(unnest("latest", files))
        self.member = CollectivePart.restore(
            unnest("member", files), self.party.model, self.party.ensemble
        )

    def _bring_base(self) -> None:
        if self._base_tried:
            return
        seed = derive_seed(self.terms.seed, self.party.name, "base")
        if base := build_base(self.party, self.terms.classes, seed, train=True):
            parts = [self.pool, *([self.test.rows] if self.test else [])]
            said = np.concatenate([base.outputs(rows) for rows in parts])
            self.voices[self.party.name, "base"] = list(base.task.classes), said
        self.member.base, self._base_tried = base, True

    def _refit(self, request: Refit) -> Voices:
        name, bought = self.party.name, request.bought
        shared = {
            key: x for key, x in self.voices.items() if key == (name, "base") and request.base
        }
        if self.terms.method == "stack" and len(set(bought.codes)) > 1:
            folds = stream(self.terms.seed, "folds").permutation(self.size) % FOLDS
            pool, test, at = self._scaled[: self.size], self._scaled[self.size :], bought.positions
            seed = derive_seed(self.terms.seed, name, len(at))
            views = Views.fit(pool[at], np.array(bought.codes), folds[at], bought.classes, seed)
            for view in views.models:
                said = np.concatenate(
                    [views.out_of_fold(view, pool, folds), views.predict(view, test)]
                )
                shared[name, view] = views.classes, said
            self.member.views = views
        self.voices |= shared
        return as_voices(shared)

    def _combine(self, request: Combine) -> Verdict:
        name, bought = self.party.name, request.bought
        if name not in request.hears:
            raise Malformed("a graph in which it doesn't hear itself")
        # Base voices are frozen, and come once. Others' views count only in their own round.
        kept = {key: x for key, x in self.voices.items() if key[0] == name or key[1] == "base"}
        self.voices = as_spoken(request.voices, len(self._rows)) | kept
        self.latest = request.model_copy(update={"voices": []})
        if not bought.classes:
            return Verdict()
        inputs = self._heard()
        combiner = self.member.combiner = self._fit(inputs)
        unlabeled, own = np.setdiff1d(np.arange(self.size), bought.positions), inputs.only(name)
        return Verdict(
            predictions=combiner.predict(inputs.at(unlabeled)) if len(unlabeled) else None,
            test=self._test(combiner, inputs),
            alone=self._test(self._fit(own), own) if self.test else None,
        )

    def _heard(self) -> Inputs:
        hears = self.latest.hears
        return Inputs(self._rows, {key: x for key, x in self.voices.items() if key[0] in hears})

    def _fit(self, inputs: Inputs, among: Ints | slice = slice(None)) -> Combiner:
        """Level 2, from the bought labels, or from some of them."""
        party, bought = self.party, self.latest.bought
        codes = np.array(bought.codes, np.intp)[among]
        labeled = inputs.at(np.array(bought.positions, np.intp)[among])
        if self.terms.method == "stack":
            return Combiner.stacked(labeled, codes, bought.classes, self.latest.hears)
        if self.latest.round < party.ensemble_from or len(np.unique(codes)) < 2:
            return Combiner(bought.classes, list(inputs.only(party.name).voices))
        task, pool = self.task(bought.classes, "ensemble"), inputs.at(slice(self.size))
        return Combiner.learned(labeled, codes, pool, self._ensemble, task, party.prepare)

    def _test(self, combiner: Combiner, inputs: Inputs) -> float | None:
        if self.test is None:
            return None
        outputs = combiner.predict(inputs.at(slice(self.size, None)))
        return self.score(self.test, outputs, combiner.classes)

    def _estimate(self, inputs: Inputs) -> float | None:
        """Cross-validate level 2 on the bought labels."""
        bought = self.latest.bought
        codes, positions = np.array(bought.codes, np.intp), np.array(bought.positions, np.intp)
        if len(codes) < 2 * FOLDS:
            return None
        folds = stratified_folds(codes, FOLDS, stream(self.terms.seed, "estimate"))
        outputs = np.empty((len(codes), len(bought.classes)), np.float32)
        for fold in range(FOLDS):
            combiner = self._fit(inputs, np.flatnonzero(folds != fold))
            outputs[folds == fold] = combiner.predict(inputs.at(positions[folds == fold]))
        return self.score(
            Labeled(positions, as_array(bought.classes)[codes]), outputs, bought.classes
        )

    def _distil(self, collective: Floats) -> Model:
        """A model on the party's own columns, taught by the collective and the bought labels."""
        bought = self.latest.bought
        targets, labeled = normalise(collective), np.array(bought.positions, np.intp)
        targets[labeled] = one_hot(np.array(bought.codes, np.intp), len(bought.classes))
        rows = np.union1d(labeled, np.random.permutation(self.size)[:DISTILLED_ROWS])
        return self._standalone_blank(bought.classes).learn(take(self.pool, rows), targets[rows])

    def _standalone_blank(self, classes: list[Any]) -> Model:
        party, task = self.party, self.task(classes, "standalone")
        return Model.build(self._ensemble, task, self.pool, None, party.columns, party.prepare)

    @property
    def _ensemble(self) -> Any:
        return DEFAULT_ENSEMBLE if self.party.ensemble is None else self.party.ensemble

    @cached_property
    def _rows(self) -> Rows:
        parts = [self.pool, *([self.test.rows] if self.test else [])]
        return stack(*(self.member.scaled.features.match(rows) for rows in parts))

    @cached_property
    def _scaled(self) -> Floats:
        return self.member.scaled.encode(self._rows)
