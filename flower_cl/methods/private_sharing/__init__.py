"""Private sharing."""
