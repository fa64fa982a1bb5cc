"""A run starts workers once it has proved heavy, and gets the numbers of one process."""

import itertools
import os
import signal
import sys
import threading
import time
from functools import partial
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from sklearn.naive_bayes import GaussianNB

from flower_cl import LabelSharing, Party, PredictionSharing, RunError, simulate
from flower_cl.protocol.records import from_records
from flower_cl.runtime.embedded import worker, worker_grid, worker_pool
from tests.helpers import POOL, TEST, Consortium, net, own, quick, same_numbers, trio

pytestmark = pytest.mark.usefixtures("no_reports", "quick_workers")


@pytest.fixture
def answered_by_workers(monkeypatch):
    """Make every run heavy, and have this process leave its worker a share. Lists its answers."""
    monkeypatch.setattr(worker_grid, "HEAVY_MESSAGE_SECONDS", 0)
    monkeypatch.setattr(worker_grid, "HEAVY_RUN_SECONDS", 0)
    answered, ready = [], threading.Event()

    class Watched(worker_pool.Worker):
        def wait_until_ready(self):
            try:
                super().wait_until_ready()
            finally:
                ready.set()

        def call(self, *arguments):
            answered.append(super().call(*arguments))
            return answered[-1]

    def measured_call(grid, message):
        if grid._pool.size:
            ready.wait()
            time.sleep(0.02)
        return worker.measured_call(grid, message)

    monkeypatch.setattr(worker_pool, "Worker", Watched)
    monkeypatch.setattr(worker_grid, "measured_call", measured_call)
    return answered


@pytest.fixture
def started(monkeypatch):
    """Lists how many workers each run asks for. None starts, so this process does all the work."""
    counts = []
    monkeypatch.setattr(worker_pool.WorkerPool, "start", lambda _, count: counts.append(count))
    return counts


def small_run(parties, rounds=1, **options):
    strategy = PredictionSharing(rounds=rounds, validation_share=0)
    return simulate(strategy, parties, POOL[:60], test=TEST, **options)


class Acting(GaussianNB):
    act = None

    def fit(self, *args, **kwargs):
        Acting.act()
        return super().fit(*args, **kwargs)


def run_with_fits_that(act, **options):
    parties = [Party(f"p{i}", Acting(), own(i)) for i in range(3)]
    with patch.object(Acting, "act", act):
        small_run(parties, **options)


def test_cpu_time_makes_a_run_heavy_and_neither_waiting_nor_importing_does(started, monkeypatch):
    cpu = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(worker, "time", SimpleNamespace(thread_time=lambda: cpu.seconds))

    def compute():
        cpu.seconds += 4

    def import_a_library():
        if "slow_to_import" not in sys.modules:
            monkeypatch.setitem(sys.modules, "slow_to_import", ModuleType("slow_to_import"))
            compute()

    clock = SimpleNamespace(monotonic=partial(next, itertools.count(step=60)))
    monkeypatch.setattr("flower_cl.runtime.embedded.grid.time", clock)  # a minute for each message
    run_with_fits_that(import_a_library, workers=8)
    assert started == []
    run_with_fits_that(compute, workers=1)
    assert started == []
    run_with_fits_that(compute, workers=8)
    assert started == [2]  # one process for each party, with this one


def test_a_small_run_starts_no_worker_by_default(started):
    simulate(PredictionSharing(rounds=1), trio(), POOL, test=TEST)
    assert started == []


@pytest.mark.usefixtures("one_process")
def test_the_one_process_fixture_keeps_a_heavy_run_here(started, monkeypatch):
    monkeypatch.setattr(worker_grid, "LARGE_POOL", 0)
    run_with_fits_that(lambda: None)
    assert started == []


@pytest.mark.parametrize("family", ["predictions", "labels"])
def test_workers_change_no_number_and_are_gone_afterwards(family, answered_by_workers):
    if family == "labels":
        world = Consortium(pool=60)
        run = partial(simulate, LabelSharing(oracle=world.oracle, budget=20), world.parties())
    else:
        parties = [*trio()[1:], Party("net", quick(net(), epochs=3), own(3))]
        strategy = PredictionSharing(rounds=2, block=5, exchange="summed")
        run = partial(simulate, strategy, parties, POOL, test=TEST)
    before = set(psutil.Process().children())
    same_numbers(run(workers=2), run(workers=1))
    assert len(answered_by_workers) > 2
    assert set(psutil.Process().children()) <= before


def test_light_rounds_return_to_memory_and_heavy_ones_to_the_workers(monkeypatch):
    monkeypatch.setattr(worker_grid, "HEAVY_MESSAGE_SECONDS", 100)
    monkeypatch.setattr(worker_grid, "LARGE_POOL", 0)
    monkeypatch.setattr(worker_pool, "PROGRAM", "input()")  # never ready, so all is seen here
    in_memory = {}

    def call(self, message, call=worker_grid.WorkerGrid.call):
        reply, _ = call(self, message)
        if message.metadata.message_type.startswith("train"):
            sequence = from_records(message.content)[0].sequence
            in_memory[sequence] = self._handlers[message.metadata.dst_node_id].live is not None
            return reply, 200 if len(in_memory) == 3 else 0
        return reply, 0

    parties = [trio()[2], Party("net", quick(net(), epochs=3), own(3))]
    strategy = PredictionSharing(rounds=5, block=10, validation_share=0)
    run = partial(simulate, strategy, parties, POOL, test=TEST)
    expected = run(workers=1)
    monkeypatch.setattr(worker_grid.WorkerGrid, "call", call)
    same_numbers(run(workers=2), expected)
    assert list(in_memory.values()) == [False, True, True, False, True, True]


def dying_in_a_worker(die):
    home = os.getpid()

    class DiesAway(GaussianNB):
        def fit(self, *args, **kwargs):
            if os.getpid() != home:
                die()
            return super().fit(*args, **kwargs)

    parties = [Party(f"p{i}", DiesAway(), own(i)) for i in range(4)]
    strategy = PredictionSharing(rounds=2, wait=0, validation_share=0)
    return partial(simulate, strategy, parties, POOL[:60], test=TEST)


@pytest.mark.usefixtures("answered_by_workers")
def test_the_work_of_a_worker_that_is_killed_is_done_again_with_a_warning():
    run = dying_in_a_worker(lambda: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.warns(UserWarning, match=r"A worker died of signal 9 .* party 'p\d'.* slower"):
        shared = run(workers=2)
    same_numbers(shared, run(workers=1))


@pytest.mark.usefixtures("answered_by_workers")
def test_a_message_that_crashed_a_worker_is_not_tried_in_this_process():
    run = dying_in_a_worker(lambda: os._exit(7))
    with (
        pytest.warns(UserWarning, match=r"party 'p\d' ended with status 7"),
        pytest.raises(RunError, match="3 of 4 parties answered"),
    ):
        run(workers=2)


@pytest.mark.usefixtures("answered_by_workers")
def test_a_party_that_cannot_be_pickled_stays_here_with_a_warning():
    lock = threading.Lock()

    def locked(truth, guesses):
        with lock:
            return np.mean(truth == guesses)

    run = partial(small_run, trio(metric=locked)[1:])
    with pytest.warns(UserWarning, match="cannot pickle '_thread.lock'.* slower"):
        shared = run(workers=2)
    same_numbers(shared, run(workers=1))


def test_a_run_on_the_gpu_stays_here_with_a_warning(monkeypatch, answered_by_workers):
    monkeypatch.setattr(worker, "gpu_in_use", lambda: True)
    with pytest.warns(UserWarning, match="A model is on the GPU"):
        small_run(trio()[1:], workers=2)
    assert not answered_by_workers


@pytest.mark.usefixtures("answered_by_workers")
def test_a_worker_that_cannot_start_is_done_without_with_a_warning(monkeypatch):
    monkeypatch.setattr(worker_pool, "PROGRAM", "import absent")
    run = partial(small_run, trio()[1:], rounds=3)
    with pytest.warns(UserWarning, match=r"could not start \(ended with status 1\).* slower"):
        shared = run(workers=2)
    same_numbers(shared, run(workers=1))
