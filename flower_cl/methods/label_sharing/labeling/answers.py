"""Checks a person's answers against the ledger, and accepts the sound ones."""

import warnings
from collections.abc import Collection, Iterable, Sequence

from flower_cl.data.labels import Label, encode, label_key
from flower_cl.errors import SetupError, listing, suggestion
from flower_cl.methods.label_sharing.labeling.ledger import Ledger, Query
from flower_cl.methods.label_sharing.labeling.sheets import (
    Answer,
    choices_for,
    printable,
    skip_word,
)
from flower_cl.storage.files import from_cell


class Intake:
    """Collects the answers of one resume: ``add`` each file's, and then ``settle`` them all."""

    def __init__(
        self, ledger: Ledger, classes: Sequence[Label], pool_ids: Collection[str], budget: int
    ) -> None:
        self._ledger = ledger
        self._classes = classes
        self._choices = choices_for(classes)
        self._skip = skip_word(classes)
        self._pool_ids = pool_ids
        self._budget = budget
        self._problems: list[str] = []
        # By id, where each class was first given. An id that was only skipped has no class.
        self._given: dict[str, dict[int, str]] = {}
        self._tied: dict[str, list[Answer]] = {}
        self._rejected: dict[str, list[Answer]] = {}

    def add(self, answers: Iterable[Answer], *, earlier: bool = False) -> None:
        """Note a file's answers. ``earlier`` marks the sheet of a batch that the run has left."""
        for answer in answers:
            where, key, text, standing = answer
            if text == "":
                continue
            query = self._find(key)
            if query is None:
                self.refuse(f"{where}: the id {key!r} was not asked about.", earlier=earlier)
                continue
            code = self._code(text)
            if standing == "tied":
                self._tied.setdefault(str(query.id), []).append(answer)
            elif standing == "rejected":
                self._rejected.setdefault(str(query.id), []).append(answer)
            elif code is not None:
                self._given.setdefault(str(query.id), {}).setdefault(code, where)
            elif text is None or label_key(text) == self._skip:
                self._given.setdefault(str(query.id), {})
            else:
                problem = f"{where}: {text!r} is not a class. {self._hint(text)}"
                self.refuse(problem, earlier=earlier and query.status != "open")

    def refuse(self, problem: str, *, earlier: bool = False) -> None:
        """Note a problem. In an ``earlier`` sheet it only warns, since the ledger has those."""
        if earlier:
            warnings.warn(f"{problem} Its earlier answers are kept.", stacklevel=2)
        else:
            self._problems.append(problem)

    def settle(self) -> None:
        """Accept every sound answer, and only then refuse the others, each by its row."""
        for key, given in self._given.items():
            query = self._ledger.queries[key]
            if query.label is not None:
                self._compare(query, query.label, given)
            elif len(given) > 1:
                sources = [f"{where} says {self._classes[code]!r}" for code, where in given.items()]
                self.refuse(f"The answers for id {key!r} conflict: {' and '.join(sources)}.")
            elif given:
                [(code, where)] = given.items()
                self._accept(query, self._classes[code], where)
            else:
                self._ledger.settle(query, None)
        self._ledger.save()
        self._report_ties()
        self._report_rejections()
        if self._problems:
            kept = len(self._ledger.having("labeled"))
            closing = f"The other answers are kept: {kept} labels so far."
            raise SetupError("\n".join([*self._problems, closing]))

    def _report_ties(self) -> None:
        """Refuse each tie between annotators, unless something else has settled its row."""
        for key, votes in self._tied.items():
            if self._ledger.queries[key].status != "open":
                continue
            sources = [f"{vote.where} says {from_cell(vote.text or '')!r}" for vote in votes]
            self.refuse(
                f"The annotators tie on id {key!r}: {' and '.join(sources)}. Add an annotation, "
                "mark one as the ground truth and export as JSON, or decide it on the sheet."
            )

    def _report_rejections(self) -> None:
        still_open = []
        too_late = []
        for key, answers in self._rejected.items():
            query = self._ledger.queries[key]
            if query.status == "open":
                still_open.append(key)
            elif query.label is not None and key not in self._given:
                accepted = encode([query.label], self._classes)[0]
                if any(self._code(answer.text) == accepted for answer in answers):
                    too_late.append(key)
        if too_late:
            warnings.warn(
                f"A reviewer rejected the labels of the ids {listing(too_late)}, which the run had "
                "accepted before. They are kept. To correct labels, give them all to a new run "
                "as known_labels.",
                stacklevel=2,
            )
        if not still_open:
            return
        note = f"A reviewer rejected each answer for ids {listing(still_open)}: they stay open."
        if self._given:
            warnings.warn(note, stacklevel=2)
        else:
            self.refuse(f"Found no answer that counts. {note}")

    def _compare(self, query: Query, accepted: Label, given: dict[int, str]) -> None:
        accepted_code = encode([accepted], self._classes)[0]
        for code, where in given.items():
            if code != accepted_code:
                self.refuse(
                    f"{where}: {self._classes[code]!r} for id {str(query.id)!r} conflicts with "
                    f"the accepted {accepted!r}."
                )

    def _accept(self, query: Query, label: Label, where: str) -> None:
        ledger = self._ledger
        if query.status == "open":
            ledger.settle(query, label)
        elif ledger.spent() + len(ledger.having("open")) >= self._budget:
            self.refuse(f"{where}: id {str(query.id)!r} was skipped, and the budget is spent.")
        else:  # a skipped row that is labeled after all joins the latest batch
            ledger.settle(query, label)
            ledger.ask(ledger.round, [query])

    def _code(self, text: str | None) -> int | None:
        """The position of the class that an answer names, as typed or as Label Studio had it."""
        if text is None:
            return None
        for classes in (self._choices, self._classes):
            for code in encode(_spellings(text), classes):
                if code >= 0:
                    return int(code)
        return None

    def _hint(self, text: str) -> str:
        hint = suggestion(text, [*self._choices, self._skip])
        hint += " If it is a new one, add it to the strategy's classes."
        if not text.isascii():
            hint += " If it is garbled, check the oracle's encoding."
        return hint

    def _find(self, key: str) -> Query | None:
        """Find the query for an id as a sheet spells it.

        Spreadsheets drop the zeros of 007, and our sheets write out control characters. Either is
        undone where no other row can be meant.
        """
        queries = self._ledger.queries
        for spelling in _spellings(key):
            if spelling in self._pool_ids:
                return queries.get(spelling)
        number = label_key(key)
        if isinstance(number, str):
            spellings = _spellings(key)
            alike = [query for known, query in queries.items() if printable(known) in spellings]
        else:
            alike = [query for known, query in queries.items() if label_key(known) == number]
        if len(alike) != 1 or str(alike[0].id) not in self._pool_ids:
            return None
        return alike[0]


def _spellings(cell: str) -> list[str]:
    """What a cell may stand for, the likeliest first. People type a quote to keep text as text."""
    return [from_cell(cell), cell, cell.removeprefix("'")]
