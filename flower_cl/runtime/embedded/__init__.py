"""The embedded engine, which calls the parties directly on this machine."""
