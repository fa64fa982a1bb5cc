"""Prediction sharing: parties learn from each other's predictions on the pool.

In each round a party aggregates its peers' predictions for a block of pool rows into pseudo-labels,
trains on those, and predicts the next block. Start with ``PredictionClient.answer`` in client.py,
and with ``PredictionRun.configure_train`` in server.py.

A *step* is one batch of pool rows, and a *block* is the steps of one round. A *span* is a part of a
block over which the graph stays the same, and usually the whole block. Both are written as
``[first step, first step after]``.

- Settings: strategy.py, settings.py and the published variants.py.
- Both sides: messages.py, schedule.py (which rows a step has) and paper.py (the equations).
- A party's model: local.py, with alone.py, pretrained.py and earlier.py, within limits.py.
- Aggregating: receiving.py, then aggregation.py over heard.py, weights.py, peers.py and
  class_mix.py. What differs by task is in by_task/.
- Summed exchange: summed_client.py has a party's round, and summed.py its arithmetic.
- Training: training.py. Predicting: coarse.py and smoothing.py.
- Finishing: selection.py and self_training.py.
"""
