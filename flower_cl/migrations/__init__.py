"""Converts what earlier formats stored to today's format, for the packages that read it."""
