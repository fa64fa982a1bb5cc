"""From what a party hears to its proxy labels, as pure functions."""
