"""Joint scoring."""
