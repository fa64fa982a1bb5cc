"""Example private models, and the edge kit."""
