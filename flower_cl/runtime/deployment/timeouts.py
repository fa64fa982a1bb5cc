"""The timeouts and intervals, in seconds, that a hub and its sites rely on."""

HEARTBEAT = 2.0
"""How often a site sends a heartbeat."""

PROMISED_HEARTBEAT = 15.0
"""The heartbeat interval that a site declares. Flower marks a node offline after twice this."""

TAKEOVER = 5.0
"""After this much silence a site's key may join again, as it must after a crash."""

LONG_POLL = 2.0
"""How long the hub keeps a site's request for work open while there is none."""

SLOWEST_RETRY = 5.0
"""The longest pause between a site's attempts to join."""

REJOIN = 3 * SLOWEST_RETRY
"""How long a hub that has just started keeps messages for sites that have yet to come back."""

AUTHENTICATION = 10.0
"""How long a new connection has to authenticate, as a member or as a run."""

IDLE = 60
"""How long the hub keeps a member's connection between requests. A site keeps it for less."""

STALLED = 3600.0
"""How long a member may send nothing during a request, as while it downloads over a slow link."""

SWEEP = 1.0
"""How often the hub looks for late connections, for departures, and at its consortium file."""

SIGNATURE = 5
"""How long a site uses one signature, which covers only the time, and the hub checks only once."""

ACCEPT_RETRY = 0.05
"""The hub's pause after it has failed to accept a connection."""
