"""Gets labels from an oracle or a person, and keeps each on disk as soon as it comes."""
