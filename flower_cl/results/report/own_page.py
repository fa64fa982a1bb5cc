"""A party's own report, made from its own folder and nothing else."""

from pathlib import Path
from urllib.parse import unquote

from flower_cl.errors import SetupError
from flower_cl.methods.assessment.record import Assessment
from flower_cl.privacy.budget import Budget
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.privacy.tally import Tally
from flower_cl.results.changes import Change, change_of, places_of, written, written_interval
from flower_cl.results.disclosed import Disclosed
from flower_cl.results.report.cards import Card
from flower_cl.results.report.diagrams import importance_bars
from flower_cl.results.report.rendering import write_page
from flower_cl.results.scores import metric_name
from flower_cl.storage.files import from_json
from flower_cl.storage.stores import FolderStore

MOST_CLASSES = 250
OPENINGS = {
    Change.GAINED: "It gained.",
    Change.LOST: "It lost by collaborating.",
    Change.UNCLEAR: "There is no clear change.",
    Change.UNTESTED: "Too few rows were scored to tell a change from chance.",
}


def write_own_report(run_folder: Path, out: Path | None = None) -> Path:
    """Write the page about one of a party's ``run-ID`` folders, by default into it."""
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
    return write_page(
        out or run_folder / "report.html",
        "own",
        name=name,
        run=run,
        card=card,
        answer=_answer(card),
        importances=importances,
        disclosed=Disclosed.read(home, run),
        tally=Tally(FolderStore(home)).totals(),
        budget=_budget(card, FolderStore(home)),
    )


def _budget(card: Card | None, home: FolderStore) -> str | None:
    """By the limit that it had in this run, and all that it has spent until now."""
    if card is None or card.own.disclosure.get("epsilon") is None:
        return None
    stated = card.own.disclosure
    try:
        return Budget(home, Disclosure(epsilon=stated["epsilon"], delta=stated["delta"])).in_words()
    except SetupError as damage:
        return str(damage)


def _answer(card: Card | None) -> str:
    if card is None:
        return "This run's folder has no assessment, as is so for a run of an earlier release."
    if not card.own.scores or card.own.scores[0].together is None:
        if "test" in card.own.rows:
            return "It has no score in this run."
        return "It has no score. Give it test rows to see whether collaborating helps."
    lead = card.own.scores[0]
    metric = metric_name({"metric": lead.metric})
    places = places_of(lead)
    after = written(lead.together, places)
    change = change_of(lead)
    if change is None:
        return f"Its {metric} is {after} together. It has no score alone to compare with."
    opening = OPENINGS[change]
    if change == Change.GAINED and card.concerns:
        opening = "It gained, but that is not the whole story."
    text = f"{opening} Its {metric} went from {written(lead.alone, places)} alone to {after}"
    if change == Change.UNTESTED:
        return f"{text} together."
    interval = written_interval(lead.low, lead.high, places)
    return f"{text} together. The gain's 95% interval is {interval}."
