"""How a party's model fares alone and together, worked out on the party's own side."""
