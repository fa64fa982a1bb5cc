"""What a label-sharing coordinator carries from round to round, beside its ledger."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from flower_cl.base.arrays import Ints
from flower_cl.methods.listening import Listening
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.storage.files import Files, from_json, nest, to_json, unnest


@dataclass
class Memory:
    """By party: its ``frozen`` level 1, whose has been ``relayed`` to it, and its best rows."""

    frozen: dict[str, Any] = field(default_factory=dict)
    relayed: dict[str, list[str]] = field(default_factory=dict)
    rankings: dict[str, Ints] = field(default_factory=dict)
    listening: Listening = field(default_factory=Listening)

    def dump(self) -> Files:
        """Its part of the checkpoint."""
        state = {
            "frozen": list(self.frozen),
            "relayed": self.relayed,
            "rankings": {name: rows.tolist() for name, rows in self.rankings.items()},
            "listening": asdict(self.listening),
        }
        files = {"state.json": to_json(state)}
        for place, voices in enumerate(self.frozen.values()):
            files |= nest(str(place), dump_body(voices))
        return files

    @classmethod
    def restore(cls, files: Files) -> Self:
        """Read back a dump."""
        state = from_json(files["state.json"])
        places = enumerate(state["frozen"])
        return cls(
            {name: restore_body(unnest(str(place), files)) for place, name in places},
            state["relayed"],
            {name: np.array(rows, np.intp) for name, rows in state["rankings"].items()},
            Listening(**state["listening"]),
        )
