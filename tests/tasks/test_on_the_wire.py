"""A config names its task, and is refused where its other fields are for another one."""

import pytest
from pydantic import ValidationError

from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.synthetic_pool.messages import SurveyConfig
from flower_cl.tasks.regression import Regression
from tests.cheats import AGGREGATOR

SURVEY = {"seed": 0, "task": "regression", "classes": []}
RUN = SURVEY | {"metric": "r2", "precision": "float16", "rows": 9, "steps": 1, "class_counts": True}


def test_a_config_gives_the_task_that_it_names():
    assert PredictionConfig(**RUN).kind == Regression()
    assert SurveyConfig(**SURVEY).task == "regression"


@pytest.mark.parametrize(("config", "fields"), [(PredictionConfig, RUN), (SurveyConfig, SURVEY)])
@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"classes": [0, 1]}, "classes don't fit"),
        ({"task": "classification"}, "classes don't fit"),
        ({"task": "ranking"}, "Input should be"),
    ],
)
def test_classes_must_fit_a_known_task(config, fields, change, why):
    with pytest.raises(ValidationError, match=why):
        config(**fields | change)


@pytest.mark.parametrize("change", [{"precision": "labels"}, {"aggregator": AGGREGATOR}])
def test_no_part_of_a_config_is_for_another_task(change):
    with pytest.raises(ValidationError, match="for another task"):
        PredictionConfig(**RUN | change)
