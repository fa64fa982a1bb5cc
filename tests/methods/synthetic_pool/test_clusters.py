"""The sums by cluster: what they add to the pool, and attempts to get a row out of them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from flower_cl import load_scenario
from flower_cl.methods.synthetic_pool.client import with_synthetic_pool
from flower_cl.methods.synthetic_pool.columns import OwnColumn
from flower_cl.methods.synthetic_pool.local import SCORE_UNITS, LocalRows
from flower_cl.methods.synthetic_pool.summary import Summary
from flower_cl.methods.synthetic_pool.sums import MOST_SUMS, Progress
from flower_cl.party import holdings_of
from flower_cl.storage.stores import FolderStore

FIXTURES = Path(__file__).parents[2] / "fixtures"


class Summed:
    """A survey of arrays without its messages, and each party's share of each sum."""

    def __init__(self, parts, labels=None):
        labels = labels or [np.zeros(len(rows), int) for rows in parts]
        self.parties = [
            LocalRows.of(
                [OwnColumn(place, f"{place:05}", "number", x) for place, x in enumerate(rows.T)],
                classes + 1,
            )
            for rows, classes in zip(parts, labels, strict=True)
        ]
        self.classes = max(classes.max() for classes in labels) + 1
        self.shares = []
        progress = Progress(self.classes)
        while not isinstance(progress.step, Summary):
            self.shares.append(np.array([progress.step(local) for local in self.parties]))
            progress.read([self.shares[-1].sum(axis=0)])
        self.summary = progress.step
        self.counts = self.shares[-1][:, : len(self.summary.moments.counts)]

    def pool(self):
        return np.column_stack([*self.summary.draw(2000, np.random.RandomState(0)).values()])

    def scores(self):
        return np.vstack([x.scores(self.summary.columns) for x in self.parties]) / SCORE_UNITS


def blobs(seed, count, width=8):
    """Rows around four centres, and the centres."""
    centres = np.random.RandomState(0).normal(0, 4, (4, width))
    rng = np.random.RandomState(seed)
    return centres[rng.randint(4, size=count)] + rng.normal(size=(count, width)), centres


def test_a_class_of_several_clusters_is_drawn_with_the_gaps_between_them(monkeypatch):
    parts = [blobs(seed, 100)[0] for seed in range(4)]
    _, centres = blobs(0, 1)

    def share_in_gaps():
        return (cdist(Summed(parts).pool(), centres).min(axis=1) > 5).mean()

    with_cuts = share_in_gaps()
    monkeypatch.setattr("flower_cl.methods.synthetic_pool.moments.HALVINGS", 0)
    assert with_cuts < share_in_gaps() / 2


def test_each_class_keeps_its_own_correlation():
    rng = np.random.RandomState(0)
    labels = rng.randint(2, size=300)
    first = rng.normal(size=300)
    second = np.where(labels, first, -first)
    rows = np.column_stack([first, first, second, second, 10 * labels])
    rows += rng.normal(0, 0.2, rows.shape)
    pool = Summed(np.split(rows, 3), np.split(labels, 3)).pool()
    for sign, members in [(1, pool[:, 4] > 5), (-1, pool[:, 4] < 5)]:
        assert sign * np.corrcoef(pool[members, 0], pool[members, 2])[0, 1] > 0.7


def test_columns_in_different_blocks_go_together():
    rng = np.random.RandomState(0)
    rows = rng.normal(size=(90, 1)) + rng.normal(0, 0.5, (90, 100))
    survey = Summed(np.split(rows, 3))
    assert len(survey.summary.products) > 2
    assert np.corrcoef(survey.pool()[:, [0, -1]].T)[0, 1] > 0.6


def test_the_sums_grow_in_line_with_the_columns():
    def words(width):
        survey = Summed([np.random.RandomState(x).randint(4, size=(700, width)) for x in range(3)])
        assert len(survey.shares) <= MOST_SUMS
        _, _, *shares = survey.shares  # past the tables of names, which grow in large steps
        return sum(share.shape[1] for share in shares)

    assert words(500) < 2.1 * words(250)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x[:, :1],
        lambda x: x * 0,
        lambda x: x[:, [0] * 6],
        lambda x: np.sign(x),
        lambda x: np.hstack([x, x, x * 0]),
    ],
    ids=["one column", "constants", "copies", "flags", "copies and constants"],
)
def test_rows_that_vary_in_few_directions_are_drawn(make):
    parts = [make(blobs(seed, 60)[0]) for seed in range(3)]
    np.testing.assert_allclose(Summed(parts).pool().mean(0), np.vstack(parts).mean(0), atol=0.4)


@pytest.mark.parametrize("run", ["format-2-runs", "format-4-runs"])
def test_a_run_from_before_there_were_clusters_keeps_its_pool(run):
    party = load_scenario(FIXTURES / run / "synthetic.toml").parties[0]
    (folder,) = (FIXTURES / run / "stopped/synthetic/parties/north").glob("run-*")
    pool = holdings_of(with_synthetic_pool(party, FolderStore(folder), None)).pool.plain
    as_drawn_then = [[7.094422, 33.564333], [6.807162, 34.264333], [5.764234, 30.9342]]
    np.testing.assert_allclose(pool.iloc[[0, 999, 1999], 1:3], as_drawn_then, rtol=1e-6)
    assert pool.iloc[999, 0] == pd.Timestamp("2025-08-12")


# Attempts to get a row


def test_no_party_can_take_its_own_rows_from_a_cluster_and_be_left_with_a_few():
    rng = np.random.RandomState(0)
    cuts = 0
    for _ in range(12):
        sizes = rng.choice([10, 25, 80, 300], rng.randint(3, 6))
        parts = [blobs(rng.randint(999), size)[0] + rng.choice([0, 0, 3]) for size in sizes]
        labels = [rng.choice(3, size, p=rng.dirichlet([0.7] * 3)) for size in sizes]
        survey = Summed(parts, labels)
        if survey.summary.along_axes is None:
            continue
        groups = survey.classes + 1
        capped = sum(local.capped_counts(groups) for local in survey.parties)
        classes = sum(np.bincount(x.groups(capped), minlength=groups) for x in survey.parties)
        totals = survey.counts.sum(axis=0)
        is_cut = np.append(totals[:groups] < classes, np.ones(len(totals) - groups, bool))
        left = totals - survey.counts.max(axis=0)
        assert (left[is_cut] >= 10).all()
        assert (3 * np.array([*map(len, survey.summary.along_axes.scatters)]) <= left).all()
        cuts += is_cut.sum()
    assert cuts > 20


def test_a_cut_moves_no_row_but_from_its_cluster_into_a_new_one(monkeypatch):
    parts = [blobs(seed, 150)[0] for seed in range(3)]
    sums = []
    for halvings in (1, 2):
        monkeypatch.setattr("flower_cl.methods.synthetic_pool.moments.HALVINGS", halvings)
        sums.append(Summed(parts).summary.moments.sums)
    halves, quarters = sums
    np.testing.assert_allclose(halves[1:], quarters[1:3] + quarters[3:])


def test_a_class_that_one_party_has_is_not_cut_and_has_no_products_of_its_own():
    parts = [blobs(seed, 200)[0] for seed in range(3)]
    survey = Summed(parts, [np.arange(200) % 2, np.zeros(200, int), np.zeros(200, int)])
    assert survey.counts[:, 2].tolist() == [100, 0, 0]
    assert survey.summary.along_axes.scatters[2].size == 0


def test_a_large_party_is_not_left_with_the_products_of_more_columns_than_rows():
    parts = [blobs(seed, count, 40)[0] for seed, count in enumerate([300, 10, 10])]
    assert max(map(len, Summed(parts).summary.products)) <= 10


def test_equal_rows_are_no_cover_for_an_odd_one():
    """A cut would leave one row with the 180 zeros, whose mean and variance would show it."""
    parts = [np.vstack([np.zeros((60, 8)), blobs(seed, 40)[0] + 30]) for seed in range(3)]
    parts[0][-1] = 1
    assert Summed(parts).counts.sum(axis=0).tolist() == [0, 300]
    unequal = [rows + np.random.RandomState(x).rand(100, 8) for x, rows in enumerate(parts)]
    assert len(Summed(unequal).summary.moments.counts) > 2


def test_a_party_that_lacks_columns_is_no_cover_for_those_that_have_them():
    parts = [blobs(seed, count)[0] for seed, count in enumerate([200, 10, 10, 200])]
    parts[3][:, 4:] = np.nan
    holders = Summed(parts).counts[:3]
    left = holders.sum(axis=0) - holders.max(axis=0)
    assert (left[holders.sum(axis=0) > 0] >= 10).all()


def test_the_only_row_of_its_class_with_a_flag_is_not_in_the_products():
    """A class's products of all the columns would hold that row, as those with the flag."""
    rng = np.random.RandomState(0)
    labels = np.arange(150) % 2
    flags = (labels == 0) & (rng.rand(150) < 0.5)
    flags[1] = True
    rows = np.column_stack([flags, rng.normal(size=(150, 7))])
    survey = Summed(np.split(rows, 3), np.split(labels, 3))
    members = survey.scores()[labels == 1]
    members -= members.mean(axis=0)
    axes = survey.summary.along_axes.axes

    def error(scatter):
        guess = scatter[0] * members[0, 0] / scatter[0, 0]
        return np.linalg.norm(guess - members[0]) / np.linalg.norm(members[0])

    scatter = members.T @ members
    projection = axes @ np.linalg.pinv(axes)
    assert axes.shape == (8, 4)
    assert error(scatter) < 0.05
    assert error(projection @ scatter @ projection) > 0.5


def test_a_clusters_products_are_too_coarse_to_tell_which_rows_give_them():
    survey = Summed([blobs(seed, 40)[0] for seed in range(3)])
    width = len(survey.summary.along_axes.scatters[-1])
    last_shapes = next(x for x in reversed(survey.shares[:-1]) if np.abs(x).max() > SCORE_UNITS)
    products = last_shapes[:, -(width**2) :]
    assert 0 < np.abs(products).max() <= 10 * survey.counts[:, -1].max()


def test_the_pool_is_no_nearer_to_the_summed_rows_than_to_others_like_them():
    parts = [blobs(seed, 100)[0] for seed in range(4)]
    pool = Summed(parts).pool()
    summed, others = (cdist(x, pool).min(axis=1) for x in (np.vstack(parts), blobs(9, 400)[0]))
    shares = [0.02, 0.5]
    assert (np.quantile(summed, shares) > 0.85 * np.quantile(others, shares)).all()
