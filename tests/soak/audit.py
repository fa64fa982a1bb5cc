"""An audit of the privacy guarantee: how well can a planted row be told from the noisy votes?

It releases one party's votes many times through the real gate, with and without a row, and bounds
epsilon from below by how often a threshold tells which. In summed exchange the attacker is one of
four parties, and knows all the rows of the others. This is a benchmark, which a test runs in small.
"""

from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import beta

from flower_cl import Disclosure, Party
from flower_cl.methods.private_sharing.messages import NOISE_WORDS, PrivateConfig
from flower_cl.methods.private_sharing.voting import Voter
from flower_cl.privacy import noise
from flower_cl.privacy.budget import Budget, Charge
from flower_cl.privacy.gate import Gate
from simulations.benchmarks.harness import flags, show, sweep
from tests.helpers import POOL, own

DELTA = 1e-5
DOUBT = 0.001
"""The chance that a bound is too high, over all its thresholds."""
THRESHOLDS = np.arange(-1, 5, 0.25)
"""In deviations of the noise."""
LANDMARKS = [0, 1, 2]
HONEST_PARTIES = {"open": 1, "summed": 3}


def private_config(**changes):
    usual = {
        "seed": 0, "classes": [0, 1], "metric": "accuracy", "precision": "float32", "rows": 100,
        "epsilon": 3.0, "delta": DELTA, "exchange": "open", "parties": list("abcd"),
        "patches": True,
    }  # fmt: skip
    return PrivateConfig(**usual | changes)


def true_votes(config, rows, labels):
    voter = Voter(Party("a", train=(rows, labels), pool=POOL), config)
    return voter.votes(voter.kernel(LANDMARKS))


class Forgetful(Budget):
    """Draws anew each time, as a site that has never voted would."""

    def release(self, asked, draw):
        return draw()


def seen(config, votes):
    """One release, with the noise of every party that is not the attacker."""
    scale = noise.scale_for(config.epsilon, config.delta)
    share = noise.share_of(scale, len(config.parties)) if config.exchange == "summed" else None
    gate = Gate(Disclosure(), config.exchange, private=True, budget=Forgetful(None, Disclosure()))
    total = 0
    for place in range(HONEST_PARTIES[config.exchange]):
        own_votes = votes if place == 0 else np.zeros_like(votes)
        total += gate.with_noise(own_votes, Charge("run", "transcript", scale, share=share))
    return total[:-NOISE_WORDS]


def least_epsilon(exchange, epsilon, releases, noise_left=1):
    """By Clopper and Pearson's intervals for the rates of true and of false alarms."""
    config = private_config(exchange=exchange, epsilon=float(epsilon))
    rows, digits = own(0)
    without = true_votes(config, rows[1:], digits[1:] % 2)
    planted = true_votes(config, rows, digits % 2)
    direction = (planted - without).ravel().astype(float)
    direction /= np.linalg.norm(direction)

    with_noise = noise.with_noise
    with patch.object(noise, "with_noise", lambda x, scale: with_noise(x, int(scale * noise_left))):
        absent, present = (
            np.array([(seen(config, votes) - without.ravel()) @ direction for _ in range(releases)])
            for votes in (without, planted)
        )
    thresholds = THRESHOLDS * noise_left * noise.scale_for(config.epsilon, DELTA)
    hits = (present[:, None] > thresholds).sum(axis=0)
    false_alarms = (absent[:, None] > thresholds).sum(axis=0)
    doubt = DOUBT / (2 * len(THRESHOLDS))
    least_hits = np.nan_to_num(beta.ppf(doubt, hits, releases - hits + 1))
    most_false = np.nan_to_num(beta.isf(doubt, false_alarms + 1, releases - false_alarms), nan=1)
    return float(np.log(max(((least_hits - DELTA) / most_false).max(), 1)))


def measure(case, seed):
    exchange, epsilon = case.split("-")
    bounds = {
        "found": least_epsilon(exchange, epsilon, releases=5000),
        "with a quarter of the noise": least_epsilon(exchange, epsilon, 5000, noise_left=0.25),
    }
    return pd.DataFrame([bounds])


if __name__ == "__main__":
    args = flags(__doc__, ["open-1", "open-3", "summed-1", "summed-3"], seeds=1)
    show("The lower bound on epsilon", sweep(measure, args).set_index("case").drop(columns="seed"))
