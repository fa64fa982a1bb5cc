"""How a party's voice leaves it, and how the others' reach it, in each exchange."""
