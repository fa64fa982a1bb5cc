"""Private sharing: parties send noisy votes once, under differential privacy, and train on the sum.

Start with ``PrivateClient.answer`` in client.py, and ``PrivateRun.configure_train`` in server.py.
"""
