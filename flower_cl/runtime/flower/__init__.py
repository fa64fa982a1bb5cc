"""Starts Flower's own programs, and wraps the private API that our Grids need."""
