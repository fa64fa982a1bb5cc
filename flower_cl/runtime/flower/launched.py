"""The apps that the launcher submits. Their job is in its scratch folder, not on the wire."""

import pickle
import traceback
from functools import lru_cache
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
from flower_cl.storage.files import write_atomically


@lru_cache(maxsize=1)
def unpickle(path: str) -> Any:
    """Read what the launcher left in its own scratch folder."""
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
    """Run the strategy, and leave word of how it ended: ``flwr run`` itself won't say."""
    ending = None
    try:
        _job(context).strategy.start(grid)
    except Exception as error:
        ending = _portable(error)
    path = Path(str(context.run_config["job"])).with_name("ending.pkl")
    write_atomically(path, cloudpickle.dumps(ending))


def _portable(error: Exception) -> Exception:
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RunError("".join(traceback.format_exception(error)))
    return error
