"""Prediction sharing: parties learn from each other's predictions on the pool.

In each round a party aggregates its peers' predictions for a block of pool rows into pseudo-labels,
trains on those, and predicts the next block. Start with ``PredictionClient.answer`` in client.py,
and with ``PredictionRun.configure_train`` in server.py.
"""
