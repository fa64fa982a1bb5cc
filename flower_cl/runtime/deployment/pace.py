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

PROOF = 10.0
"""How long a new connection has to show that it is a member's, or a run's."""

IDLE = 60
"""How long the hub keeps a member's connection between requests. A site keeps it for less."""

STALLED = 3600.0
"""How long a member may send nothing during a request. Taking a piece on a slow link is such."""

SWEEP = 1.0
"""How often the hub looks for connections whose time is up."""

ACCEPT_RETRY = 0.05
"""The hub's pause after it has failed to accept a connection."""
