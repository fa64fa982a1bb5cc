"""Launching Flower's own engines."""
