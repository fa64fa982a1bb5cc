"""flower-cl check: find every problem in a scenario or a site file, without training."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from flower_cl.cli.console import output
from flower_cl.client.pool_check import differences_from_pool, warn_if_unlike_pool
from flower_cl.client.pretrained import own_classes, trained_model
from flower_cl.client.task_check import check_labels, named_task, task_of_model
from flower_cl.core.graph import PeerGraph
from flower_cl.data.features import Features
from flower_cl.data.holdings import SYNTHETIC_ROWS, is_synthetic
from flower_cl.data.ids import Ids
from flower_cl.data.records import are_observations, names_of
from flower_cl.errors import SetupError, listing
from flower_cl.learners.introspection import is_fitted
from flower_cl.learners.sources import as_learner, instantiate, needs_sizes
from flower_cl.methods.label_sharing.strategy import LabelSharing
from flower_cl.methods.private_sharing.rows import as_private_party
from flower_cl.methods.synthetic_pool.client import columns_of
from flower_cl.party import Party, check_columns, holdings_of, identity
from flower_cl.privacy.budget import Budget
from flower_cl.privacy.noise import require_opendp
from flower_cl.runtime.embedded.engine import check_job
from flower_cl.runtime.job import Job
from flower_cl.scenario.documents import Problems
from flower_cl.scenario.loading import read_scenario
from flower_cl.scenario.site import Site, is_site
from flower_cl.server.strategy import Collaboration
from flower_cl.storage.files import folder_name
from flower_cl.storage.stores import FolderStore
from flower_cl.tasks import DEFAULT_TASK, TASKS
from flower_cl.tasks.base import TaskKind

MOST_LISTED_PARTIES = 30


def check_file(path: Path) -> None:
    """Try a scenario or a site without training, and list every problem at once."""
    problems = Problems()
    check = _check_site if is_site(path) else _check_scenario
    parties = check(path, problems)
    count = len(problems.lines)
    if count:
        noun = "problem" if count == 1 else "problems"
        raise SetupError("\n- ".join([f"{path} has {count} {noun}:", *problems.lines]))
    for party in parties[:MOST_LISTED_PARTIES]:
        output.print(f"{party.name}: {_sizes(party)} rows{_task(party)}{_training(party)}")
    unlike = [party.name for party in parties if _is_unlike_pool(party)]
    if unlike:
        output.print(f"{path} can run, but first see the warnings about {listing(unlike)}.")
    else:
        output.print(f"{path} is ready.")


def _is_unlike_pool(party: Party) -> bool:
    differences = differences_from_pool(party)
    warn_if_unlike_pool(party.name, differences)
    return bool(differences)


def _sizes(party: Party) -> str:
    held = holdings_of(party)
    sizes = [f"{len(pair.labels):,} {role}" for role, pair in held.labeled.items() if pair]
    pool = f"{SYNTHETIC_ROWS:,} synthetic" if held.is_synthetic else f"{len(held.pool):,}"
    return ", ".join([*sizes, f"{pool} pool"])


def _kind_of(party: Party) -> TaskKind:
    return TASKS[named_task(party) or party.task or task_of_model(party) or DEFAULT_TASK]()


def _task(party: Party) -> str:
    """A sentence on a task with several values a row, which the party may not have stated."""
    task = named_task(party)
    if task is None:
        return ""
    train = holdings_of(party).train
    names = () if train is None or are_observations(train.labels) else names_of(train.labels)
    return f". Its task is {task}" + (f", with {listing(names, most=4)}" if names else "")


def _training(party: Party) -> str:
    """A sentence on whether the party's model is trained, where that may be a surprise.

    It shows a forgotten ``train``, or initial weights that are mistaken for trained ones.
    """
    held = holdings_of(party)
    kind = _kind_of(party)
    classes = (own_classes(held) or None) if kind.has_classes else []
    try:
        with warnings.catch_warnings(action="ignore"):
            is_trained = trained_model(party, kind, classes) is not None
    except Exception:  # it runs the user's code, and only the run knows every class
        return ""
    if is_trained:
        return ". Its model is trained already."
    if party.model is not None and held.train is None and not needs_sizes(party.model):
        return ". Its model is untrained, so it can only learn from the others."
    return ""


def _check_scenario(path: Path, problems: Problems) -> list[Party]:
    scenario = read_scenario(path, None, {}, problems)
    strategy = scenario.strategy
    parties = scenario.parties
    if not isinstance(strategy, Collaboration):
        return parties
    names = list(strategy.parties or ())
    is_valid_so_far = not problems.lines
    with problems.noting():
        PeerGraph(strategy.graph, names, strategy.seed).at(0)
    if 0 < len(parties) < len(names):  # the rest can still be tried, among themselves
        strategy = replace(strategy, parties=None, graph=None, quorum=None)
    if isinstance(strategy, LabelSharing):
        strategy.out = path.parent
        if not is_valid_so_far:
            strategy.oracle = list  # never called; the real one may be what is wrong
    with problems.noting():
        if parties:
            check_job(Job.assemble(strategy, parties))
    return parties


def _check_site(path: Path, problems: Problems) -> list[Party]:
    site = Site.read(path, problems)
    if site.state.is_file():
        problems.add(f"state: {site.state} is a file, not a folder.")
    if site.file.approve and site.file.consortium is None:
        problems.add("approve = true holds only under flower-cl join, which needs a consortium.")
    elif site.file.approve:
        output.print(f"{site.file.name}: Each run waits for flower-cl approve {path}")
    with problems.noting():
        party = _as_read(site.party())
        _try_alone(party)
        _show_budget(party, site.state)
        return [party]
    return []


def _as_read(party: Party) -> Party:
    """The party as its runs read it. Reading it for a private run gives that run's warnings."""
    if party.disclosure.epsilon is not None:
        return as_private_party(party)
    if party.disclosure.family != "label-sharing" and not is_synthetic(party.pool):
        with suppress(SetupError):  # it may be meant for other runs only
            as_private_party(party)
    return party


def _show_budget(party: Party, state: Path) -> None:
    if party.disclosure.epsilon is not None:
        require_opendp()
    budget = Budget(FolderStore(state / folder_name(party.name)), party.disclosure)
    output.print(f"{party.name}: {budget.in_words()}")


def _try_alone(party: Party) -> None:
    """Make the checks that need no other party: read the rows, and build the models."""
    held = holdings_of(party)
    check_columns(party)
    if named_task(party):
        check_labels(party, _kind_of(party))
    identity(party)  # which reads every row, so that a broken image shows
    features = Features.of(held.pool, party.columns)
    for role in ("validation", "test"):
        labeled = held.labeled[role]
        if labeled is not None:
            features.match(labeled.rows, role)
    if held.is_synthetic:
        columns_of(party)
    else:
        Ids.of_index(held.index, "The pool")
    for model in (party.model, party.ensemble):
        if model is not None:
            try:
                as_learner(instantiate(model, seed=0, n_features=features.size, n_classes=2))
            except Exception as error:  # it runs the user's code
                raise SetupError(f"The model can't be built: {error}") from error
    if party.model is not None and not needs_sizes(party.model):
        _try_if_fitted(party)


def _try_if_fitted(party: Party) -> None:
    if is_fitted(instantiate(party.model, seed=0)):
        trained_model(party, _kind_of(party), None)
