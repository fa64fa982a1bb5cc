"""Reads what earlier formats stored as today's. No other package knows an earlier format."""
