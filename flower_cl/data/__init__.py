"""Tables, labels, data sets and splits."""
