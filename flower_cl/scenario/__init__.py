"""Scenario and site files, checked and turned into a strategy and parties."""
