import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flower_cl import SetupError
from flower_cl.methods.label_sharing.queries import best, rank, round_robin

ROWS = np.array([[0.48, 0.48, 0.04], [0.40, 0.30, 0.30], [0.39, 0.37, 0.24], [0.9, 0.05, 0.05]])


def first(sampling, **level_two):
    senders = dict.fromkeys(level_two, tuple(level_two))
    return rank(level_two, sampling, senders, 1, np.random.RandomState(0))["a"][0]


@pytest.mark.parametrize(
    ("sampling", "row"),
    [("margin", 0), ("entropy", 1), ("least-confidence", 2), (lambda p: p[:, 0], 3)],
)
def test_each_sampling_has_its_own_favourite(sampling, row):
    assert first(sampling, a=ROWS) == row


def test_a_committee_asks_where_it_disagrees():
    assert first("committee", a=ROWS, b=np.vstack([ROWS[:3], [0.05, 0.9, 0.05]])) == 3


def balanced(predictions, count, names="a", **options):
    senders = dict.fromkeys("abc", "abc")
    level_two = dict.fromkeys(names, predictions)
    return rank(level_two, "balanced", senders, count, np.random.RandomState(0), **options)


def test_balanced_draws_favour_doubt_and_of_equal_doubts_the_rare_class():
    kinds = np.array([[0.99, 0.01], [0.7, 0.3], [0.3, 0.7]])
    kind = np.repeat([0, 1, 2], [8000, 1000, 1000])
    drawn = balanced(kinds[kind], 200)["a"]
    sure, common, rare = np.bincount(kind[drawn], minlength=3)
    assert len(set(drawn)) == 200
    assert sure < 5 < 20 < common < rare / 2


@pytest.mark.parametrize("rows", [1, 5])
def test_balanced_draws_reach_every_row_even_if_all_are_certain(rows):
    certain = np.eye(3, dtype=np.float32)[[0, 0, 0, 0, 1][:rows]]
    assert sorted(balanced(certain, 9)["a"]) == list(range(rows))


def test_a_party_draws_the_same_by_itself_as_among_the_others():
    predictions = np.tile(ROWS, (25, 1))
    together = balanced(predictions, 5, "abc")
    assert together["c"].tolist() == balanced(predictions, 5, "c", only="c")["c"].tolist()
    assert together["c"].tolist() != together["a"].tolist()


def test_a_wrong_sampling_function_is_refused():
    with pytest.raises(SetupError, match="one number for each of 4 rows"):
        first(lambda p: p, a=ROWS)


@given(st.lists(st.integers(0, 3), max_size=30), st.integers(0, 40))
def test_best_agrees_with_sorting(scores, count):
    chosen = best(np.array(scores, float), count, np.random.RandomState(0))
    assert len(set(chosen)) == len(chosen)
    assert [scores[row] for row in chosen] == sorted(scores, reverse=True)[:count]


@given(
    st.lists(st.lists(st.integers(0, 9), unique=True), max_size=4),
    st.integers(0, 12),
    st.integers(0, 9),
)
def test_round_robin_fills_the_batch_with_distinct_rows(rankings, count, start):
    chosen = round_robin(
        {str(i): np.array(rows, int) for i, rows in enumerate(rankings)}, count, start
    )
    assert len(chosen) == min(count, len({row for rows in rankings for row in rows}))
    assert all(row in rankings[int(party)] for row, party in chosen.items())
