"""Finishing a run at a site that missed only its last exchange."""

from pathlib import Path

from flower_cl.clientapp.checkpoints import Checkpoints
from flower_cl.clientapp.desk import finish, import_frameworks
from flower_cl.party import Party
from flower_cl.protocol.records import Header
from flower_cl.storage.stores import FolderStore


def finish_from_checkpoint(party: Party, run_folder: Path) -> bool:
    """Write the model that the last exchange would have. False if rounds were still to come."""
    store = FolderStore(run_folder)
    checkpoints = Checkpoints(store, party)
    import_frameworks(party)
    for number in reversed(checkpoints.numbers()[-2:]):  # the newest may be the finishing itself
        turn = checkpoints.read(number)
        if turn.last:
            finish(turn.link, Header(turn=number + 1, aside=turn.aside), store)
            return True
    return False
