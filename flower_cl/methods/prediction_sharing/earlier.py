"""The model with which a party ended an earlier run, and from which it carries on."""

from dataclasses import dataclass
from typing import Self

from flower_cl.client.limits import check_memory
from flower_cl.data.labels import encode
from flower_cl.errors import SetupError
from flower_cl.learners.blueprint import Blueprint
from flower_cl.learners.model import Model, with_learner
from flower_cl.learners.pretrained import mapped_to_task
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.methods.prediction_sharing.schedule import BatchSchedule
from flower_cl.methods.prediction_sharing.training import PseudoLabels, TrainingPlan
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.base import Malformed
from flower_cl.storage.files import Files
from flower_cl.storage.provenance import Provenance
from flower_cl.tasks import Task


@dataclass(frozen=True)
class EarlierModel:
    """A party's final model of an earlier run, whose model.zip is ``files``.

    Each method opens the files anew, so that none changes a model that another returned.
    """

    party: Party
    files: Files
    provenance: Provenance

    @classmethod
    def find(cls, party: Party, files: Files) -> Self | None:
        """Read the earlier model's record. None for a party that starts afresh."""
        provenance = Provenance.find(files)
        if provenance is None:
            return None
        return cls(party, files, provenance)

    @property
    def beat_pretrained(self) -> bool:
        """Whether it is the trained copy of a pretrained model, and proved better than that."""
        return self.provenance.signature is not None and not self.provenance.kept_own

    def check(self, task: Task) -> None:
        """Refuse a task or a pool that it can't be used for."""
        model = self._as_saved()
        if model.task.name != task.name or not task.kind.takes_over(model.task.classes):
            raise Malformed("a config that lacks the earlier run's task or classes")
        try:
            model.outputs(holdings_of(self.party).pool.take(slice(2)))
        except SetupError as error:
            raise SetupError(f"Its earlier model can't take the pool: {error}") from error

    def can_learn(self, task: Task) -> bool:
        """Whether it can be trained on the task's classes.

        A refit takes up any class, but a net has only the outputs that it was built with. With
        other columns or times, any model starts from the earlier one's predictions.
        """
        model = self._as_saved()
        places = encode(model.task.classes, task.classes).tolist()
        has_all = places == list(range(len(task.classes)))
        return has_all or (task.kind.has_classes and isinstance(model.learner, EstimatorLearner))

    def final(self, task: Task) -> Model:
        """Open the model as the party left with it, in the task's classes."""
        model = self._as_saved()
        return mapped_to_task(model, task, model.task.classes)

    def trainable(self, task: Task) -> Model:
        """Open the model for more training, without its calibration or averaging."""
        model = self.final(task)
        if isinstance(self.party.model, Blueprint):  # its code may have moved since
            return Model(model.learner, model.features, model.task, self.party.model)
        return with_learner(model, model.learner)

    def pseudo_labels(self, plan: TrainingPlan, most: int) -> PseudoLabels:
        """Predict at most so many pool rows, in place of that run's lost pseudo-labels."""
        config = plan.config
        count = min(most, config.rows, config.refit_rows)
        check_memory(self.party, count * config.width * 4)
        positions = BatchSchedule(config.seed, config.rows, count).rows(0, 1)
        saved = self._as_saved()
        outputs = with_learner(saved, saved.learner).outputs(plan.rows(positions))
        return PseudoLabels(positions, config.kind.taken_over(outputs, saved.task.classes))

    def _as_saved(self) -> Model:
        return Model.restore(self.files, self.party.model)
