"""The absences that a simulation states, drawn from its seed so that every engine has the same."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flower_cl.core.seeds import stream


@dataclass(frozen=True)
class Absences:
    """Which parties count as not connected in each round.

    Attributes
    ----------
    away : the chance that a party is away in any one round.
    late : the share of the parties that first connect in a round drawn evenly from the whole run.
    """

    away: float = 0.0
    late: float = 0.0
    seed: int = 0

    def in_round(self, names: Sequence[str], number: int, rounds: int, quorum: int) -> set[str]:
        """Draw the absent parties. The ``quorum`` is always there, as a real run would wait for it.

        >>> absences = Absences(late=0.5)
        >>> [len(absences.in_round("abcd", number, rounds=3, quorum=2)) for number in (0, 3)]
        [2, 0]
        """
        if not (self.away or self.late):
            return set()
        ordered = sorted(names)
        count = len(ordered)
        once = stream(self.seed, "late")
        is_late = once.permutation(count) < round(self.late * count)
        arrivals = 1 + np.floor(once.random(count) * rounds)
        draws = stream(self.seed, "away", number).random(count)
        is_absent = np.where(is_late & (number <= arrivals), number < arrivals, draws < self.away)
        absent = [place for place in draws.argsort() if is_absent[place]]
        return {ordered[place] for place in absent[: count - quorum]}
