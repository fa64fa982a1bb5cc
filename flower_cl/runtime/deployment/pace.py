"""The timings, in seconds, on which a hub and its sites rely."""

HEARTBEAT = 2.0
"""How often a site says that it is alive."""

PROMISED_HEARTBEAT = 15.0
"""The interval that it states. Flower takes a node for gone after twice this."""

TAKEOVER = 5.0
"""After this much silence a site's key may join again, as it must after a crash."""

HELD_POLL = 2.0
"""How long the hub keeps a site's request for work open while there is none."""

SLOWEST_RETRY = 5.0
"""The longest pause between a site's attempts to join."""

REGATHERING = 3 * SLOWEST_RETRY
"""How long a hub that has just started keeps messages for sites that have yet to come back."""
