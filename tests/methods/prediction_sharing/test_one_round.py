"""Every number in docs/one-round.md comes from a run of that page's own code."""

import re
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from flower_cl.core.settings import amended
from flower_cl.methods.prediction_sharing.aggregation import SHARPENINGS, Aggregator
from flower_cl.methods.prediction_sharing.by_task import MATHS
from flower_cl.protocol.replies import Outcome
from tests.helpers import ROOT, Wire
from tests.methods.prediction_sharing.helpers import sent_by

PAGE = (ROOT / "docs/one-round.md").read_text(encoding="utf-8")
LEMON = 0


class Watched:
    """One run: what its parties sent and got, and what the strategy made of it in between."""

    def __init__(self, strategy, parties, pool):
        seen = {}

        def blend(heard, weights, seed):
            total = usual_blend(heard, weights, seed)
            seen.update(heard=heard, weights=weights, total=total)
            return total

        def sharpen(targets, temperature):
            seen["sharpened"] = usual_sharpen(targets, temperature)
            return seen["sharpened"]

        usual_blend = MATHS["classification"].blend("probabilities")
        usual_sharpen = SHARPENINGS["power"]
        wire = Wire([replace(party, pool=pool) for party in parties])
        blending = patch.object(Aggregator, "blend", staticmethod(blend))
        with blending, patch.dict(SHARPENINGS, power=sharpen):
            wire.start(amended(strategy, parties=[x.name for x in parties], exchange="open"))
        self.heard = seen["heard"]
        self.weights = seen["weights"]
        self.total = seen["total"]
        self.sharpened = seen["sharpened"]
        self.targets = wire.targets["south"][1]
        self.first_predictions = sent_by(wire, "south")[0].predictions
        self.outcomes = [wire.exchanged(Outcome, name)[0][1] for name in self.heard.names]


def table(header, rows, digits=3):
    lines = [header, ["---"] * len(header)]
    for name, values in rows.items():
        cells = [x if isinstance(x, str) else f"{x:.{digits}f}" for x in values]
        lines.append([name, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def by_sender(run, *columns):
    return dict(zip(run.heard.names, np.column_stack(columns), strict=True))


def recompute():
    page = {}
    code = "".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
    exec(code, page)
    first = Watched(page["paper"], page["parties"], page["pool"])
    default = Watched(page["default"], page["parties"], page["pool"])
    np.testing.assert_array_equal(first.first_predictions, default.first_predictions)

    lengths = [f"{length:g} cm" for [length] in page["pool"]]
    lemon = first.heard.predictions[:, :, LEMON]
    scores = first.heard.scores
    exponentials = np.exp(page["paper"].gamma * scores)
    np.testing.assert_allclose(exponentials / exponentials.sum(), first.weights.ravel())
    weighed = {
        name: [f"{score:.1f}", f"{exponential:,.0f}", weight]
        for name, (score, exponential, weight) in by_sender(
            first, scores, exponentials, first.weights
        ).items()
    }
    pairs = zip(first.weights.ravel(), lemon[:, 2], strict=True)
    products = " + ".join(f"{weight:.3f} * {sent:.3f}" for weight, sent in pairs)
    labels = np.array(["lemon", "lime"])[first.targets]
    outcomes = by_sender(first, [(x.alone, x.together) for x in first.outcomes])
    counted = {
        name: [f"{lemons:.0f}", f"{limes:.0f}", *weights]
        for name, (lemons, limes, *weights) in by_sender(
            default, default.heard.class_counts, default.weights
        ).items()
    }
    corrected = by_sender(default, default.heard.predictions[:, :, LEMON])
    shaped = {
        "Weighted sum": default.total[:, LEMON],
        "Sharpened": default.sharpened[:, LEMON],
        "Balanced": default.targets[:, LEMON],
    }
    targets = {"Weighted sum": first.total[:, LEMON], "Pseudo-label": labels}
    return {
        "predictions": table(["Sender", *lengths], by_sender(first, lemon)),
        "weights": table(["Sender", "Score", "`exp(10 * score)`", "Weight"], weighed),
        "sum": f"`{products}`, or about {first.total[2, LEMON]:.2f}",
        "targets": table(["Lemon", *lengths], targets),
        "scores": table(["Accuracy", "Alone", "Together"], outcomes, digits=1),
        "corrected": table(["Sender", *lengths], corrected),
        "by_class": table(["Sender", "Lemons", "Limes", "Weight on lemon", "On lime"], counted),
        "shaped": table(["Lemon", *lengths], shaped),
    }


def test_the_page_shows_what_the_code_computes():
    recomputed = recompute()
    assert recomputed.pop("sum") in PAGE
    shown = re.findall(r"(?:^\|.*\n)+", PAGE, re.MULTILINE)
    assert [text.strip() for text in shown] == list(recomputed.values())
