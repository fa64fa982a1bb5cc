"""A pool that is drawn from sums over all the parties, in place of real rows."""
