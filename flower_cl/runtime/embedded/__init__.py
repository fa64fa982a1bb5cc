"""The engine that calls the parties directly, on this machine."""
