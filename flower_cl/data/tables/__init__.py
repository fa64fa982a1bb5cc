"""Reads tables as people save them into typed columns.

``cells`` cuts a file into cells, ``schema`` decides each column's type, ``reader`` parses the
cells, and ``plain`` makes the values that models take. ``files`` joins these steps for a scenario's
files, and ``by_row`` does so for private sharing.
"""
