from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flower_cl import C2AL, JointScoring, LabelSharing, SetupError, load
from tests.helpers import Wire
from tests.methods.label_sharing.helpers import LightConsortium

pytestmark = pytest.mark.usefixtures("small_forests")


def train(kind, world, budget):
    strategy = kind(parties=list("abc"), oracle=world.oracle, budget=budget, out="run")
    Wire(world.parties(), folder="run/parties").start(strategy)


def test_batches_without_ids_are_refused_where_a_column_shows_another_order():
    world = LightConsortium(pool=30)
    train(C2AL, world, budget=10)
    batch = world.test[0][:9].reset_index(names="client")
    parties = world.parties(batch=batch)
    parties[2] = replace(parties[2], batch=batch[::-1].reset_index(drop=True))
    with pytest.raises(SetupError, match="'a' and 'c' have no ids"):
        Wire(parties, folder="run/parties").start(JointScoring(trained="run"))


@pytest.mark.parametrize("kind", [LabelSharing, C2AL])
def test_the_parties_score_a_new_batch_in_a_later_run(kind):
    world = LightConsortium()
    train(kind, world, budget=20)
    batch = world.test[0][:30]
    parties = world.parties(batch=batch)
    parties[2] = replace(parties[2], batch=batch[["y", "z"]][::-1])
    Wire(parties, folder="run/parties").start(JointScoring(trained="run"))
    scores = pd.read_csv(next(Path("run/parties/a").glob("run-*/scores-*.csv")), index_col="id")
    assert scores.index.tolist() == batch.index.tolist()
    np.testing.assert_allclose(
        scores[["p(0)", "p(1)"]], load("run").predict_proba(batch, "a"), atol=1e-5
    )
