"""What a party's models said about the rows that it scores them on. It never leaves the party."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from flower_cl.base.arrays import Floats
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import Label
from flower_cl.storage.files import Files, pack_arrays, unpack_arrays

Role: TypeAlias = Literal["alone", "together", "standalone"]


class Evidence:
    """The outputs behind its final scores, so that its assessment needs no model to run again."""

    def __init__(self) -> None:
        self.truth: Labeled | None = None
        self.classes: list[Label] = []
        self.outputs: dict[str, Floats] = {}

    def note(self, role: Role, truth: Labeled, outputs: Floats, classes: Sequence[Label]) -> None:
        """Keep a model's outputs, in place of any earlier ones in that role."""
        self.truth = truth
        self.classes = list(classes)
        self.outputs[role] = outputs

    def dump(self) -> Files:
        """Only the outputs alone, since the others are all noted in the last turn."""
        if "alone" not in self.outputs:
            return {}
        return pack_arrays({"alone": self.outputs["alone"]})

    def restore(self, files: Files) -> None:
        """Carry on from a dump. An earlier release's checkpoint has none."""
        self.outputs = dict(unpack_arrays(files))
