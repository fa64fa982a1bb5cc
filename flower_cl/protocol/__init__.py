"""Everything that crosses the wire: typed, checked on arrival, and never pickled."""
