"""Parties with their own columns about the same rows share one labelling budget."""

import math
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from pydantic import SkipValidation

from flower_cl.base.limits import MAX_MESSAGE_BYTES
from flower_cl.base.seeds import stream
from flower_cl.base.settings import Count, Natural, Share
from flower_cl.data.labels import Label, agree_on_classes, encode
from flower_cl.errors import SetupError, listing
from flower_cl.methods.labels.queries import Sampling, SamplingName, rank
from flower_cl.protocol.messages import (
    Bought,
    Combine,
    Hello,
    LabelTerms,
    Profile,
    Refit,
    Verdict,
    Voice,
    Voices,
)
from flower_cl.protocol.packing import unpack
from flower_cl.serverapp.labeling.ledger import Ledger
from flower_cl.serverapp.labeling.oracles import Person, as_oracle
from flower_cl.serverapp.labeling.purchasing import Purchasing
from flower_cl.serverapp.run.label_checks import check_voices, common_ids
from flower_cl.serverapp.run.label_state import State
from flower_cl.serverapp.strategies.collaboration import Collaboration, mean_metrics
from flower_cl.storage.files import Files


@dataclass(kw_only=True, eq=False)
class LabelSharing(Collaboration):
    """The best recipe that we know. Each round buys a batch, and takes two exchanges.

    Every party refits two small models to the labels, and shares their out-of-fold predictions.
    Each then stacks all that it hears, starting from the plain average.

    Parameters
    ----------
    oracle : ``oracle(ids)`` returns their labels in order, with None to skip one. Or labels by
        id, a file of ids and labels, or ``Person()``.
    budget : how many labels to buy in all.
    batch_size : how many in each round.
    sampling : how a party ranks the rows: a name, or a function of its probabilities.
    explore : the share of rows that are drawn at random.
    answers : on resuming, files with a person's answers, if not the sheets themselves.

    For the others, see ``Collaboration``.
    """

    oracle: Annotated[Any, SkipValidation] = None
    budget: Natural = 100
    batch_size: Count = 10
    sampling: SamplingName | Sampling = "least-confidence"
    explore: Share = 0.5
    answers: Sequence[str | PathLike[str]] | str | PathLike[str] = ()

    _method: ClassVar[Literal["stack", "ensemble"]] = "stack"
    _free_on_resume = Collaboration._free_on_resume | {"oracle", "answers", "classes"}

    def __post_init__(self) -> None:
        if isinstance(self.answers, str | PathLike):
            self.answers = [self.answers]
        super().__post_init__()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Buy the round's labels, and ask for the level-1 predictions that are new."""
        if server_round > 0:
            rng = stream(self.seed, "chance", server_round)
            self._purchasing.choose(
                server_round, self._state.rankings, self.batch_size, self.explore, rng
            )
            self._purchasing.buy(server_round, self._classes_after(server_round), self._checkpoint)
        self._bought = bought = self._labels_after(server_round)
        refits = self._method == "stack" and len(set(bought.codes)) > 1
        asked = [name for name in self._names if refits or name not in self._state.frozen]
        requests = {
            name: Refit(bought=bought, base=name not in self._state.frozen) for name in asked
        }
        return self._roster.address(requests)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        self._views: dict[str, list[Voice]] = {}
        for name, said in self._roster.read(replies).items():
            self._state.frozen.setdefault(name, [x for x in said.voices if x.view == "base"])
            self._views[name] = [x for x in said.voices if x.view != "base"]
        return None, MetricRecord({"labels": len(self._bought.codes)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Pass level 1 along the graph's edges, and ask for level 2."""
        requests = {}
        for name, hears in self._peers.at(server_round).items():
            others = [other for other in hears if other != name]
            unheard = [other for other in others if other not in self._state.relayed.get(name, ())]
            voices = [voice for other in unheard for voice in self._state.frozen.get(other, ())]
            voices += [voice for other in others for voice in self._views.get(other, ())]
            requests[name] = Combine(
                round=server_round, bought=self._bought, hears=hears, voices=voices
            )
        # A party that has just failed is not waited for a second time in one round.
        return self._roster.address(requests, without=self._roster.failures)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        verdicts: dict[str, Verdict] = self._roster.read(replies)
        hears, bought = self._peers.at(server_round), self._bought
        unlabeled = np.delete(np.arange(self._size), bought.positions)
        free = self._purchasing.free(server_round)
        at, level_two = np.searchsorted(unlabeled, free), {}
        for name, verdict in verdicts.items():
            self._state.relayed[name] = sorted(
                {*self._state.relayed.get(name, ()), *hears[name].keys() & self._state.frozen}
            )
            self._state.listening.add(name, hears[name], hears[name].values())
            self._notes[name] = {
                "labels": len(bought.codes),
                "test": verdict.test,
                "alone": verdict.alone,
            }
            if verdict.predictions is not None:
                level_two[name] = unpack(verdict.predictions, len(unlabeled), len(bought.classes))[
                    at
                ]
        self._state.listening.compare(level_two)
        ranked = rank(
            level_two, self.sampling, hears, self.batch_size, stream(self.seed, server_round)
        )
        self._state.rankings = {name: free[ranked.get(name, free[:0])] for name in verdicts}
        return mean_metrics(self._notes.values(), "labels", "test")

    def _labels_after(self, server_round: int) -> Bought:
        queries = self._purchasing.ledger.having("labeled", until=server_round)
        classes = self._classes_after(server_round)
        return Bought(
            classes=classes,
            positions=[self._purchasing.positions[str(query.id)] for query in queries],
            codes=encode(np.array([query.label for query in queries], object), classes).tolist(),
        )

    def _classes_after(self, server_round: float) -> list[Label]:
        queries = self._purchasing.ledger.having("labeled", until=server_round)
        known = [*self._terms.classes, *(self.classes or ())]
        bought = [query.label for query in queries if query.label is not None]
        new = {label for label, code in zip(bought, encode(bought, known), strict=True) if code < 0}
        if known and (unannounced := new - self._announced):
            warnings.warn(
                f"A bought label adds a class: {listing(sorted(map(str, unannounced)))}.",
                stacklevel=2,
            )
        self._announced |= new
        return agree_on_classes([*known, *bought])

    def _hello(self) -> Hello:
        return Hello(family="label-sharing")

    def _agree(self, profiles: dict[str, Profile]) -> LabelTerms:
        ids, test_rows = common_ids(profiles)
        oracle, folder = as_oracle(self.oracle), self._journal.folder
        classes, metric = self._classes(profiles), self._metric_name("auc")
        if metric == "r2":
            raise SetupError("Label sharing predicts classes, so its metric can't be 'r2'.")
        if isinstance(oracle, Person) and len({*classes, *(self.classes or ())}) < 2:
            raise SetupError("To check a person's answers, the strategy needs classes = [...].")
        if isinstance(oracle, Person) and self.out is None:
            raise SetupError("A person's labels take time, so the run needs a folder: give out.")
        self._size, self._rows = len(ids), len(ids) + test_rows
        most_heard = max(map(len, self._peers.at(0).values()))
        if self._rows * max(len(classes), 2) * 12 * most_heard > MAX_MESSAGE_BYTES:
            raise SetupError(
                f"{most_heard} parties' predictions for {self._rows:,} rows pass the limit of "
                f"{MAX_MESSAGE_BYTES:,} bytes a message. Use a smaller pool, or a sparser graph."
            )
        # Labels cost money: even a run with no folder writes them down.
        folder = folder or Path(tempfile.gettempdir(), f"flower-cl-labels-{self._journal.run}")
        self._purchasing = Purchasing(Ledger(folder), oracle, ids, self.budget)
        self._state: State = State()
        self._announced: set[Label] = set()
        self._peers.check(self._rounds + 1)
        self._terms = terms = LabelTerms(
            seed=self.seed,
            classes=classes,
            metric=metric,
            precision=self.precision,
            method=self._method,
        )
        if self._journal.folder and (self.answers or isinstance(oracle, Person)):
            files = [Path(file) for file in self.answers]  # type: ignore[union-attr]
            self._purchasing.take_answers(files, self._classes_after(math.inf))
        return terms

    @property
    def _rounds(self) -> int:
        rounds = math.ceil(min(self.budget, self._size) / self.batch_size)
        return rounds if self._num_rounds is None else min(rounds, self._num_rounds)

    def _has_more(self) -> bool:
        done = self._history.round
        return done != self._num_rounds and self._purchasing.goes_on(done)

    def _check_reply(self, name: str, request: Any, reply: Any) -> None:
        if isinstance(reply, Voices):
            check_voices(name, reply, self._rows, request.bought.classes)
        elif isinstance(reply, Verdict):
            self._check_scores(reply.test, reply.alone)
            if reply.predictions is not None:
                bought = request.bought
                unpack(reply.predictions, self._size - len(bought.positions), len(bought.classes))

    def _dump(self) -> Files:
        return self._state.dump()

    def _restore(self, files: Files) -> None:
        self._state = State.restore(files)

    def _findings(self) -> dict[str, Any]:
        bought = self._labels_after(self._history.round)
        facts = {"family": "label-sharing", "classes": bought.classes, "labels": len(bought.codes)}
        hears = {name: list(heard) for name, heard in self._peers.at(self._history.round).items()}
        return facts | {"hears": hears} | self._state.listening.findings()
