"""An adapter for each gradient boosting library, and the table through which they are found.

The libraries all imitate scikit-learn, and differ in how they take categories, stop early, and
name their settings. Shared code asks ``adapter_of(estimator)``, and never which library it has.

To add a library, subclass ``Booster`` in a file of its own, and list it in ``BOOSTERS``. That file
must import the library only inside its methods, since a site may not have it.
"""

from typing import Any

from flower_cl.learners.boosters.base import Adapter, Booster
from flower_cl.learners.boosters.catboost import CatBoost
from flower_cl.learners.boosters.histogram import HistogramBoosting
from flower_cl.learners.boosters.lightgbm import LightGBM
from flower_cl.learners.boosters.xgboost import XGBoost
from flower_cl.storage.estimators import read_record, restore_estimator
from flower_cl.storage.files import Files

BOOSTERS: list[type[Booster]] = [XGBoost, LightGBM, CatBoost, HistogramBoosting]


def booster_of(estimator: Any) -> Booster | None:
    """The adapter around a booster or a user's subclass of one. None for any other estimator.

    >>> from sklearn.ensemble import HistGradientBoostingRegressor
    >>> booster_of(HistGradientBoostingRegressor()).category_setting
    'categorical_features'
    """
    for kind in type(estimator).__mro__:
        for booster in BOOSTERS:
            if f"{kind.__module__}.".startswith(f"{booster.module}."):
                return booster(estimator)
    return None


def adapter_of(estimator: Any) -> Adapter:
    """The adapter around any estimator: its booster's, or else the one for plain scikit-learn."""
    return booster_of(estimator) or Adapter(estimator)


def is_booster_error(error: Exception) -> bool:
    """Whether a boosting library defines the error's class. Some do so in a private twin."""
    return type(error).__module__.strip("_").startswith(tuple(one.module for one in BOOSTERS))


def restore_fitted(files: Files) -> Any:
    """The estimator that ``Adapter.dump`` saved among these files, or None if there is none."""
    record = read_record(files)
    for booster in BOOSTERS:
        if record is not None and (estimator := booster.restore(record, files)) is not None:
            return estimator
    return restore_estimator(files)
