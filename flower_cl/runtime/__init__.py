"""The engines that run a strategy: embedded, Flower's simulation, and a deployment.

The same Strategy and the same ClientApp run on each, and give the same numbers.
"""
