"""Texts, images and data sets: rows that stay where they are until a batch of them is needed."""
