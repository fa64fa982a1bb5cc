"""The basics that every other part uses: arrays, seeds, settings, limits and the peer graph."""
