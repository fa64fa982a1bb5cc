"""The parts of ``TorchLearner``, which let it take a net however its owner wrote it."""
