"""Runs in several threads wait for each other, and so give the same numbers as one by one."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from flwr.supercore.task_identity import TaskIdentity
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import GaussianNB

from flower_cl import LabelSharing, Party, PredictionSharing, simulate
from flower_cl.core.seeds import repeatable
from flower_cl.protocol.requests import Finish
from tests.helpers import POOL, TEST, Consortium, Wire, own, same_numbers, trio

TIMEOUT_SECONDS = 120


class Noisy(GaussianNB):
    """Draws from NumPy's global generator, after giving other threads a chance to."""

    def fit(self, rows, *args, **kwargs):
        time.sleep(0.02)
        return super().fit(rows + np.random.normal(size=rows.shape), *args, **kwargs)


def noisy_run(rounds):
    descent = SGDClassifier(loss="log_loss", max_iter=3, tol=None)
    parties = [Party("a", Noisy(), own(0)), Party("b", descent, own(1))]
    strategy = PredictionSharing(rounds=rounds, block=5, validation_share=0)
    return simulate(strategy, parties, POOL[:60], test=TEST, seed=rounds)


def in_a_thread(work):
    """Return what ``work`` returns. A deadlock fails the test, and doesn't hang it."""
    results = []
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(TIMEOUT_SECONDS)
    (result,) = results
    return result


def test_runs_in_threads_give_the_numbers_of_runs_in_a_row():
    identity = dict(vars(TaskIdentity))
    with ThreadPoolExecutor(2) as threads:
        at_once = list(threads.map(noisy_run, [1, 2]))
    assert dict(vars(TaskIdentity)) == identity
    for rounds, result in enumerate(at_once, start=1):
        same_numbers(result, noisy_run(rounds))


def test_seeding_in_another_thread_leaves_a_run_alone():
    """Opening a finished run's model seeds the global generators, for instance."""
    with ThreadPoolExecutor(1) as threads:
        disturbed = threads.submit(noisy_run, 2)
        while not disturbed.done():
            with repeatable(99):
                time.sleep(0.005)
            time.sleep(0.005)
    same_numbers(disturbed.result(), noisy_run(2))


def test_a_run_inside_a_run_does_not_wait_for_it():
    world = Consortium(pool=40)
    inner = []

    def oracle(ids):
        inner.append(noisy_run(1))
        return world.oracle(ids)

    def outer(oracle):
        return simulate(LabelSharing(oracle=oracle, budget=6, batch_size=6), world.parties())

    same_numbers(in_a_thread(lambda: outer(oracle)), outer(world.oracle))
    same_numbers(inner[0], noisy_run(1))


def test_a_strategy_may_run_in_another_thread_than_its_grid():
    strategy = PredictionSharing(parties=["a", "b", "c"], rounds=1)
    with Wire(trio(pool=POOL, test=TEST)).running() as grid:
        in_a_thread(lambda: strategy.start(grid))
    assert len(grid.exchanged(Finish)) == 3
