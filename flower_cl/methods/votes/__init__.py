"""Private sharing: labeled rows become votes at landmarks, and summed votes become targets."""
