"""Prediction sharing."""
