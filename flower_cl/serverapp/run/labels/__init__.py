"""The coordinator's side of label sharing."""
