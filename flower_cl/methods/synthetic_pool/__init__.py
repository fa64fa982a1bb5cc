"""A synthetic pool, drawn from secure sums over all the parties' train rows.

The sums are taken in a survey before a run of prediction sharing, so there is no strategy here.
Start with ``SurveyClient.answer`` in client.py, and ``Survey.run`` in server.py.
"""
