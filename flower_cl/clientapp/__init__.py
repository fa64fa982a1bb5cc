"""What a party does with each message."""
