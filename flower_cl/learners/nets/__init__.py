"""The parts of ``TorchLearner``, with which it takes a net as its owner wrote it."""
