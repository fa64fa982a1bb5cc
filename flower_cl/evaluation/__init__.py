"""What a finished run gives back: scores, models and the report."""
