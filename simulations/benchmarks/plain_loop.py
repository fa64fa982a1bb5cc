"""The paper's algorithm as one would first write it: a loop, with every default of PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from clients.nets import SIDE, hl1, hl2, shl
from flower_cl import Party

BATCH, GAMMA, SCORE_EVERY, REVIEW_EVERY, EPOCHS_ALONE, EPOCHS = 10, 100, 100, 300, 20, 3


def plain_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, SIDE, SIDE)),
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(64, 32, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(32 * 3 * 3, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


class Agent:
    def __init__(self, net: nn.Module, party: Party) -> None:
        self.net, self.party, self.optimizer = net, party, torch.optim.Adam(net.parameters())
        self.rows, self.labels = (torch.tensor(part) for part in party.train)

    def step(self, rows: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.net(rows), labels.long()).backward()  # type: ignore[no-untyped-call]
        self.optimizer.step()

    def review(self) -> None:
        for batch in torch.randperm(len(self.rows)).split(BATCH):  # type: ignore[no-untyped-call]
            self.step(self.rows[batch], self.labels[batch])

    @torch.no_grad()
    def predict(self, rows: Tensor) -> Tensor:
        return torch.softmax(self.net(rows), dim=1)

    def accuracy(self, labeled: Any) -> float:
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
        rows, weights = pool[batch], torch.softmax(GAMMA * scores, dim=0)
        said = torch.stack([agent.predict(rows) for agent in agents])
        proxy_labels = torch.tensordot(weights, said, dims=1).argmax(dim=1)
        for agent in agents:
            agent.step(rows, proxy_labels)
            if (step + 1) % REVIEW_EVERY == 0:
                agent.review()
    return sum(agent.accuracy(agent.party.test) for agent in agents) / len(agents)
