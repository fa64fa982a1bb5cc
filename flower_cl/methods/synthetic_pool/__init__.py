"""A synthetic pool."""
