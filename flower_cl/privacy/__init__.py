"""What may leave a party: its disclosure, its privacy budget, and the gate that enforces them."""
