"""When a party trusts the noisy votes. Each of the two reasons for doubt is enough by itself."""

import numpy as np

from flower_cl.methods.private_sharing.aggregation import VoteRegression

LANDMARKS = 50


def votes(rows):
    """Of rows that are spread evenly over the landmarks and two classes."""
    return np.full((LANDMARKS, 2), rows / LANDMARKS / 2)


def trust(own_rows, other_rows, variance):
    pool = np.eye(LANDMARKS)
    return VoteRegression(pool, votes(own_rows), votes(other_rows), own_rows, variance).trust


def test_many_votes_under_little_noise_are_trusted():
    assert trust(own_rows=100, other_rows=1000, variance=1) == 1


def test_votes_that_could_all_be_noise_are_not_trusted_however_many_rows_the_party_has():
    assert trust(own_rows=10_000, other_rows=10, variance=1) == 0


def test_votes_whose_patterns_drown_are_not_trusted_though_their_count_stands_out():
    assert trust(own_rows=100, other_rows=1000, variance=500) == 0
