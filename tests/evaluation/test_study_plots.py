import pandas as pd
import pytest

from flower_cl.evaluation.report.study_plots import _curves


@pytest.mark.parametrize(("metric", "bounded"), [("accuracy", True), ("R²", False)])
def test_a_wide_band_stops_at_the_metrics_bounds(metric, bounded):
    seeds = pd.DataFrame({"at": [0, 0, 9, 9], "value": [0.8, 0.8, 0.1, 0.9]})
    table = seeds.assign(
        seed=[0, 1, 0, 1], variant="all", party="north", quantity="together by steps"
    )
    low, high = _curves(table, metric).axes[0].get_ylim()
    assert (low > -0.05, high < 1.05) == (bounded, bounded)
