"""Joint scoring: the parties of a finished label-sharing run score a new batch of rows together."""
