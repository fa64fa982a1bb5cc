"""The strategies, which run at the coordinator."""
