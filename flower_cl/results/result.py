"""What a finished run gives back."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from flower_cl.base.arrays import Floats
from flower_cl.clientapp.labels.collective import CollectivePart
from flower_cl.data.labels import as_array
from flower_cl.errors import SetupError, suggestion
from flower_cl.learners.model import Model
from flower_cl.methods.labels.combiners import Spoken
from flower_cl.results.scores import metric_name, standings, verdict
from flower_cl.storage.files import Files, from_json
from flower_cl.storage.run_folder import RunFolder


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
    """Take everything into memory, before a temporary folder goes."""
    result._detach()


class RunResult:
    """A run's scores, history and models.

    Attributes
    ----------
    scores : by party, "alone" and "together". Cross-validated ones have a column "estimate" too.
    summary : summary.json.
    history : metrics.csv, with a row per party and round.
    models : each party's final model. In label sharing, its standalone one.
    labels : the bought labels, by id, in the order bought.
    folder : where the run is kept, if it is.
    """

    def __init__(
        self, run: RunFolder, models: Mapping[str, Any], ensembles: Mapping[str, Any]
    ) -> None:
        self._run, self._given_models, self._given_ensembles = run, models, ensembles
        self._archives: dict[tuple[str, str], Files | None] = {}
        self._members: dict[str, CollectivePart] = {}
        self.folder: Path | None = run.path
        self.summary, self.history = run.summary, run.metrics()
        parties = pd.DataFrame.from_dict(run.summary["parties"], orient="index")
        self.scores = parties[["alone", "together"]].astype(float).rename_axis("party")
        if (estimated := parties["scored_on"] == "estimate").any():
            self.scores["estimate"] = estimated
        bought = [query for query in run.queries() if query["status"] == "labeled"]
        self.labels = pd.Series(
            [q["label"] for q in bought], [q["id"] for q in bought], name="label"
        )
        self.models: Mapping[str, Model] = _Models(self)

    def __repr__(self) -> str:
        table = self.scores.to_string(float_format="{:.3f}".format, na_rep="-", max_rows=60)
        said = verdict(standings([self.summary]), metric_name(self.summary))
        return "\n".join([f"{self.summary['strategy']}, {self.summary['metric']}:", table, *said])

    @property
    def queried(self) -> list[Any]:
        """The pool's index values, in the order bought."""
        return self.labels.index.tolist()

    @property
    def classes_(self) -> NDArray[Any]:
        return as_array(self.summary["classes"])

    @cached_property
    def importances(self) -> dict[str, dict[str, dict[str, float]]]:
        """In label sharing, each party's reliance on its own "columns" and on the "parties"."""
        names = self._run.names if self._shares_labels else []
        return {x: from_json(self._archive(x, "collective")["importances.json"]) for x in names}

    def predict_proba(self, rows: Any, party: str) -> Floats:
        """Score new rows as ``party`` would. In label sharing the others take part.

        ``rows`` has everyone's columns, or is a dict with each party's own.
        """
        if not self._shares_labels:
            return self.models[party].predict_proba(rows)
        member, voices = self._member(party), Spoken()
        assert member.combiner is not None
        for name in {name for name, _ in member.combiner.keys}:
            voices |= self._member(name).speak(_own(rows, name, party))
        return member.decide(_own(rows, party, party), voices)

    def predict(self, rows: Any, party: str) -> NDArray[Any]:
        if not self._shares_labels:
            return self.models[party].predict(rows)
        labels: NDArray[Any] = self.classes_[self.predict_proba(rows, party).argmax(axis=1)]
        return labels

    def _detach(self) -> None:
        """Take everything into memory, before a temporary folder goes."""
        for name in self._run.names:
            for kind in ("model", "collective"):
                self._archives[name, kind] = self._run.archive(name, kind)
        self.folder = None

    @property
    def _shares_labels(self) -> bool:
        return bool(self.summary["family"] == "label-sharing")

    def _archive(self, name: str, kind: str) -> Files:
        if name not in self._run.names:
            raise SetupError(f"The run has no party {name!r}. {suggestion(name, self._run.names)}")
        if (files := self._archives.get((name, kind)) or self._run.archive(name, kind)) is None:
            raise SetupError(f"The model of {name!r} is not in this folder. A site keeps its own.")
        return files

    def _member(self, name: str) -> CollectivePart:
        if name not in self._members:
            given = self._given_models.get(name), self._given_ensembles.get(name)
            self._members[name] = CollectivePart.restore(self._archive(name, "collective"), *given)
        return self._members[name]

    def _model(self, name: str) -> Model:
        given = self._given_ensembles if self._shares_labels else self._given_models
        return Model.restore(self._archive(name, "model"), given.get(name))


class _Models(Mapping[str, Model]):
    """Opened on first use, so that one party's framework isn't needed for another's model."""

    def __init__(self, result: RunResult) -> None:
        self._result, self._opened = result, dict[str, Model]()

    def __getitem__(self, name: str) -> Model:
        if name not in self:
            raise KeyError(f"The run has no party {name!r}. {suggestion(name, self)}")
        if name not in self._opened:
            self._opened[name] = self._result._model(name)
        return self._opened[name]

    def __contains__(self, name: object) -> bool:
        return name in self._result.summary["parties"]

    def __iter__(self) -> Iterator[str]:
        return iter(self._result._run.names)

    def __len__(self) -> int:
        return len(self._result.summary["parties"])


def _own(rows: Any, name: str, asker: str) -> Any:
    """A party's rows, lined up by id with those of the party that asks."""
    if not isinstance(rows, Mapping):
        return rows
    if name not in rows or asker not in rows:
        raise SetupError(f"There are no rows for {name if asker in rows else asker!r}.")
    own, lead = rows[name], rows[asker]
    if len(own) != len(lead):
        raise SetupError(f"{name!r} has {len(own)} rows, and {asker!r} has {len(lead)}.")
    if not (isinstance(own, pd.DataFrame) and isinstance(lead, pd.DataFrame)) or own.index.equals(
        lead.index
    ):
        return own
    if own.index.has_duplicates or not lead.index.isin(own.index).all():
        raise SetupError(f"The rows of {name!r} don't have the same ids as those of {asker!r}.")
    return own.loc[lead.index]
