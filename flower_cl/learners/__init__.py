"""A party's private model, whatever its library, behind the small ``Learner`` protocol.

``base`` has the protocol, and ``contract`` checks a learner against it. The libraries:

- ``sklearn``: scikit-learn's estimators, and anything else with ``fit`` and ``predict``;
- ``boosters``: what is particular to each gradient boosting library among those;
- ``survival``: those among them that predict a risk or a time;
- ``pytorch``: ``TorchLearner``, whose parts are in ``nets``.

``model`` joins a learner to its preprocessing, classes and ``calibration``, and ``export`` writes
it out for use without this package. It is made from one of the ``sources`` that a user may give,
or from a ``pretrained`` model, and gets its rows in the form that ``inputs`` chooses.
"""
