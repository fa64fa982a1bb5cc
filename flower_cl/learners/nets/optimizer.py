"""Running a net's optimiser, whatever the types of the weights and the gradients."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from flower_cl.errors import SetupError
from flower_cl.learners.nets.outputs import HALVES
from flower_cl.learners.nets.weights import load, save
from flower_cl.storage.files import Files

MakeOptimizer: TypeAlias = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]

STATE = "optimizer.pt"
PRECISE = "precise.pt"


def state_in(files: Files) -> Files:
    """The files in a learner's dump that an ``Updater`` wrote."""
    return {name: files[name] for name in (STATE, PRECISE) if name in files}


class Updater:
    """Updates a net's weights with its owner's optimiser.

    Half precision would round small updates away, so such weights are updated in 32-bit copies.
    """

    def __init__(self, module: nn.Module, make: MakeOptimizer, saved: Files) -> None:
        self._optimizer = make(module.parameters())
        self._weights = [x for group in self._optimizer.param_groups for x in group["params"]]
        if self.learning and not self.learning & {id(weight) for weight in module.parameters()}:
            raise SetupError(
                "optimizer took its parameters from another net than the one that is trained, "
                "which is a copy. Use those that it is given, or make both the net and the "
                "TorchLearner in one function, and give the party that."
            )
        self._precise = self._swap_in_precise_copies()
        if PRECISE in saved:
            for (_, precise), values in zip(self._precise, load(saved[PRECISE]), strict=True):
                precise.detach().copy_(values)
        if STATE in saved:
            self._optimizer.load_state_dict(load(saved[STATE]))

    @property
    def learning(self) -> set[int]:
        """The ids of the weights that it may change."""
        return {id(weight) for weight in self._weights if weight.requires_grad}

    def update(self, loss: Callable[[], Tensor], rate_scale: float) -> None:
        """Take one step down ``loss``, with the learning rate multiplied by ``rate_scale``."""
        for group in self._optimizer.param_groups:
            if group.get("lr") is not None:  # Adafactor may choose its own
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * rate_scale
        if isinstance(self._optimizer, torch.optim.LBFGS):
            self._optimizer.step(lambda: self._gradients(loss))  # type: ignore[no-untyped-call]
        else:
            self._gradients(loss)
            self._optimizer.step()
        for weight, precise in self._precise:
            weight.detach().copy_(precise.detach())

    def dump(self) -> Files:
        """The optimiser's state, and any 32-bit copies of the weights."""
        files = {STATE: save(self._optimizer.state_dict())}
        if self._precise:
            files[PRECISE] = save([precise.detach() for _, precise in self._precise])
        return files

    def _gradients(self, loss: Callable[[], Tensor]) -> Tensor:
        value = loss()
        self._optimizer.zero_grad()
        value.backward()  # type: ignore[no-untyped-call]
        if isinstance(self._optimizer, torch.optim.Adam | torch.optim.AdamW):
            for weight in self._weights:
                if weight.grad is not None and weight.grad.is_sparse:
                    weight.grad = weight.grad.to_dense()
        for weight, precise in self._precise:
            if weight.grad is not None:
                precise.grad = weight.grad.float()
                weight.grad = None
        return value

    def _swap_in_precise_copies(self) -> list[tuple[Tensor, Tensor]]:
        pairs: list[tuple[Tensor, Tensor]] = []
        state: dict[Any, Any] = self._optimizer.state
        for group in self._optimizer.param_groups:
            for place, weight in enumerate(group["params"]):
                if weight.dtype in HALVES and weight.requires_grad:
                    precise = nn.Parameter(weight.detach().float())
                    group["params"][place] = precise
                    pairs.append((weight, precise))
                    if weight in state:
                        state[precise] = state.pop(weight)
        if pairs:  # loading gives a state that was made at once, as Adagrad's is, the new type
            self._optimizer.load_state_dict(self._optimizer.state_dict())
        return pairs
