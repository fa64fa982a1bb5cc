"""One short ServerApp for each method, to copy into a Flower project of your own."""
