"""The MLflow tracker. It uses the store and the experiment that MLflow is configured with."""

import os
import re
import time
from collections.abc import Mapping
from typing import Any

from flower_cl.server.tracking.base import Charts, Heading, Place, Status
from flower_cl.storage.files import content_hash

RUN_TAG = "flower_cl.run"
STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
LONGEST_NAME_BYTES = 200  # MLflow's file store names a file after each metric
LONGEST_PARAMETER = 6000


class MlflowCharts(Charts):
    """Logs to the user's active MLflow run, or else to a new one that a resume finds again."""

    def __init__(self) -> None:
        super().__init__()
        self._client: Any = None
        self._run_id: str | None = None
        self._is_ours = False

    def __str__(self) -> str:
        return "'mlflow'"

    def chart(self, figure: str, party: str) -> str:
        return f"{figure}/{metric_name(party)}"

    def open(self, heading: Heading) -> set[Place]:
        if self._run_id is None:
            self._client = _mlflow().MlflowClient()
            self._run_id = self._choose_run(heading)
        logged = self._client.get_run(self._run_id).data
        self._describe(heading, logged.params)
        if logged.tags.get(RUN_TAG) != heading.run:
            return set()
        return {
            Place(chart, point.step)
            for chart in logged.metrics
            for point in self._client.get_metric_history(self._run_id, chart)
        }

    def write(self, points: Mapping[Place, float]) -> None:
        metric = _mlflow().entities.Metric
        now = int(time.time() * 1000)
        metrics = [metric(place.chart, x, now, place.round) for place, x in points.items()]
        self._client.log_batch(self._run_id, metrics=metrics, synchronous=True)

    def close(self, status: Status) -> None:
        if not self._is_ours:
            return
        active = _mlflow().active_run()
        if active is not None and active.info.run_id == self._run_id:
            _mlflow().end_run(STATUSES[status])
        else:
            self._client.set_terminated(self._run_id, STATUSES[status])

    def _choose_run(self, heading: Heading) -> str:
        mlflow = _mlflow()
        active = mlflow.active_run()
        experiment = None
        if active is not None:
            # Two runs' points at the same steps would make one zigzag, so a second is nested.
            tags = self._client.get_run(active.info.run_id).data.tags
            if tags.get(RUN_TAG, heading.run) == heading.run:
                return str(active.info.run_id)
            experiment = active.info.experiment_id
        started = _start_or_resume(heading, experiment)
        self._is_ours = True
        return str(started.info.run_id)

    def _describe(self, heading: Heading, taken: Mapping[str, str]) -> None:
        """Log the settings, except those that the run has: MLflow refuses to change one."""
        entities = _mlflow().entities
        settings = {**heading.settings, "metric": heading.metric}
        parameters = [
            entities.Param(name, str(value)[:LONGEST_PARAMETER])
            for name, value in settings.items()
            if value is not None and name != "about" and name not in taken
        ]
        tags = [entities.RunTag(RUN_TAG, heading.run)]
        self._client.log_batch(self._run_id, params=parameters, tags=tags, synchronous=True)


def metric_name(party: str) -> str:
    """A party's name in the characters that MLflow takes. A hash keeps changed names apart.

    >>> metric_name("Zürich 2.0"), metric_name("St Mary's")
    ('Zürich 2.0', 'St Mary_s-1c000e65')
    """
    safe = re.sub(r"[^\w .-]|^\.|\.$", "_", party)
    if safe == party and len(party.encode()) <= LONGEST_NAME_BYTES:
        return party
    return f"{safe[:40]}-{content_hash(party.encode())[:8]}"


def _start_or_resume(heading: Heading, experiment: str | None) -> Any:
    """Start or reopen our run with ``start_run``, which alone knows the user's experiment."""
    mlflow = _mlflow()
    earlier = mlflow.search_runs(
        experiment_ids=None if experiment is None else [experiment],
        filter_string=f"tags.`{RUN_TAG}` = '{heading.run}'",
        output_format="list",
    )
    if earlier:
        return mlflow.start_run(earlier[0].info.run_id, nested=True)
    return mlflow.start_run(
        experiment_id=experiment,
        run_name=_run_name(heading),
        nested=True,
        tags={RUN_TAG: heading.run},
    )


def _run_name(heading: Heading) -> str:
    if heading.folder is None:
        return f"{heading.settings['strategy']}-{heading.run}"
    if heading.folder.name.startswith("seed-"):
        return f"{heading.folder.parent.name}/{heading.folder.name}"
    return heading.folder.name


def _mlflow() -> Any:
    # Unless told so, MLflow reports its use to its makers. It asks on import, and at each call.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    return mlflow
