"""The parts of prediction sharing's mathematics that differ by task, and the table of them."""

from flower_cl.methods.prediction_sharing.by_task.base import TaskMaths
from flower_cl.methods.prediction_sharing.by_task.classification import OfProbabilities
from flower_cl.methods.prediction_sharing.by_task.columns import OfColumns, OfLabels
from flower_cl.methods.prediction_sharing.by_task.regression import OfNumbers
from flower_cl.methods.prediction_sharing.by_task.survival import OfCurves

MATHS: dict[str, TaskMaths] = {
    "classification": OfProbabilities(),
    "regression": OfNumbers(),
    "multi-label": OfLabels(),
    "multi-output": OfColumns(),
    "survival": OfCurves(),
}
