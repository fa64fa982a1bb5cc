"""From what a party hears to its targets."""
