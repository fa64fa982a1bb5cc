"""``RunResult``: the scores, history and models of a finished run."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats
from flower_cl.data.kinds import as_rows
from flower_cl.data.labels import as_array
from flower_cl.data.rows import Rows
from flower_cl.data.tables.reader import Schema
from flower_cl.errors import SetupError, suggestion
from flower_cl.evaluation.assessments import Assessments, read_assessments, read_peer_statistics
from flower_cl.evaluation.columns import by_label
from flower_cl.evaluation.scores import SPLIT, as_text, standings
from flower_cl.evaluation.verdict import Verdict, decisions_of
from flower_cl.learners.model import Model
from flower_cl.methods.label_sharing.collective import CollectivePart
from flower_cl.methods.label_sharing.inputs import ModelPredictions
from flower_cl.metrics.assessment import Decision
from flower_cl.migrations.runs import label_sharing_precision
from flower_cl.storage.files import Files, from_json
from flower_cl.storage.provenance import KEPT_BASE
from flower_cl.storage.run_folder import RunFolder
from flower_cl.storage.stores import Spool


def load(
    run_dir: str | PathLike[str],
    *,
    models: Mapping[str, Any] | None = None,
    ensembles: Mapping[str, Any] | None = None,
) -> "RunResult":
    """Open a finished run. Its models are unpickled, so open only runs that you trust.

    A net or a ``Learner`` is saved as its weights. Unless a scenario named it, pass what the
    party was given as ``model`` or as ``ensemble``, by the party's name.
    """
    return RunResult(RunFolder.open(Path(run_dir)), models or {}, ensembles or {})


def detach(result: "RunResult") -> None:
    """Copy all that a result needs out of its folder, before a temporary folder is deleted."""
    result._detach()


def schema_in_run(result: "RunResult", party: str) -> Schema | None:
    """All the columns that a party predicts from. A base model that it kept may have fewer."""
    return result._schema(party)


class RunResult:
    """A run's scores, history and models.

    Attributes
    ----------
    scores : by party, "alone" and "together". Cross-validated ones have a column "estimate" too.
    summary : summary.json and, if the parties' folders are there, the weights that they gave peers.
    history : metrics.csv, with a row per party and round.
    models : each party's final model. In label sharing, its standalone one.
    labels : the bought labels, by id, in the order bought.
    folder : where the run is kept, if it is.
    """

    def __init__(
        self, run: RunFolder, models: Mapping[str, Any], ensembles: Mapping[str, Any]
    ) -> None:
        self._run = run
        self._given_models = models
        self._given_ensembles = ensembles
        self._archives = Spool()
        self._parts: dict[str, CollectivePart] = {}
        self.folder: Path | None = run.path
        self.summary = run.summary | read_peer_statistics(run)
        self.history = run.metrics()
        self.scores = _scores(run.summary)
        self.labels = _bought_labels(run.queries())
        self.models: Mapping[str, Model] = _Models(run.names, self._model)

    def __repr__(self) -> str:
        means = standings([self.summary], self._assessments)
        table = as_text(means).to_string(max_rows=60)
        verdict = Verdict.of(means, self.summary, self._assessments).lines
        return "\n".join(
            [f"{self.summary['strategy']}, {self.summary['metric']}:", table, *verdict]
        )

    @property
    def gains(self) -> pd.DataFrame:
        """Each party's "gain", its 95% interval from "low" to "high", and the "change" in words.

        A gain is positive for an improvement, also in a loss. A real coordinator has only the
        intervals that the sites chose to share. If a party is "warned", print the result.

        If some party never had some of several labels, "own_alone" to "own_change" are over each
        party's own labels, and "new_together" is its score on the others.
        """
        means = standings([self.summary], self._assessments)
        split = [column for column in SPLIT if column in means]
        return means[["gain", "low", "high", "change", "warned", *split]].rename_axis("party")

    @property
    def by_label(self) -> pd.DataFrame:
        """With several labels or numbers a row, the figures for each "party" and "label".

        They are whether the party "had" it, its "train_rows" and scored "rows", the scores "alone"
        and "together", the columns of ``gains``, and which "model" the party has for it. Only a
        party's own folder has them, so a coordinator's result has no rows.
        """
        return by_label(self._assessments)

    @property
    def verdicts(self) -> pd.DataFrame:
        """Each party's "verdict" by its own labels, the reason "why", and the peers "left_out".

        The verdict is "gained", "no clear change" or "kept its own". Only a party's own folder
        has it, so a coordinator's result has no rows.
        """
        made = {name: x.model_dump() for name, x in decisions_of(self._assessments).items()}
        columns = [field for field in Decision.model_fields if field != "columns"]
        return pd.DataFrame(list(made.values()), list(made), columns).rename_axis("party")

    @property
    def queried(self) -> list[Any]:
        """The ids of the pool rows whose labels were bought, in the order bought."""
        return self.labels.index.tolist()

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes, label columns or times, in the order of ``predict_proba``'s columns."""
        return as_array(self.summary["classes"])

    @cached_property
    def importances(self) -> dict[str, dict[str, dict[str, float]]]:
        """In label sharing, each party's reliance on its own "columns" and on the "parties"."""
        if not self._shares_labels:
            return {}
        return {
            name: from_json(self._archive(name, "collective")["importances.json"])
            for name in self._run.names
        }

    def predict_proba(self, rows: Any, party: str) -> Floats:
        """Predict new rows' probabilities as ``party`` would. In label sharing its peers help.

        ``rows`` has everyone's columns, or is a dict with each party's own. The others'
        predictions are rounded as in the run: by their disclosure, and by the run's precision.
        """
        if not self._shares_labels:
            return self.models[party].predict_proba(rows)
        part = self._part(party)
        assert part.combiner is not None
        predictions: ModelPredictions = {}
        for sender in sorted({sender for sender, _ in part.combiner.keys}):
            own = _own(rows, sender, party)
            if sender == party:
                predictions |= part.level_one(own)
            else:
                predictions |= self._part(sender).level_one_as_received(own)
        return part.level_two(_own(rows, party, party), predictions)

    def predict(self, rows: Any, party: str) -> NDArray[Any]:
        """Predict each row's likeliest labels, its numbers or its risk, as ``party`` would."""
        if not self._shares_labels:
            return self.models[party].predict(rows)
        labels: NDArray[Any] = self.classes_[self.predict_proba(rows, party).argmax(axis=1)]
        return labels

    def _detach(self) -> None:
        keys = product(self._run.names, ("model", "collective"))
        self._archives = Spool((key, self._run.archive(*key) or {}) for key in keys)
        _ = self._assessments
        self.folder = None

    def _schema(self, name: str) -> Schema | None:
        reader = self._part(name).scaled if self._shares_labels else self.models[name]
        return reader.features.schema

    @cached_property
    def _assessments(self) -> Assessments:
        return read_assessments([self._run])

    @property
    def _shares_labels(self) -> bool:
        return bool(self.summary["family"] == "label-sharing")

    def _archive(self, name: str, kind: str) -> Files:
        if name not in self._run.names:
            raise SetupError(f"The run has no party {name!r}. {suggestion(name, self._run.names)}")
        files = self._archives.get((name, kind)) or self._run.archive(name, kind)
        if files is None:
            raise SetupError(f"The model of {name!r} is not in this folder. A site keeps its own.")
        return files

    def _part(self, name: str) -> CollectivePart:
        if name not in self._parts:
            part = CollectivePart.restore(
                self._archive(name, "collective"),
                self._given_models.get(name),
                self._given_ensembles.get(name),
            )
            part.precision = label_sharing_precision(self._run.about)
            self._parts[name] = part
        return self._parts[name]

    def _model(self, name: str) -> Model:
        files = self._archive(name, "model")
        is_standalone = self._shares_labels and KEPT_BASE not in files
        given = self._given_ensembles if is_standalone else self._given_models
        return Model.restore(files, given.get(name))


class _Models(Mapping[str, Model]):
    """The parties' models, each opened on first use, so that only its framework is needed."""

    def __init__(self, names: list[str], open_model: Callable[[str], Model]) -> None:
        self._names = names
        self._open_model = open_model
        self._opened: dict[str, Model] = {}

    def __getitem__(self, name: str) -> Model:
        if name not in self:
            raise KeyError(f"The run has no party {name!r}. {suggestion(name, self)}")
        if name not in self._opened:
            self._opened[name] = self._open_model(name)
        return self._opened[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _scores(summary: dict[str, Any]) -> pd.DataFrame:
    parties = pd.DataFrame.from_dict(summary["parties"], orient="index")
    scores = parties[["alone", "together"]].astype(float).rename_axis("party")
    estimated = parties["scored_on"] == "estimate"
    if estimated.any():
        scores["estimate"] = estimated
    return scores


def _bought_labels(queries: list[dict[str, Any]]) -> "pd.Series[Any]":
    bought = [query for query in queries if query["status"] == "labeled"]
    ids = [query["id"] for query in bought]
    return pd.Series([query["label"] for query in bought], ids, name="label")


def _own(given: Any, name: str, receiver: str) -> Rows:
    """A party's rows, lined up by id with those of the party that asks."""
    if not isinstance(given, Mapping):
        return as_rows(given, "The input")
    for party in (receiver, name):
        if party not in given:
            raise SetupError(f"There are no rows for {party!r}.")
    own = as_rows(given[name], f"The input of {name!r}")
    reference = as_rows(given[receiver], f"The input of {receiver!r}")
    if len(own) != len(reference):
        raise SetupError(f"{name!r} has {len(own)} rows, and {receiver!r} has {len(reference)}.")
    both_are_tables = own.schema is not None and reference.schema is not None
    if not both_are_tables or own.ids.equals(reference.ids):
        return own
    if own.ids.has_duplicates or not reference.ids.isin(own.ids).all():
        raise SetupError(f"The rows of {name!r} don't have the same ids as those of {receiver!r}.")
    return own.take(own.ids.get_indexer(reference.ids))
