"""Scenarios and benchmarks. Run a benchmark from the repository's root, with ``python -m``."""
