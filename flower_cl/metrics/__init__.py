"""The metrics, comparisons of two models, and a party's assessment of a run."""
