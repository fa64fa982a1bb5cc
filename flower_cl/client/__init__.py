"""A party's side of every method: dispatch, admission and checkpoints."""
