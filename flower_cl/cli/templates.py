"""The text files of a new project. With tables it has two parties, as plain `flwr run` does."""

SCENARIOS = {
    "prediction-sharing": """\
# The parties have the same columns, and a few labeled rows each. North farms mostly clay and
# south mostly sand, and both want to tell the soil of any field in the region.
seed = 0

[strategy]
name = "prediction-sharing"
# rounds = 3                # to set the length yourself

[data]                      # paths are relative to this file
pool = "data/pool.csv"      # unlabeled rows that every party has
test = "data/test.csv"      # only for the report
target = "soil"
id = "field"

[[party]]
name = "north"
train = "data/north.csv"
model = "sklearn.ensemble:RandomForestClassifier"
params = { n_estimators = 50 }

[[party]]
name = "south"
train = "data/south.csv"
model = "my_model:build"    # from my_model.py, beside this file
""",
    "label-sharing": """\
# The parties know different things about the same rows, and share one labelling budget.
seed = 0

[strategy]
name = "label-sharing"
oracle = "data/labels.csv"  # or "person", to fill in each batch yourself
budget = 60
batch_size = 20

[data]                      # paths are relative to this file
pool = "data/pool.csv"      # a party may name its own pool file, with its own columns
test = "data/test.csv"      # only for the report
target = "soil"
id = "field"

[[party]]
name = "lab"
columns = ["ph", "moisture", "carbon", "drainage"]
model = "my_model:build"    # its base model, from my_model.py
train = "data/lab_archive.csv"

[[party]]
name = "satellite"          # it has no base model
columns = ["slope", "greenness", "crop", "sampled"]
""",
}

MODEL = '''\
"""A party's private model: a scikit-learn or XGBoost estimator, or a torch module."""

from sklearn.linear_model import LogisticRegression


def build():
    # Tables arrive filled in, scaled and encoded. A Pipeline would get them untouched.
    return LogisticRegression(C=0.5, max_iter=1000)
'''

PYPROJECT = """\
# This makes the folder a Flower app, for `flwr run`.
[project]
name = "{name}"
version = "0.1.0"
description = "Parties that learn from each other, with flower-cl"
dependencies = []  # flower-cl comes from the environment that runs Flower

[tool.flwr.app]
publisher = "me"
fab-include = ["*.py", "*.toml"]

[tool.flwr.app.components]
serverapp = "flower_cl.apps:server_app"
clientapp = "flower_cl.apps:client_app"

[tool.flwr.app.config]
scenario = "scenario.toml"
out = ""        # empty: a new folder under runs/
seed = -1       # negative: the scenario's own
resume = false
answers = ""    # on resuming: a file with a person's labels
"""

README = """\
The files in data/ are made up. Put yours in their place, and edit scenario.toml.

    flower-cl check scenario.toml
    flower-cl run scenario.toml --out runs/first     # then open runs/first/report.html
    flower-cl predict runs/first {pool} --party NAME

With Flower's own command, give a node for each party:

    flwr run . --stream --federation-config num-supernodes={parties}
"""
