"""A model that a party brings trained, to a run of either family."""
