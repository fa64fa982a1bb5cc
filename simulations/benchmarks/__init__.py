"""The measurements in docs/results.md. Each runs as python -m simulations.benchmarks.NAME."""
