"""Studies: one scenario, run for a grid of settings and several seeds."""
