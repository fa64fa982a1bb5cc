"""Buying labels, and never losing one."""
