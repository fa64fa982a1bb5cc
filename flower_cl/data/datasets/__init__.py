"""Public data sets, and dealing one out to the parties."""
