"""The finished run that a new one starts from."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from flower_cl.data.labels import Label, encode
from flower_cl.errors import Damaged, SetupError, listing
from flower_cl.migrations.runs import task_of
from flower_cl.protocol.base import RUN_ID
from flower_cl.protocol.replies import Profile
from flower_cl.protocol.requests import Hello
from flower_cl.server.journal import Journal
from flower_cl.storage.provenance import hand_over
from flower_cl.storage.run_folder import RunFolder
from flower_cl.tasks import TASKS

STARTED_FROM = "started_from"
AFRESH = {
    "no-model": "no model from that run",
    "changed": "another model, other columns or other rows than in that run",
}


@dataclass(frozen=True)
class Origin:
    """What a run needs to know of the finished run that it starts from.

    run.json keeps it, so that the earlier folder may move.

    Attributes
    ----------
    run, folder : its id, and where it was.
    rounds : how many it had, with those of any run that it started from.
    drawn : the pool rows that those rounds' steps drew, repeats too. Label sharing draws none.
    """

    run: str
    folder: str
    rounds: int
    classes: list[Label]
    drawn: int = 0

    @classmethod
    def recorded(cls, journal: Journal) -> Self | None:
        """Read the origin of a run that has begun, or None if it starts from no other."""
        if STARTED_FROM not in journal.about:
            return None
        return cls(**journal.about[STARTED_FROM])

    def findings(self, journal: Journal) -> dict[str, Any]:
        """Describe the origin for summary.json."""
        facts = {"run": self.run, "folder": self.folder, "rounds": self.rounds}
        return facts | {"afresh": journal.about.get("afresh", [])}

    def kept_classes(self, classes: Sequence[Label]) -> list[Label]:
        """The earlier classes that are not among today's, as when a party has gone."""
        places = encode(self.classes, classes)
        kept = [label for label, place in zip(self.classes, places, strict=True) if place < 0]
        if not (kept and classes):
            return kept
        if len(kept) == len(self.classes):
            raise SetupError(
                f"start_from: the run in {self.folder} has the classes {listing(self.classes)}, "
                f"and this one has {listing(classes)}. Spell them as they were, or start afresh."
            )
        warnings.warn(
            f"The classes {listing(kept)} are kept from the run in {self.folder}, though no party "
            "has them.",
            stacklevel=2,
        )
        return kept

    def afresh(self, profiles: Mapping[str, Profile]) -> list[str]:
        """Warn of the parties that start afresh, and refuse a run in which all do."""
        lines = []
        afresh = []
        for start, reason in AFRESH.items():
            names = [name for name, profile in profiles.items() if profile.start == start]
            afresh += names
            if names:
                lines.append(f"{listing(names)}: {reason}.")
        reasons = "\n".join(lines)
        if len(afresh) == len(profiles):
            raise SetupError(
                f"start_from: no party can carry on from the run in {self.folder}.\n{reasons}\n"
                "A site keeps its own models, so a deployment is carried on at the same sites. "
                "A party with other rows can instead bring its earlier model as its model, in a "
                "run with no start_from."
            )
        if afresh:
            text = f"These start afresh, and not from the run in {self.folder}:\n{reasons}"
            warnings.warn(text, stacklevel=2)
        return sorted(afresh)


def take_over(start_from: Path, hello: Hello, names: list[str], journal: Journal) -> None:
    """Check that the earlier run suits a new one, and record it. Its folder is only read."""
    earlier = open_finished(start_from)
    _check_kind(earlier, hello)
    before = earlier.about.get(STARTED_FROM, {})
    settings = earlier.about["settings"]
    rounds = earlier.summary["rounds"]
    drawn = rounds * settings.get("block", 0) * settings.get("batch_size", 0)
    origin = Origin(
        run=earlier.id,
        folder=str(start_from),
        rounds=before.get("rounds", 0) + rounds,
        classes=earlier.summary["classes"],
        drawn=before.get("drawn", 0) + drawn,
    )
    if journal.folder:
        hand_over(earlier, names, journal.folder)
    journal.about[STARTED_FROM] = asdict(origin)


def check_same_origin(start_from: Path, journal: Journal) -> None:
    """Refuse to resume from another earlier run. That run's folder may be gone."""
    origin = Origin.recorded(journal)
    problem = f"The run in {journal.folder} can't be resumed with start_from = {str(start_from)!r}"
    remedy = "To start from that one, choose a new folder."
    if origin is None:
        raise SetupError(f"{problem}, because it began from no run. {remedy}")
    named = origin.run
    with suppress(SetupError):
        named = RunFolder.open(start_from).id
    if named != origin.run:
        raise SetupError(f"{problem}, because it began from another run. {remedy}")


def open_finished(folder: Path) -> RunFolder:
    """Open the earlier run, with errors that name the setting ``start_from``."""
    if folder.is_file():
        raise SetupError(
            f"start_from: {folder} is a file, not a run's folder. To begin with a file of labels, "
            "give it as known_labels."
        )
    if not folder.is_dir():
        raise SetupError(f"start_from: there is no folder {folder}.")
    try:
        earlier = RunFolder.open(folder)
    except SetupError as error:
        raise type(error)(f"start_from: {error}") from error
    if not re.fullmatch(RUN_ID, earlier.id):
        raise Damaged(f"start_from: {folder / 'run.json'} is damaged: it has no run's id.")
    return earlier


def _check_kind(earlier: RunFolder, hello: Hello) -> None:
    summary = earlier.summary
    subject = f"start_from: the run in {earlier.path}"
    if summary["family"] != hello.family:
        raise SetupError(f"{subject} is {summary['family']}, and this one is {hello.family}.")
    if hello.family != "prediction-sharing":
        return
    task = task_of(summary)
    is_told_by_parties = TASKS[task].names_outputs and not TASKS[hello.task].names_outputs
    if hello.task != task and not is_told_by_parties:
        raise SetupError(f"{subject} is a {task}, and this one is not.")
    exchange = summary.get("exchange", "open")
    if exchange != "open" and hello.exchange == "open":
        raise SetupError(
            f"{subject} was {exchange}, and in open exchange the coordinator would read what the "
            f'models learned there. Set exchange = "{exchange}".'
        )
