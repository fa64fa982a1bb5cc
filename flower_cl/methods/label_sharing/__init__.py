"""Label sharing: parties with their own columns about the same rows share one labeling budget.

In each round the coordinator buys labels for a batch of pool rows. Each party sends its models'
predictions (level 1), combines those that it receives (level 2), and nominates the next rows.
Start with ``LabelClient.answer`` in client.py, and ``LabelRun.configure_train`` in server.py.
"""
