"""A job: a strategy with its simulated parties, checked and ready for any engine."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import pandas as pd
from flwr.app import Context

from flower_cl.client.former_reading import as_read_then
from flower_cl.client.task_check import named_task, task_of_model
from flower_cl.core.settings import amended, is_stated
from flower_cl.data.holdings import as_pair
from flower_cl.data.identity import describe
from flower_cl.data.kinds import as_pandas, as_rows, is_collection, open_labeled
from flower_cl.data.label_tables import own_names
from flower_cl.data.labels import check_not_sentences, label_values
from flower_cl.data.pairing import in_order_of
from flower_cl.data.records import names_of
from flower_cl.data.tables.reader import name_key
from flower_cl.errors import SetupError, listing
from flower_cl.methods import ExchangeName
from flower_cl.methods.label_sharing.strategy import LabelSharing
from flower_cl.methods.prediction_sharing.strategy import PredictionSharing
from flower_cl.migrations.labels import FORMER_LABELS_NOTE, with_former
from flower_cl.migrations.settings import carried_on
from flower_cl.party import OWN_FUNCTIONS, Party, check_columns, holdings_of, identity
from flower_cl.privacy.disclosure import most_nominations
from flower_cl.protocol.replies import Refusal
from flower_cl.server.journal import exclusive, holds_run, stored_run
from flower_cl.server.strategy import Collaboration, as_begun, check_names, skip_cipher
from flower_cl.tasks import DEFAULT_TASK, TASKS, common_task, goes_with
from flower_cl.tasks.base import Labels


@dataclass(frozen=True)
class Job:
    """A strategy and its parties, copied so that the user's own stay as they were.

    ``refusal`` is the error, if any, that forbids a new run with them. A run that has already begun
    may still be resumed.
    """

    strategy: Collaboration
    parties: list[Party]
    refusal: SetupError | None = None

    @classmethod
    def assemble(
        cls,
        strategy: Collaboration,
        parties: Sequence[Party],
        seed: int | None = None,
        **shared: Any,
    ) -> Self:
        """Give each party the ``shared`` rows that it lacks, and the strategy its parties."""
        parties = list(parties)
        names = _checked_names(strategy, parties)
        shared = {role: _read_once(given) for role, given in shared.items()}
        refusal = None
        if all(party.test is None for party in parties):
            shared["test"], refusal = _by_position(shared.get("test"))
        if callable(strategy.metric):
            shared["metric"] = strategy.metric
        parties = _opened([_with_shared(party, shared) for party in parties])

        changes: dict[str, Any] = {"parties": names}
        task = _task_of(strategy, parties)
        if isinstance(strategy, PredictionSharing):
            changes["task"] = task
        if TASKS[task].names_outputs:  # by which a party with one label column reads that
            parties = [amended(x, task=task) if goes_with(x.task, task) else x for x in parties]
        try:
            changes["about"] = _about(strategy, parties, is_new=True)
        except SetupError as error:
            refusal = refusal or error
        if seed is not None:
            changes["seed"] = seed
        strategy = amended(strategy, **changes)
        parties = [_with_simulation_defaults(party, strategy) for party in with_population(parties)]
        return replace(cls.of(strategy, parties), refusal=refusal)

    def check_can_begin(self) -> None:
        """Raise the error that forbids a new run, if there is one."""
        if self.refusal is not None:
            raise self.refusal

    @classmethod
    def of(cls, strategy: Collaboration, parties: Sequence[Party]) -> Self:
        """Make a job, and give the parties the strategy's functions that they must run."""
        return cls(strategy, [_with_own_functions(party, strategy) for party in parties])

    def in_one_process(self) -> Self:
        """Return the job for the embedded engine, without encryption where that changes nothing.

        That is when the user has stated no exchange, and no party acts differently in a sealed one.
        """
        strategy = self.strategy
        if strategy.exchange != "sealed" or is_stated(strategy, "exchange") or strategy.start_from:
            return self
        if any(_needs_sealing(party, strategy) for party in self.parties):
            return self
        strategy = amended(strategy)
        skip_cipher(strategy)
        return type(self)(strategy, self.parties)

    def in_folder(self, folder: Path, *, resume: bool) -> Self:
        """Return the job for a run folder. A resumed run keeps the settings that it began with."""
        strategy = amended(self.strategy, out=folder, resume=resume)
        if not (resume and holds_run(folder)):
            self.check_can_begin()
            return type(self)(strategy, self.parties)

        with exclusive(folder):
            about = stored_run(folder, resume=True)
        assert about is not None
        began = about["settings"]
        parties_then = (began.get("about") or {}).get("parties", {})
        parties = [carried_on(party, parties_then.get(party.name, {})) for party in self.parties]
        as_then = [as_read_then(party, parties_then.get(party.name, {})) for party in parties]
        if as_then != parties:
            strategy, parties = _with_former_oracle(strategy), as_then
        strategy = amended(strategy, about=_about(strategy, parties, is_new=False))
        return self.of(as_begun(strategy, began), parties)

    @property
    def folder(self) -> Path:
        """The run's folder."""
        return Path(self.strategy.out or ".").absolute()

    def party(self, context: Context) -> Party | None:
        """Return the party of a simulated node, or None if the node is spare."""
        return simulated_party(self.parties, context)


def simulated_party(parties: Sequence[Party], context: Context) -> Party | None:
    """Return the party of a simulated node, or None if the node is spare."""
    index = int(context.node_config["partition-id"])
    nodes = int(context.node_config["num-partitions"])
    needed = len(parties)
    if nodes < needed:
        raise Refusal("too-few-nodes", f"{needed} parties can't run on {nodes} nodes.", needed)
    return parties[index] if index < needed else None


def _checked_names(strategy: Collaboration, parties: list[Party]) -> Sequence[str]:
    if not isinstance(strategy, Collaboration):
        raise SetupError(f"{strategy!r:.60} is not a strategy that can be simulated.")
    if not parties or not all(isinstance(party, Party) for party in parties):
        raise SetupError("parties must be a list of at least one Party.")
    names = [party.name for party in parties]
    check_names(names)
    if strategy.parties is not None and sorted(strategy.parties) != sorted(names):
        raise SetupError(f"The strategy names {listing(strategy.parties)}, not {listing(names)}.")
    return strategy.parties or names


def _task_of(strategy: Collaboration, parties: Sequence[Party]) -> str:
    """The run's task: the strategy's or, failing that, what the parties' labels and models say."""
    stated = strategy.task if isinstance(strategy, PredictionSharing) else DEFAULT_TASK
    named = {party.name: task for party in parties if (task := named_task(party))}
    if not named:
        if stated is None:
            _warn_if_targets_differ(parties)
        return stated or common_task([x.task or task_of_model(x) for x in parties])
    task = common_task([stated, *named.values()])
    if not isinstance(strategy, PredictionSharing):
        raise SetupError(
            f"The task of {listing(named)} is {task}, but {type(strategy).__name__} is for "
            "classification only. Use PredictionSharing."
        )
    if not goes_with(stated, task):
        raise SetupError(
            f"The strategy's task is {stated}, but that of {listing(named)} is {task}."
        )
    return task


def _warn_if_targets_differ(parties: Sequence[Party]) -> None:
    """Warn if each party has one label column, and their names suggest different labels."""
    pairs = [
        x.train for x in parties if isinstance(x.train, tuple) and len(x.train) == 2 and not x.task
    ]
    names = {
        name_key(name): name for pair in pairs for name in own_names(as_pair(pair, "train")[1])
    }
    if len(names) > 1:
        warnings.warn(
            f"The parties' labels are called {listing(names.values())}, and are taken for one and "
            'the same. If they differ, set task = "multi-label" or "multi-output". If not, state '
            "the task to silence this.",
            stacklevel=2,
        )


def _with_shared(party: Party, shared: dict[str, Any]) -> Party:
    lacked = {role: value for role, value in shared.items() if getattr(party, role) is None}
    return amended(party, **lacked) if lacked else party


def with_population(parties: list[Party]) -> list[Party]:
    """Make parties that share one test set serve the pool by default: they have one population."""
    if not _share_one_test_set(parties):
        return parties
    return [_with_shared(party, {"serves": "pool"}) for party in parties]


def _share_one_test_set(parties: list[Party]) -> bool:
    """Whether all parties have the same test rows, though each may have its own columns of them."""
    try:
        tests = [holdings_of(party).test for party in parties]
        cells = {str(identity(party)["test"]) for party in parties}
    except SetupError:  # which is raised again later, with the party's name
        return False
    given = [test for test in tests if test is not None]
    if len(given) < max(len(parties), 2):
        return False
    first = given[0]
    has_same_ids = all(x.rows.ids.equals(first.rows.ids) for x in given)
    has_same_labels = all(_are_equal(x.labels, first.labels) for x in given)
    return len(cells) == 1 or (has_same_ids and has_same_labels)


def _are_equal(labels: Labels, others: Labels) -> bool:
    if names_of(labels) or names_of(others):  # whose columns may differ, and have gaps
        return bool(describe(labels) == describe(others))
    return np.array_equal(labels, others)


def _opened(parties: list[Party]) -> list[Party]:
    """Open each folder or data set once for all the parties that have it, so it is hashed once."""
    opened: dict[tuple[int, bool], Any] = {}

    def once(given: Any, role: str, *, labeled: bool) -> Any:
        if labeled and isinstance(given, tuple) and len(given) == 2 and is_collection(given[0]):
            return once(given[0], role, labeled=False), given[1]
        key = (id(given), labeled)
        if key not in opened:
            opened[key] = given
            with suppress(SetupError):  # which is raised again later, with the party's name
                opened[key] = _open(given, role, labeled=labeled)
        return opened[key]

    changed = []
    for party in parties:
        held = {role: getattr(party, role) for role in ("pool", "train", "validation", "test")}
        now = {role: once(given, role, labeled=role != "pool") for role, given in held.items()}
        changes = {role: rows for role, rows in now.items() if rows is not held[role]}
        changed.append(amended(party, **changes) if changes else party)
    return changed


def _open(given: Any, role: str, *, labeled: bool) -> Any:
    if not is_collection(given):
        return given
    return open_labeled(given, role) if labeled else as_rows(given, role)


def _about(strategy: Collaboration, parties: Sequence[Party], *, is_new: bool) -> dict[str, Any]:
    """Return the strategy's ``about``, plus what must not change in each party on a resume."""
    described = {}
    by_problem: dict[str, list[str]] = {}
    for party in parties:
        try:
            fixed = identity(party).items()
            if is_new:
                _check_new(party, strategy)
            described[party.name] = {key: x for key, x in fixed if key not in OWN_FUNCTIONS}
        except SetupError as error:
            by_problem.setdefault(str(error), []).append(party.name)
    if by_problem:
        lines = [f"Party {listing(names)}: {problem}" for problem, names in by_problem.items()]
        raise SetupError("\n".join(lines))
    return {**(strategy.about or {}), "parties": described}


def _check_new(party: Party, strategy: Collaboration) -> None:
    check_columns(party)
    train = holdings_of(party).train
    if train is not None and not (party.task or strategy.classes):
        check_not_sentences(train.labels)


def _with_former_oracle(strategy: Collaboration) -> Collaboration:
    """Read the oracle's labels as a resumed run first did, so that they match the parties'."""
    oracle = getattr(strategy, "oracle", None)
    if not isinstance(oracle, pd.Series) or FORMER_LABELS_NOTE not in oracle.attrs:
        return strategy
    return amended(strategy, oracle=pd.Series(oracle.attrs[FORMER_LABELS_NOTE], oracle.index))


def _read_once(given: Any) -> Any:
    """Load a table once for all parties, since a lazy one may not give the same order twice."""
    if isinstance(given, tuple) and len(given) == 2:
        return tuple(map(as_pandas, given))
    return as_pandas(given)


def _by_position(test: Any) -> tuple[Any, SetupError | None]:
    """Drop the index of a test set that all parties share, which needs no ids.

    Also returns the error, if any, from pairing its labels with its rows.
    """
    is_pair = isinstance(test, tuple | list) and len(test) == 2
    if not (is_pair and isinstance(test[0], pd.DataFrame)):
        return test, None
    rows, labels = as_pair(test, "test")
    pairing_error = None
    if isinstance(labels, pd.Series):
        paired = labels
        try:
            paired = in_order_of(rows, labels, "The labels of test")
        except SetupError as error:
            pairing_error = error
        if paired is labels:
            labels = labels.reset_index(drop=True)
        else:
            labels = with_former(label_values(paired), np.asarray(labels), name=labels.name)
    elif isinstance(labels, pd.DataFrame):
        labels = in_order_of(rows, labels, "The labels of test").reset_index(drop=True)
    return (rows.reset_index(drop=True), labels), pairing_error


def _with_simulation_defaults(party: Party, strategy: Collaboration) -> Party:
    """Fill in what a real site must declare, since whoever simulates owns every party."""
    changes: dict[str, Any] = {}
    if not is_stated(party, "limits"):
        changes["limits"] = None
    task = DEFAULT_TASK
    if isinstance(strategy, PredictionSharing) and strategy.task:
        task = strategy.task
    changes["task"] = party.task or task
    disclosure = party.disclosure
    if isinstance(strategy, LabelSharing) and disclosure.family is None:
        disclosure = amended(disclosure, family="label-sharing")
    if not is_stated(disclosure, "exchanges"):
        disclosure = amended(disclosure, exchanges=get_args(ExchangeName))
    return amended(party, disclosure=disclosure, **changes)


def _needs_sealing(party: Party, strategy: Collaboration) -> bool:
    """Whether the party would refuse open exchange, or act differently in it."""
    disclosure = party.disclosure
    if not {"open", "sealed"} <= set(disclosure.exchanges) or party.consensus or party.sampling:
        return True
    if not isinstance(strategy, LabelSharing):
        return False
    if disclosure.max_nominations is not None:
        return True
    return strategy.budget + strategy.batch_size > most_nominations(len(holdings_of(party).pool))


def _with_own_functions(party: Party, strategy: Collaboration) -> Party:
    """Give a party the strategy's functions in sealed exchange, where each party runs them.

    No message may name a function, so they can't arrive any other way.
    """
    if strategy.exchange != "sealed":
        return party
    functions = {name: getattr(strategy, name, None) for name in OWN_FUNCTIONS}
    return _with_shared(party, {name: x for name, x in functions.items() if callable(x)})
