"""The coordinator's state for one run, and the loop that moves it on."""
