import os
import signal
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from sklearn.linear_model import LogisticRegression

from flower_cl import LabelSharing, Party, PredictionSharing, RunError, simulate
from flower_cl.protocol.records import from_records
from flower_cl.runtime.embedded import crew, engine, parallel, parcel, worker
from tests.helpers import POOL, TEST, Consortium, net, own, quick, same_numbers, trio


@pytest.fixture(autouse=True)
def answered_by_workers(monkeypatch):
    """Every run is heavy, and waits for its worker."""
    monkeypatch.setattr(parallel, "HEAVY_MESSAGE_SECONDS", 0)
    monkeypatch.setattr(parallel, "HEAVY_RUN_SECONDS", 0)
    answered, ready = [], threading.Event()

    class Watched(worker.Worker):
        def wait_until_ready(self):
            try:
                super().wait_until_ready()
            finally:
                ready.set()

        def call(self, *arguments):
            answered.append(super().call(*arguments))
            return answered[-1]

    def call_here(self, message, call=parallel.ParallelGrid._call_here):
        if self._crew.hired:
            ready.wait()
            time.sleep(0.02)
        return call(self, message)

    monkeypatch.setattr(crew, "Worker", Watched)
    monkeypatch.setattr(parallel.ParallelGrid, "_call_here", call_here)
    return answered


@pytest.mark.parametrize("family", ["predictions", "labels"])
def test_workers_change_no_number_and_are_gone_afterwards(family, answered_by_workers):
    if family == "labels":
        world = Consortium()
        run = partial(simulate, LabelSharing(oracle=world.oracle, budget=20), world.parties())
    else:
        parties = [*trio(), Party("net", quick(net()), own(3))]
        strategy = PredictionSharing(rounds=3, block=10, exchange="summed")
        run = partial(simulate, strategy, parties, POOL, test=TEST)
    before = set(psutil.Process().children())
    same_numbers(run(workers=2), run(workers=1))
    assert len(answered_by_workers) > 2
    assert set(psutil.Process().children()) <= before


def test_light_rounds_return_to_memory_and_heavy_ones_to_the_workers(monkeypatch):
    monkeypatch.setattr(parallel, "HEAVY_MESSAGE_SECONDS", 100)
    monkeypatch.setattr(engine, "LARGE_POOL", 0)
    in_memory = {}

    def call(self, message, call=parallel.ParallelGrid.call):
        reply, _ = call(self, message)
        if message.metadata.message_type.startswith("train"):
            turn = from_records(message.content)[0].turn
            in_memory[turn] = self._handler.live is not None
            return reply, 200 if len(in_memory) == 3 else 0
        return reply, 0

    parties = [*trio(), Party("net", quick(net()), own(3))]
    run = partial(simulate, PredictionSharing(rounds=5, block=10), parties, POOL, test=TEST)
    expected = run(workers=1)
    monkeypatch.setattr(parallel.ParallelGrid, "call", call)
    monkeypatch.setattr(parallel.ParallelGrid, "_call_here", lambda self, x: self.call(x))
    same_numbers(run(workers=2), expected)
    assert list(in_memory.values()) == [False, True, True, False, True, True]


def dying_in_a_worker(die):
    home = os.getpid()

    class DiesAway(LogisticRegression):
        def fit(self, *args, **kwargs):
            if os.getpid() != home:
                die()
            return super().fit(*args, **kwargs)

    parties = [Party(f"p{i}", DiesAway(), own(i)) for i in range(4)]
    return partial(simulate, PredictionSharing(rounds=2, wait=0), parties, POOL, test=TEST)


def test_the_work_of_a_worker_that_is_killed_is_done_again_with_a_warning():
    run = dying_in_a_worker(lambda: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.warns(UserWarning, match=r"A worker died of signal 9 .* party 'p\d'.* slower"):
        shared = run(workers=2)
    same_numbers(shared, run(workers=1))


def test_a_message_that_crashed_a_worker_is_not_tried_in_this_process():
    run = dying_in_a_worker(lambda: os._exit(7))
    with (
        pytest.warns(UserWarning, match=r"party 'p\d' ended with status 7"),
        pytest.raises(RunError, match="3 of 4 parties answered"),
    ):
        run(workers=2)


def test_a_party_that_cannot_be_pickled_stays_here_with_a_warning():
    lock = threading.Lock()

    def locked(truth, guesses):
        with lock:
            return np.mean(truth == guesses)

    run = partial(simulate, PredictionSharing(rounds=1), trio(metric=locked), POOL, test=TEST)
    with pytest.warns(UserWarning, match="cannot pickle '_thread.lock'.* slower"):
        shared = run(workers=2)
    same_numbers(shared, run(workers=1))


def test_a_run_on_the_gpu_stays_here_with_a_warning(monkeypatch, answered_by_workers):
    monkeypatch.setattr(parallel, "gpu_in_use", lambda: True)
    with pytest.warns(UserWarning, match="A model is on the GPU"):
        simulate(PredictionSharing(rounds=1), trio(), POOL, test=TEST, workers=2)
    assert not answered_by_workers


def test_a_worker_that_cannot_start_is_done_without_with_a_warning(monkeypatch):
    monkeypatch.setattr(worker, "PROGRAM", "no_such_module")
    run = partial(simulate, PredictionSharing(rounds=3), trio(), POOL, test=TEST)
    with pytest.warns(UserWarning, match=r"could not start \(ended with status 1\).* slower"):
        shared = run(workers=2)
    same_numbers(shared, run(workers=1))


def test_large_arrays_are_shared_through_files():
    large, small = np.arange(300_000.0).reshape(-1, 3), np.arange(5)
    parcel.pack([large, small, large], Path())
    first, second, third = parcel.unpack(Path())
    assert len(list(Path().glob("*.array"))) == 1
    assert first is third
    assert np.array_equal(first, large)
    assert np.array_equal(second, small)
