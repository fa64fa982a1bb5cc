"""The paper's algorithm as one would first write it: a loop, with every default of PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from clients.nets import SIDE, hl1, hl2, shl
from flower_cl import Party

BATCH = 10
GAMMA = 100
SCORE_EVERY = 100
REVIEW_EVERY = 300
EPOCHS_ALONE = 20
EPOCHS = 3


def plain_cnn() -> nn.Module:
    """The paper's CNN, with none of the speed-ups of ``clients.nets.cnn``."""
    return nn.Sequential(
        nn.Unflatten(1, (1, SIDE, SIDE)),
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(64, 32, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(32 * 3 * 3, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


class Agent:
    """A net, its optimiser and its private rows."""

    def __init__(self, net: nn.Module, party: Party) -> None:
        self.net = net
        self.party = party
        self.optimizer = torch.optim.Adam(net.parameters())
        self.rows, self.labels = (torch.tensor(part) for part in party.train)

    def step(self, rows: Tensor, labels: Tensor) -> None:
        """One update on one batch."""
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.net(rows), labels.long()).backward()  # type: ignore[no-untyped-call]
        self.optimizer.step()

    def review(self) -> None:
        """One pass over its private rows."""
        for batch in torch.randperm(len(self.rows)).split(BATCH):  # type: ignore[no-untyped-call]
            self.step(self.rows[batch], self.labels[batch])

    @torch.no_grad()
    def predict(self, rows: Tensor) -> Tensor:
        """Class probabilities for each row."""
        return torch.softmax(self.net(rows), dim=1)

    def accuracy(self, labeled: Any) -> float:
        """The share of these labeled rows that it gets right."""
        rows, labels = (torch.tensor(part) for part in labeled)
        return float((self.predict(rows).argmax(dim=1) == labels).float().mean())


def collective_learning(parties: Sequence[Party], seed: int) -> float:
    """The four nets' mean test accuracy, after exchanging predictions at every step."""
    torch.manual_seed(seed)
    nets = plain_cnn(), hl2(), hl1(), shl()
    agents = [Agent(net, party) for net, party in zip(nets, parties, strict=True)]
    for agent in agents * EPOCHS_ALONE:
        agent.review()
    pool = torch.tensor(parties[0].pool)
    order = torch.cat([torch.randperm(len(pool)) for _ in range(EPOCHS)])
    for step, batch in enumerate(order.split(BATCH)):  # type: ignore[no-untyped-call]
        if step % SCORE_EVERY == 0:
            scores = torch.tensor([agent.accuracy(agent.party.validation) for agent in agents])
        rows = pool[batch]
        weights = torch.softmax(GAMMA * scores, dim=0)
        predicted = torch.stack([agent.predict(rows) for agent in agents])
        proxy_labels = torch.tensordot(weights, predicted, dims=1).argmax(dim=1)
        for agent in agents:
            agent.step(rows, proxy_labels)
            if (step + 1) % REVIEW_EVERY == 0:
                agent.review()
    return sum(agent.accuracy(agent.party.test) for agent in agents) / len(agents)
