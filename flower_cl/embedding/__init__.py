"""Learns from the pool alone how to turn a row of any kind into a point, with no labels."""

from flower_cl.embedding.points import Embedding

__all__ = ["Embedding"]
