"""The runs that have been proposed to a site, and its owner's answers.

Each is a file in approvals/, in the site's own folder, and an answered one stays for good. The site
writes the proposals and ``flower-cl approve`` the answers, so neither needs the other to be
running. ``client/consent.py`` holds a run to what was approved.
"""

import getpass
import os
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from flower_cl.errors import Damaged, SetupError
from flower_cl.protocol.proposal import Value
from flower_cl.storage.files import make_folder, read_json, write_json

FOLDER = "approvals"
MOST_WAITING = 5
"""Further proposals are not kept, and push out none that the owner may have read."""
MOST_REPEATS = 10
"""How many requests a site answers anew under one approval, as a resumed run needs it to."""


def _now() -> datetime:
    return datetime.now(UTC)


class Terms(BaseModel):
    """What the coordinator asks for: a ``Proposal``, with the settings of its ``Hello``."""

    method: str
    parties: list[str]
    settings: dict[str, Value]
    most: dict[str, int | float]
    labels: int | None = None


class Attempt(NamedTuple):
    """A run's id and, for a joint scoring, the nonce of its proposal."""

    run: str
    nonce: str = ""


class Answer(BaseModel):
    """One answer of the owner's, with the ``user`` who gave it and the text that was ``shown``."""

    approved: bool
    shown: str
    user: str
    time: datetime = Field(default_factory=_now)


class Usage(BaseModel):
    """How much of an approval a run has used.

    Attributes
    ----------
    counts : the requests of each kind that it has answered, and the "steps" that they trained.
    repeats : how many more it has answered anew, at a sequence number that it had reached before.
    sequence : the highest sequence number among those.
    recent : the latest requests' sequence numbers and hashes. Their replies are saved.
    opened : the stages whose config it has accepted.
    rows : the fingerprint of the pool, or the batch, about which it has answered.
    vote : the hash of the one question for which it spends privacy budget.
    """

    counts: dict[str, int] = {}
    repeats: int = 0
    sequence: int = 0
    recent: list[tuple[int, str]] = []
    opened: list[str] = []
    rows: str = ""
    vote: str = ""


class Approval(BaseModel):
    """A proposed run, and what became of it.

    Attributes
    ----------
    code : names it to the owner. It is random, so no other proposal can be made to have it.
    disclosure : the site's own at the time, and ``synthetic`` whether its pool was.
    attempts : the runs that have asked for it. An approval holds for the last one alone.
    obstacle : why the site's own settings rule the run out, if they do.
    again : why the owner is asked once more about a run, if that is so.
    answers : oldest first. The owner may change their mind.
    replaced : whether a later answer about the same run has ended this approval.
    refusals : what the site has refused, as going beyond it.
    """

    code: str = Field(default_factory=lambda: secrets.token_hex(4))
    asked: datetime = Field(default_factory=_now)
    terms: Terms
    disclosure: dict[str, Any]
    synthetic: bool
    attempts: list[Attempt] = Field(min_length=1)
    obstacle: str = ""
    again: str = ""
    answers: list[Answer] = []
    replaced: bool = False
    refusals: list[str] = []
    used: Usage = Usage()

    @property
    def run(self) -> str:
        """The id of the run that it is for."""
        return self.attempts[-1].run

    @property
    def state(self) -> Literal["waiting", "approved", "refused", "replaced"]:
        """Where it stands. Only an "approved" one lets anything leave."""
        if not self.answers:
            return "waiting"
        if not self.answers[-1].approved:
            return "refused"
        return "replaced" if self.replaced else "approved"

    @property
    def headline(self) -> str:
        """One line by which the owner can tell it from others."""
        terms = self.terms
        return (
            f"{self.code}: {terms.method.replace('-', ' ')} among {len(terms.parties):,} parties, "
            f"in {terms.settings['exchange']} exchange, proposed {self.asked:%Y-%m-%d %H:%M} UTC"
        )


class Approvals:
    """The proposals in a site's ``home`` folder."""

    def __init__(self, home: Path) -> None:
        self._folder = home / FOLDER

    def read(self) -> list[Approval]:
        """All of them, oldest first. A damaged one approves nothing."""
        found = []
        for path in sorted(self._folder.glob("*.json")):
            try:
                found.append(Approval.model_validate(read_json(path)))
            except (Damaged, ValidationError):
                if path.exists():
                    warnings.warn(f"{path} is damaged, and so approves nothing.", stacklevel=2)
        return sorted(found, key=lambda approval: approval.asked)

    @contextmanager
    def editing(self) -> Iterator[list[Approval]]:
        """Yield all of them under a lock, and then save the changes to the list."""
        make_folder(self._folder)
        with FileLock(self._folder / ".lock"):
            approvals = self.read()
            before = {x.code: x.model_dump(mode="json") for x in approvals}
            yield approvals
            # An approval ends before the one that replaces it begins, in case of a crash.
            for approval in sorted(approvals, key=lambda x: x.state == "approved"):
                document = approval.model_dump(mode="json")
                if before.pop(approval.code, None) != document:
                    write_json(self._folder / f"{approval.code}.json", document)
            for code in before:
                (self._folder / f"{code}.json").unlink(missing_ok=True)

    def answer(self, code: str, *, approved: bool, shown: str) -> None:
        """Record the owner's answer to the proposal that was ``shown``."""
        with self.editing() as approvals:
            chosen = next((x for x in approvals if x.code == code), None)
            if chosen is None:
                raise SetupError(
                    f"Proposal {code} no longer waits, since the site's file has changed. "
                    "Run this again to see the run as it is now."
                )
            chosen.answers.append(Answer(approved=approved, shown=shown, user=_user()))
            put_in_force(chosen, approvals)


def put_in_force(chosen: Approval, approvals: list[Approval]) -> None:
    """End every other approval of its run, so that a run never has two."""
    for approval in approvals:
        if approval.run == chosen.run and approval.answers:
            approval.replaced = approval is not chosen


def waiting_proposals(home: Path) -> list[Approval]:
    """The proposals that wait for the owner of the site with this folder, oldest first."""
    return [x for x in Approvals(home).read() if not x.answers]


def _user() -> str:
    """The account that runs the command or, under sudo, the one that called it."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""
