"""A party's scores in label sharing: on the test set or, with none, on the bought labels."""

from dataclasses import dataclass

import numpy as np

from flower_cl.base.seeds import stream
from flower_cl.clientapp.evidence import Role
from flower_cl.clientapp.labels.common_rows import CommonRows
from flower_cl.clientapp.labels.level_two import Lesson, LevelTwo
from flower_cl.clientapp.participant import Participant
from flower_cl.clientapp.predictions.validation import stratified_folds
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import as_array
from flower_cl.learners.model import Model
from flower_cl.methods.labels.combiners import Combiner
from flower_cl.methods.labels.views import FOLDS
from flower_cl.protocol.messages import LabelTerms, Outcome


@dataclass(frozen=True)
class Scores:
    """The ``participant`` judges, and keeps the outputs that have a role for its assessment."""

    participant: Participant[LabelTerms]
    rows: CommonRows
    level_two: LevelTwo

    def test(self, combiner: Combiner, lesson: Lesson, role: Role | None = None) -> float | None:
        """A level 2 on the test set, which the party must have."""
        assert self.rows.test is not None
        outputs = combiner.predict(lesson.test)
        return self.participant.score(self.rows.test, outputs, combiner.classes, role)

    def alone(self, lesson: Lesson, role: Role | None = None) -> float | None:
        """The same, for a level 2 that hears nobody else."""
        own = lesson.only(self.participant.party.name)
        return self.test(self.level_two.fit(own), own, role)

    def outcome(self, lesson: Lesson, together: Combiner, standalone: Model) -> Outcome:
        """The final scores."""
        name = self.participant.party.name
        test = self.rows.test
        if test is None:
            return Outcome(
                scored_on="estimate",
                alone=self._estimate(lesson.only(name), "alone"),
                together=self._estimate(lesson, "together"),
            )
        classes = self.level_two.request.bought.classes
        base = (name, "base")
        base_score = None
        if base in lesson.inputs.voices:
            base_score = self.test(Combiner(classes, [base]), lesson)
        return Outcome(
            scored_on="test",
            alone=self.alone(lesson, "alone"),
            together=self.test(together, lesson, "together"),
            standalone=self.participant.score(
                test, standalone.outputs(test.rows), classes, "standalone"
            ),
            base=base_score,
        )

    def _estimate(self, lesson: Lesson, role: Role) -> float | None:
        """Cross-validate level 2 on the bought labels."""
        bought = self.level_two.request.bought
        codes = np.array(bought.codes, np.intp)
        if len(codes) < 2 * FOLDS:
            return None
        folds = stratified_folds(codes, FOLDS, stream(self.participant.terms.seed, "estimate"))
        outputs = np.empty((len(codes), len(bought.classes)), np.float32)
        for fold in range(FOLDS):
            held_out = folds == fold
            combiner = self.level_two.fit(lesson, np.flatnonzero(~held_out))
            outputs[held_out] = combiner.predict(lesson.inputs, lesson.labeled[held_out])
        labeled = self.rows.pool(np.array(bought.positions, np.intp))
        truth = Labeled(labeled, as_array(bought.classes)[codes])
        return self.participant.score(truth, outputs, bought.classes, role)
