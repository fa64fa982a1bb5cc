"""A party's own report of one run, made from its own folder and nothing else."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from flower_cl.client.checkpoints import Checkpoints
from flower_cl.errors import Damaged, SetupError
from flower_cl.evaluation.audit_log import AuditLog
from flower_cl.evaluation.changes import Change, change_of, places_of, written, written_interval
from flower_cl.evaluation.disclosed import Disclosed
from flower_cl.evaluation.report.cards import Card, importance_bars
from flower_cl.evaluation.report.templates import write_page
from flower_cl.evaluation.scores import metric_name
from flower_cl.metrics.assessment import Assessment
from flower_cl.privacy.budget import Budget
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.privacy.tally import Tally
from flower_cl.storage.files import from_json
from flower_cl.storage.stores import FolderStore

MOST_CLASSES = 250
UNFINISHED = (
    "This run didn't finish here: it was refused, failed or stopped, or is still going. "
    "The party has no model or score from it."
)
OPENINGS = {
    Change.GAINED: "It gained.",
    Change.LOST: "It lost by collaborating.",
    Change.UNCLEAR: "There is no clear change.",
    Change.UNTESTED: "Too few rows were scored to tell a change from chance.",
}
ENDINGS = {
    Change.GAINED: ", which is a gain",
    Change.LOST: ", which is a loss",
    Change.UNCLEAR: ", which is no clear change",
    Change.UNTESTED: ", on too few rows to tell a change from chance",
}


def write_own_report(
    run_folder: Path, out: Path | None = None, disclosure: Disclosure | None = None
) -> Path:
    """Write the page about one of a party's ``run-ID`` folders, by default into it.

    The run may have stopped at any point, even before the folder was made. ``disclosure`` is the
    site's at present, if that is known.
    """
    return write_page(out or run_folder / "report.html", "own", **shown_of(run_folder, disclosure))


def shown_of(run_folder: Path, disclosure: Disclosure | None) -> dict[str, Any]:
    """The values with which the template "own" is filled in."""
    home = run_folder.resolve().parent
    run = run_folder.resolve().name.removeprefix("run-")
    store = FolderStore(run_folder)
    name = unquote(home.name)
    card = None
    if "assessment" in store.names():
        card = Card.of(Assessment.restore(store.read("assessment")), MOST_CLASSES)
        name = card.own.party
    importances = {}
    if "collective" in store.names():
        shares = from_json(store.read("collective")["importances.json"])
        importances[name] = importance_bars(shares, name)
    log = AuditLog(home)
    disclosed = Disclosed.read(log, run) if log.exists else None
    finished = "model" in store.names() or (disclosed is not None and disclosed.finished)
    return {
        "name": name,
        "run": run,
        "card": card,
        "kind": _kind(card, store),
        "finished": finished,
        "answer": _answer(card, store) if finished else UNFINISHED,
        "importances": importances,
        "disclosed": disclosed,
        "unreadable": len(log.unreadable),
        "tally": Tally(FolderStore(home)).totals(),
        "budget": _budget(card, FolderStore(home), disclosure, simulated=disclosed is None),
    }


def _kind(card: Card | None, store: FolderStore) -> dict[str, str] | None:
    """The run's method and exchange, or None if it stopped before it had a run config."""
    with suppress(Damaged):
        if began := Checkpoints(store).newest():
            return {"method": began.config.method, "exchange": began.config.exchange}
    return None if card is None else {"method": card.own.family, "exchange": card.own.exchange}


def _budget(
    card: Card | None, home: FolderStore, disclosure: Disclosure | None, *, simulated: bool
) -> str | None:
    """Describe the privacy budget that is left after all the party's runs so far.

    The total is the site's present one or, if that isn't known, the one that it had in this run.
    """
    if disclosure is None and card is not None:
        stated = card.own.disclosure
        disclosure = Disclosure(**{x: stated[x] for x in ("epsilon", "delta") if x in stated})
    try:
        if disclosure is not None:
            return Budget(home, disclosure, simulated=simulated).in_words()
        budget = Budget.as_last_stated(home)
        return None if budget is None else budget.in_words()
    except SetupError as damage:
        return str(damage)


def _answer(card: Card | None, store: FolderStore) -> str:
    if "model" not in store.names():
        why = " Its training failed, and failure.zip says why." * ("failure" in store.names())
        return f"The run finished, but this folder has no model.{why}"
    if card is None:
        return "This run's folder has no assessment, so there are no scores to show."
    if not card.own.scores or card.own.scores[0].together is None:
        if card.decision is not None:
            return card.decision
        if "test" in card.own.rows:
            return "It has no score in this run."
        return "It has no score. Give it test rows to see whether collaborating helps."
    return _of_main_score(card) + _own_and_new(card.own)


def _own_and_new(own: Assessment) -> str:
    """Sentences on its own columns and on those new to it, each after a space."""
    if own.new_score is None:
        return ""
    word = own.kind.words.column
    places = places_of(own.scores[0])
    learned = written(own.new_score.together, places)
    text = f" On the {word}s that it never had, it is {learned} together."
    had = own.own_score
    if had is None or (change := change_of(had)) is None:
        return text
    moved = f"{written(had.alone, places)} to {written(had.together, places)}"
    return f" On its own {word}s it went from {moved}{ENDINGS[change]}.{text}"


def _of_main_score(card: Card) -> str:
    main = card.own.scores[0]
    metric = metric_name({"metric": main.metric, "task": card.own.task})
    places = places_of(main)
    after = written(main.together, places)
    change = change_of(main)
    if change is None:
        return f"Its {metric} is {after} together. It has no score alone to compare with."
    opening = OPENINGS[change]
    if change == Change.GAINED and card.concerns:
        opening = "It gained, but that is not the whole story."
    text = f"{opening} Its {metric} went from {written(main.alone, places)} alone to {after}"
    if change == Change.UNTESTED:
        return f"{text} together."
    interval = written_interval(main.low, main.high, places)
    return f"{text} together. The gain's 95% interval is {interval}."
