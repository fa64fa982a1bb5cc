"""``compare``, and the baselines that it puts beside a run."""
