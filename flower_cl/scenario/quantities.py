"""Reads a file's targets such as 12.50 as numbers, once the task shows that they are no codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.client.task_check import task_of_model
from flower_cl.core.settings import amended
from flower_cl.data.tables.labelling import as_quantities
from flower_cl.party import Party


def in_scenario(parties: Sequence[Party], stated_task: object) -> list[Party]:
    """The parties, with numbers for targets if the run is one of regression."""
    numbers = [_as_numbers(party) for party in parties]
    if not any(numbers):
        return list(parties)
    tasks = [stated_task] if stated_task else [x.task or task_of_model(x) for x in parties]
    if "regression" not in tasks:
        return list(parties)
    return [amended(party, **changes) for party, changes in zip(parties, numbers, strict=True)]


def at_site(party: Party) -> Party:
    """The same for a site. If it shows no task, targets that seldom repeat are numbers."""
    numbers = _as_numbers(party)
    if not numbers:
        return party
    task = party.task or task_of_model(party)
    labels = np.concatenate([labels for _, labels in numbers.values()])
    if task == "regression" or (task is None and 2 * len(pd.unique(labels)) > len(labels)):
        return amended(party, **numbers)
    return party


def _as_numbers(party: Party) -> dict[str, Any]:
    """By role, the labeled sets whose labels are all numbers and were kept as text."""
    if party.disclosure.epsilon is not None:  # no label may change how another is read
        return {}
    changes = {}
    for role in ("train", "validation", "test"):
        match getattr(party, role):
            case (rows, np.ndarray() as labels) if labels.dtype == object and labels.ndim == 1:
                numbers = as_quantities(labels)
                if numbers is not labels:
                    changes[role] = (rows, numbers)
    return changes
