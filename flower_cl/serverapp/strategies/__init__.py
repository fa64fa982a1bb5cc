"""A file for each public strategy: its settings, and Flower's hooks."""
