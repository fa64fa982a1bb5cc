"""The model that a party can use without the others, taught by the collective."""

from collections.abc import Callable

import numpy as np

from flower_cl.base.arrays import Floats, Ints, normalise, one_hot
from flower_cl.data.rows import Rows
from flower_cl.learners.model import Model, with_calibration
from flower_cl.methods.predictions.calibrating import calibrate_to
from flower_cl.protocol.messages import Bought

DISTILLED_ROWS = 10_000
HELD_OUT_SHARE = 0.1
MIN_HELD_OUT = 20


def distil(
    model: Model,
    pool: Rows,
    collective: Callable[[Ints], Floats],
    bought: Bought,
    *,
    calibrate: bool,
) -> Model:
    """Teach an untrained model the bought labels and, for other rows, the collective's answers."""
    labeled = np.array(bought.positions, np.intp)
    sampled = np.random.permutation(len(pool))[:DISTILLED_ROWS]
    used = np.union1d(labeled, sampled)
    answers = normalise(collective(used))
    targets = np.zeros((len(pool), len(bought.classes)), answers.dtype)
    targets[used] = answers
    targets[labeled] = one_hot(np.array(bought.codes, np.intp), len(bought.classes))
    held_out = _to_hold_out(sampled, labeled) if calibrate else sampled[:0]
    taught = np.setdiff1d(used, held_out)
    model.learn(pool.take(taught), targets[taught])
    if not len(held_out):
        return model
    outputs = model.outputs(pool.take(held_out))
    return with_calibration(model, calibrate_to(outputs, targets[held_out]))


def _to_hold_out(sampled: Ints, labeled: Ints) -> Ints:
    unlabeled = sampled[~np.isin(sampled, labeled)]
    count = int(HELD_OUT_SHARE * len(unlabeled))
    return unlabeled[: count if count >= MIN_HELD_OUT else 0]
