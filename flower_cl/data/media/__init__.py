"""Texts, images and data sets as rows that are read only when a batch of them is needed."""
