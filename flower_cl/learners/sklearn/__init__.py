"""scikit-learn's estimators, and anything else with ``fit`` and ``predict``, as learners.

Start at ``learner``. Each ``fit`` follows the owner's settings, on rows and classes that the owner
never saw. What is particular to a boosting library is in ``flower_cl.learners.boosters``.
"""
