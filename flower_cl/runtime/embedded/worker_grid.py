"""The embedded engine's Grid, which decides in which process each party answers.

Work leaves the caller's process for two reasons only:

- **Safety.** In an isolated run, every party answers in a worker from the first message on. A
  worker can be killed when its model hangs, and its crash doesn't end the caller.
- **Speed.** Once a run has proved heavy, workers start until ``workers`` processes answer. It is
  heavy when it trains on a pool of over ``LARGE_POOL`` values, or when its heavy messages have
  taken over ``HEAVY_RUN_SECONDS``, and longer than its light ones. These are CPU seconds, so a busy
  machine doesn't make a small run start workers.

A party's state passes between processes through its folder, so the numbers are the same wherever
it answers.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from flwr.app import Context, Error, Message, MessageType
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from flower_cl.client.handlers import Handler, register
from flower_cl.errors import listing
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.records import TEXT
from flower_cl.runtime import pickling
from flower_cl.runtime.embedded.grid import EmbeddedGrid
from flower_cl.runtime.embedded.worker import Answer, WorkerConfig, gpu_in_use, measured_call
from flower_cl.runtime.embedded.worker_pool import (
    WorkerKilled,
    WorkerLost,
    WorkerPool,
    WorkerTimedOut,
    WorkItem,
)
from flower_cl.runtime.flower.internals import FIRST_NODE
from flower_cl.runtime.job import simulated_party

HEAVY_MESSAGE_SECONDS = 0.25
"""Below this, passing a party's state through its folder costs more than a second core saves."""
HEAVY_RUN_SECONDS = 3.0
"""About as long as a worker takes to start."""
LARGE_POOL = 20_000_000
POLL_SECONDS = 0.1

SLOWER = "The numbers are the same, but the run is slower."
UNPROTECTED = "There the deadline can't stop a model that hangs, and a crash ends the program."


class WorkerGrid(EmbeddedGrid):
    """Answers for ``parties`` in this process and in workers, as the module's docstring says.

    Parameters
    ----------
    folder : where the parties save their state.
    workers : the most processes that answer. This one counts, unless the run is isolated.
    isolated : whether parties answer only in workers. One that can't reach a worker still answers
        in this process, with a warning.
    """

    def __init__(
        self, parties: Sequence[Party], folder: Path, workers: int, *, isolated: bool = False
    ) -> None:
        super().__init__(register(ClientApp(), self._handle), len(parties))
        self._parties = dict(enumerate(parties, start=FIRST_NODE))
        self._folder = folder
        self._isolated = isolated
        find_party = partial(simulated_party, parties)
        # One for each party, so that a party that can't be pickled keeps its state in memory.
        self._handlers = {node: Handler(find_party, folder, live={}) for node in self._parties}
        self._pool = WorkerPool(replace_lost=isolated)
        self._in_workers: set[int] | None = None  # the nodes that workers get, once that is known
        self._extra_workers = min(workers, len(parties)) - 1
        self._on_gpu = gpu_in_use()
        self._last_seconds = defaultdict[tuple[int, str], float](lambda: math.inf)
        self._light_work = 0.0
        self._heavy_work = 0.0

    @contextmanager
    def running(self) -> Iterator[EmbeddedGrid]:
        """Run the grid for the length of a block. No worker outlives the block."""
        with super().running(), closing(self._pool):
            yield self

    def call_all(
        self, messages: list[Message], timeout: float | None
    ) -> list[tuple[Message, float]]:
        """Answer the messages, the slowest first, each in whichever process is free."""
        if self._isolated and self._in_workers is None:
            self._start_workers(1)
        is_large = self._extra_workers > 0 and any(map(self._trains_on_large_pool, messages))

        items = [WorkItem(message, timeout if self._isolated else None) for message in messages]
        finished = SimpleQueue[Future[Answer]]()
        for item in items:
            item.future.add_done_callback(finished.put)
        local = self._submit(sorted(items, key=self._expected_seconds, reverse=True))
        for _ in items:
            if self._extra_workers > 0 and (is_large or self._has_proved_heavy()):
                self._scale_up()
                local = self._submit(local)
            future = self._next_finished(finished, local)
            if future.exception() is None:
                self._count_work(future.result())

        self._warn_of_lost_workers()
        return [result for item in items if (result := self._result(item)) is not None]

    def _handle(self, message: Message, context: Context) -> Message:
        return self._handlers[message.metadata.dst_node_id](message, context)

    # Sharing out one batch of messages.

    def _submit(self, items: list[WorkItem]) -> list[WorkItem]:
        """Queue the items that a worker may take, and return those that only this process may."""
        if self._in_workers is None:
            return items
        has_heavy = any(self._is_heavy(self._expected_seconds(item)) for item in items)
        use_workers = has_heavy and self._pool.size > 0
        local = []
        for item in items:
            node = item.message.metadata.dst_node_id
            if use_workers and node in self._in_workers:
                self._handlers[node].write_through()
                self._pool.submit(item)
            else:
                self._handlers[node].keep_live()
                local.append(item)
        return local

    def _next_finished(
        self, finished: SimpleQueue[Future[Answer]], local: list[WorkItem]
    ) -> Future[Answer]:
        """Wait for any item to finish. Meanwhile this process answers one, if it may."""
        while True:
            item = self._next_for_this_process(local) if finished.empty() else None
            if item is not None:
                self._warn_of_lost_workers()
                item.future.set_result(measured_call(self, item.message))
            with suppress(Empty):  # look again, since a dead worker returns its item to the queue
                return finished.get(timeout=POLL_SECONDS)

    def _next_for_this_process(self, local: list[WorkItem]) -> WorkItem | None:
        if local:
            return local.pop(0)
        if self._isolated and self._pool.size > 0:
            return None
        return self._pool.take_back()

    def _result(self, item: WorkItem) -> tuple[Message, float] | None:
        """Return an item's reply and its seconds, or None if it was stopped at the deadline."""
        name = self._parties[item.message.metadata.dst_node_id].name
        try:
            answer = item.future.result()
        except WorkerTimedOut:
            return None
        except WorkerLost as loss:
            if isinstance(loss, WorkerKilled) and not self._isolated:
                _warn(
                    f"A worker {loss} while it ran party {name!r}, perhaps for lack of memory. "
                    f"This process takes over its work. {SLOWER}"
                )
                return self.call(item.message)
            text = f"The process that ran party {name!r} {loss}."
            _warn(text)
            return Message(Error(ErrorCode.CLIENT_APP_CRASHED, text), reply_to=item.message), 0.0
        for warning in answer.warnings:
            _warn(warning)
        self._last_seconds[_kind(item.message)] = answer.seconds
        return answer.reply, answer.seconds

    def _expected_seconds(self, item: WorkItem) -> float:
        return self._last_seconds[_kind(item.message)]

    def _warn_of_lost_workers(self) -> None:
        for problem in self._pool.new_problems():
            if self._isolated and self._pool.size == 0:
                _warn(f"{problem}, so all parties answer in this process. {UNPROTECTED}")
            else:
                _warn(f"{problem}, so the run goes on without it. {SLOWER}")

    # Deciding when workers start, and for which parties.

    def _is_heavy(self, seconds: float) -> bool:
        """Whether a message is worth a worker. In an isolated run all are: they save anyway."""
        return self._isolated or seconds > HEAVY_MESSAGE_SECONDS

    def _trains_on_large_pool(self, message: Message) -> bool:
        if not message.metadata.message_type.startswith(MessageType.TRAIN):
            return False
        return holdings_of(self._parties[message.metadata.dst_node_id]).pool_values > LARGE_POOL

    def _count_work(self, answer: Answer) -> None:
        self._on_gpu |= answer.used_gpu
        if self._is_heavy(answer.work):
            self._heavy_work += answer.work
        else:
            self._light_work += answer.work

    def _has_proved_heavy(self) -> bool:
        return self._heavy_work > max(HEAVY_RUN_SECONDS, self._light_work)

    def _scale_up(self) -> None:
        """Start the workers that a heavy run gets. This is tried only once."""
        count, self._extra_workers = self._extra_workers, 0
        if self._on_gpu:
            _warn(
                "A model is on the GPU, where each process would need memory of its own, so one "
                "process answers for all parties. With workers=1 no more are tried."
            )
        else:
            self._start_workers(count)

    def _start_workers(self, count: int) -> None:
        if self._in_workers is None:
            self._in_workers = self._copy_parties()
        if self._in_workers:
            self._pool.start(count)

    def _copy_parties(self) -> set[int]:
        """Give the workers each party that can be pickled, and return those parties' nodes."""
        nodes = set(self._parties)
        error = self._configure(nodes)
        if error is not None:
            nodes = self._picklable_nodes()
            error = self._configure(nodes)
        if error is not None:
            self._warn_of_staying(f"The parties can't be copied to a worker ({error}), so all stay")
            return set()
        return nodes

    def _configure(self, nodes: set[int]) -> str | None:
        """Save the workers' config with the parties of these nodes. Returns the error, if any."""
        parties = [party if node in nodes else None for node, party in self._parties.items()]
        try:
            self._pool.configure(WorkerConfig.from_this_process(parties, self._folder))
        except Exception as error:  # pickling runs the user's code
            return f"{type(error).__name__}: {error}"
        return None

    def _picklable_nodes(self) -> set[int]:
        errors = {node: pickling.why_unpicklable(party) for node, party in self._parties.items()}
        for error in filter(None, dict.fromkeys(errors.values())):
            names = [self._parties[node].name for node, own in errors.items() if own == error]
            self._warn_of_staying(f"Party {listing(names)} can't be pickled ({error}), so it stays")
        return {node for node, error in errors.items() if error is None}

    def _warn_of_staying(self, cause: str) -> None:
        effect = UNPROTECTED if self._isolated else f"{SLOWER} With workers=1 no worker is tried."
        _warn(f"{cause} in this process. {effect}")


def _kind(message: Message) -> tuple[int, str]:
    """Return a message's node and class of request, since a round has both heavy and light ones."""
    request = message.content.config_records[TEXT]["kind"]
    return message.metadata.dst_node_id, str(request)


def _warn(warning: str | Warning) -> None:
    warnings.warn(warning, stacklevel=3)
