"""Which metric a party uses for what, where the run has one and the party has its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from flower_cl.data.labels import Label
from flower_cl.errors import SetupError
from flower_cl.methods.metrics import CUSTOM, UserMetric, is_loss
from flower_cl.methods.scoring import Metric, as_metric


@dataclass(frozen=True)
class Judging:
    """Test scores are by the ``run``'s metric, and the party judges its model by its ``own``."""

    run: Metric
    own: Metric

    @classmethod
    def of(
        cls,
        agreed: str,
        own: str | UserMetric | None,
        classes: Sequence[Label],
        *,
        regression: bool,
    ) -> Self:
        """From the name in the terms, and the party's setting."""
        if own is None or own in tuple(CUSTOM):
            if agreed in CUSTOM:
                raise SetupError(
                    f'The metric is "{agreed}", but this party has no metric of its own.'
                )
            run = as_metric(agreed, classes, regression=regression)
            return cls(run, run)

        metric = as_metric(own, classes, regression=regression)
        if agreed not in CUSTOM:
            run = as_metric(agreed, classes, regression=regression)
            return cls(run, run if metric == run else metric)
        if not metric.tried and is_loss(agreed):
            metric = replace(metric, name=agreed, is_share=False)
        return cls(metric, metric)

    @property
    def told(self) -> Metric:
        """That of the validation score, which is weighed against the others' and must be alike."""
        if self.own.is_share and self.run.is_share:
            return self.own
        return self.run

    def check_direction(self, agreed: str) -> None:
        """Refuse a loss where the others' scores are better when higher, and the reverse."""
        if self.run.is_loss == is_loss(agreed):
            return
        better = "lower" if self.run.is_loss else "higher"
        fitting = "custom-loss" if self.run.is_loss else "custom"
        raise SetupError(
            f"By this party's metric {better} is better, but by the run's it is not. "
            f'Give it another, or give the strategy metric = "{fitting}".'
        )
