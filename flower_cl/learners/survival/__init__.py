"""Survival models as learners. Their risk scores become curves, and curves become their targets.

Start at ``learner``. ``link`` turns scores into curves, and ``hazards`` has what nets need as well.
Nothing here imports scikit-survival.
"""
