"""The coordinator's side of every method: meeting the parties, the round loop and the journal."""
