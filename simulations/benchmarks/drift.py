"""What becomes of a net that learns only from itself, as the leader does at a high gamma?

HL1 trains on its own hard labels, which it renews at every block. The loop is the plain one, so
what shows here is the algorithm's doing and not flower_cl's.
"""

import pandas as pd
import torch

from clients.nets import hl1
from flower_cl import load_scenario
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep
from simulations.benchmarks.plain_loop import BATCH, EPOCHS_ALONE, REVIEW_EVERY, Agent

CASES = {f"block-{steps}": steps for steps in (1, 10, 100, 300)}


def condition(agent: Agent, moment: str) -> dict[str, str | float]:
    """The net's test accuracy, and how unevenly it predicts the classes."""
    assert agent.party.test is not None
    predicted = agent.predict(torch.tensor(agent.party.test[0]))
    shares = predicted.argmax(dim=1).bincount(minlength=predicted.shape[1]) / len(predicted)
    return {
        "moment": moment,
        "accuracy": agent.accuracy(agent.party.test),
        "rarest_class_share": float(shares.min()),
        "commonest_class_share": float(shares.max()),
    }


def measure(case: str, seed: int) -> pd.DataFrame:
    """Its mean condition before and after the reviews of one epoch."""
    torch.manual_seed(seed)
    party = load_scenario(SCENARIOS / "fashion_paper.toml", seed=seed).parties[2]
    agent = Agent(hl1(), party)
    pool = torch.tensor(party.pool)
    for _ in range(EPOCHS_ALONE):
        agent.review()
    seen = [condition(agent, "alone")]
    period = REVIEW_EVERY * BATCH
    for rows in pool[torch.randperm(len(pool))].unfold(0, period, period).transpose(1, 2):
        for block in rows.split(CASES[case] * BATCH):
            labels = agent.predict(block).argmax(dim=1)
            for batch in zip(block.split(BATCH), labels.view(-1, BATCH), strict=True):
                agent.step(*batch)
        seen.append(condition(agent, "before a review"))
        agent.review()
        seen.append(condition(agent, "after a review"))
    return pd.DataFrame(seen).groupby("moment", sort=False).mean().reset_index()


if __name__ == "__main__":
    runs = sweep(measure, flags(__doc__, CASES, seeds=3)).drop(columns="seed")
    show("Means over one epoch", runs.groupby(["moment", "case"], sort=False).mean())
