"""A consortium on separate machines: its hub, the sites that join it, and the runs on it.

Start at ``hub.serve``, ``joining.join`` and ``grid.run_on``, one for each kind of process.
"""
