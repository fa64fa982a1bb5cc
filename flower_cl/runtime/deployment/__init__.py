"""A consortium on machines of its own: the hub, the sites that join it, and runs on it."""
