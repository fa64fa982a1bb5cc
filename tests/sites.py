"""Three sites with files of their own, on a real SuperLink with TLS and node authentication."""

import tomli_w

from flower_cl import load_scenario, simulate
from flower_cl.runtime.flower.superlink import SuperLink
from tests.helpers import cli

MARKER = "zq7private"
NET = """
from torch import nn

def build(n_features, n_classes):
    return nn.Sequential(nn.Linear(n_features, 16), nn.Dropout(0.1), nn.Linear(16, n_classes))
"""
DATA = {"pool": "data/pool.csv", "test": "data/test.csv", "target": "soil", "id": "field"}
SITES = {
    "torch": {"model": f"{MARKER}:build", "train": "data/north.csv", "torch": {"epochs": 20}},
    "sklearn": {"model": "sklearn.linear_model:LogisticRegression", "train": f"data/{MARKER}.csv"},
    "xgboost": {
        "model": "xgboost:XGBClassifier",
        "params": {"n_estimators": 10},
        "train": "data/south.csv",
    },
}


def write_sites(folder):
    """The marker is in a site's rows, in a file's name and in a model's."""
    cli("new", folder)
    (folder / f"{MARKER}.py").write_text(NET)
    rows = (folder / "data/north.csv").read_text().replace("maize", MARKER)
    (folder / f"data/{MARKER}.csv").write_text(rows)
    cli("new", other := folder.with_name("other"), "--family", "label-sharing")
    (other / "data/labels.csv").rename(folder / "data/labels.csv")
    for name, site in SITES.items():
        document = {"name": name, "state": "state", **site, "data": DATA}
        (folder / f"{name}.toml").write_text(tomli_w.dumps(document))


def embedded(folder, strategy):
    parties = [{"name": name, **site} for name, site in SITES.items()]
    document = {"strategy": strategy, "data": DATA, "party": parties}
    (folder / "scenario.toml").write_text(tomli_w.dumps(document))
    scenario = load_scenario(folder / "scenario.toml")
    return simulate(scenario.strategy, scenario.parties, workers=1)


class Deployment:
    def __init__(self, box):
        self.box, self.sites = box, box.folder / "sites"
        write_sites(self.sites)
        self.link, self.nodes = SuperLink(box, simulation=False), {}
        self.link.start()
        for name in SITES:
            self.link.register(name)
            self.start_node(name)

    def start_node(self, name):
        self.nodes[name] = self.link.start_node(name, self.sites / f"{name}.toml")

    def submit(self, strategy, out, resume=False):
        scenario = self.box.folder / "coordinator.toml"
        scenario.write_text(tomli_w.dumps({"strategy": {**strategy, "parties": list(SITES)}}))
        config = {"scenario": str(scenario), "out": str(out), "resume": resume}
        return self.link.submit("flower_cl.apps:server_app", "flower_cl.apps:client_app", config)
