"""Files that a crash can't tear, and that every later release opens."""
