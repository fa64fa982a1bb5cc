"""What may leave a party, and the gate that holds it to that."""
