"""Label sharing."""
