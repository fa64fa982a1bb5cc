"""Reads users' rows and labels, whatever holds them, and prepares them for models."""
