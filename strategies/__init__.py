"""A ServerApp for each method, to copy. Its ClientApp has the same name in clients/."""
