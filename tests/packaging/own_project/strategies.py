import json
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg, Result

import flower_cl

app = ServerApp()


@app.main()
def main(grid, context):
    start = ArrayRecord([np.zeros(1)])
    averaged = FedAvg(fraction_evaluate=0).start(grid, start, num_rounds=1)
    shared = flower_cl.PredictionSharing(parties=["p0", "p1"], rounds=2).start(grid)
    findings = {
        "package": flower_cl.__file__,
        "averaged": averaged.arrays.to_numpy_ndarrays()[0].item(),
        "is_result": isinstance(shared, Result),
        **shared.evaluate_metrics_clientapp[2],
    }
    Path("findings.json").write_text(json.dumps(findings))
