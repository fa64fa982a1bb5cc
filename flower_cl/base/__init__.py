"""What every other part stands on: arrays, seeds, checked settings, limits and imports."""
