"""The program that a worker runs: it answers messages until its input ends.

It first writes None when it is ready, or the reason why it can't start. Then it reads a message
and writes an ``Answer``, again and again. All of these are pickles, between our own processes.
"""

import faulthandler
import os
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any, BinaryIO

from flwr.app import Message

from flower_cl.runtime.embedded.grid import EmbeddedGrid
from flower_cl.runtime.embedded.parcel import unpack
from flower_cl.runtime.embedded.worker import Answer, gpu_in_use


def serve(folder: Path) -> None:
    """Answer for the parties whose ``Briefing`` is packed in ``folder``."""
    faulthandler.enable()  # a crash shows the line of Python at which it happened
    requests, answers = _take_streams()
    try:
        grid = unpack(folder).set_up()
    except Exception as error:
        _write(answers, f"{type(error).__name__}: {error}")
        return
    _write(answers, None)
    with grid.running():
        while True:
            try:
                message = pickle.load(requests)
            except EOFError:
                return
            _write(answers, _answer(grid, message))


def _take_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep standard input and output to ourselves, apart from what a model reads or prints."""
    requests = os.fdopen(os.dup(0), "rb")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, answers


def _write(stream: BinaryIO, value: Any) -> None:
    pickle.dump(value, stream)
    stream.flush()


def _answer(grid: EmbeddedGrid, message: Message) -> Answer:
    with warnings.catch_warnings(record=True) as caught:
        reply, seconds = grid.call(message)
    warned = [_portable(warning.message) for warning in caught]
    return Answer(reply, seconds, warned, gpu_in_use())


def _portable(warning: Warning | str) -> Warning:
    """The warning with its class, for the caller's filters, or else its text alone."""
    try:
        copied: Warning = pickle.loads(pickle.dumps(warning))
    except Exception:
        return UserWarning(str(warning))
    return copied


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
