"""The coordinator's side of prediction sharing."""
