"""What every other part stands on: arrays, seeds, checked settings, limits and the peer graph."""
