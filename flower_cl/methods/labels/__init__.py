"""Which rows to label, and how to combine the parties' voices."""
