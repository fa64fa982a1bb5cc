"""Fitting an estimator as its owner configured it, to rows and classes that are new to it."""
