"""The ServerApp and ClientApp that the launcher submits to Flower's Simulation Runtime.

They read their job from the launcher's scratch folder, and write there what it must know, so
nothing pickled is sent as a message.
"""

import pickle
import traceback
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import methodcaller
from pathlib import Path
from typing import Any

import cloudpickle
from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from flower_cl.client.handlers import Handler, register
from flower_cl.errors import RunError
from flower_cl.party import Party
from flower_cl.runtime.job import Job
from flower_cl.server.tracking.base import Heading, Record, Status, Tracker
from flower_cl.storage.files import write_atomically


@lru_cache(maxsize=1)
def unpickle(path: str) -> Any:
    """Load a pickle that the launcher wrote to its own scratch folder."""
    return pickle.loads(Path(path).read_bytes())


def _job(context: Context) -> Job:
    job: Job = unpickle(str(context.run_config["job"]))
    return job


def _party(context: Context) -> Party | None:
    return _job(context).party(context)


def _folder(context: Context) -> Path:
    return _job(context).folder / "parties"


client_app = register(ClientApp(), Handler(_party, _folder))
server_app = ServerApp()


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    """Run the strategy, and save its error or None, since ``flwr run`` doesn't report failure."""
    ending = None
    try:
        _job(context).strategy.start(grid)
    except Exception as error:
        ending = _picklable(error)
    path = Path(str(context.run_config["job"])).with_name("ending.pkl")
    write_atomically(path, cloudpickle.dumps(ending))


def _picklable(error: Exception) -> Exception:
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RunError("".join(traceback.format_exception(error)))
    return error


class TrackerRelay(Tracker):
    """Carries a run's records from the ServerApp to the trackers in the caller's process.

    The ServerApp's copy writes each call as a numbered file in the launcher's scratch folder, and
    the launcher's copy delivers them.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = 0

    def __str__(self) -> str:
        return "that passes the records on to the caller"

    def begin(self, heading: Heading, past: Sequence[Record]) -> None:
        self._write(methodcaller("begin", heading, past))

    def add(self, records: Sequence[Record]) -> None:
        self._write(methodcaller("add", records))

    def end(self, status: Status, summary: Mapping[str, Any] | None) -> None:
        self._write(methodcaller("end", status, summary))

    def deliver(self, tracker: Tracker) -> None:
        """Make, in order, the calls that have been written since the last delivery."""
        while self._next.exists():
            call = pickle.loads(self._next.read_bytes())
            self._next.unlink()
            self._count += 1
            call(tracker)

    @property
    def _next(self) -> Path:
        return self._folder / f"tracker-call-{self._count}.pkl"

    def _write(self, call: methodcaller) -> None:
        write_atomically(self._next, pickle.dumps(call))
        self._count += 1
