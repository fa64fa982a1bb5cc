"""The text files of a new project, for tables, texts and images.

A project of tables has two parties, because plain ``flwr run`` simulates two nodes.
"""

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
# This makes the folder a Flower app, for `flwr run` and `flwr app publish`.
[project]
name = "{name}"
version = "0.1.0"
description = "Parties that learn from each other, with flower-cl"
readme = "README.md"
license = {{ file = "LICENSE" }}
dependencies = ["flwr>={flower}"]  # flower-cl comes from the environment that runs Flower

[tool.uv]
exclude-dependencies = ["flwr"]  # or Flower would download its own dependencies for each run

[tool.flwr.app]
publisher = "me"  # to publish, your Flower account's name
fab-format-version = 1
flwr-version-target = "{flower}"
fab-include = ["*.py", "*.toml", "LICENSE"]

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
# {name}

Parties with private models learn from each other. Install flower-cl to run this.
{needs}
The files in data/ are made up. Put yours in their place, and edit scenario.toml.

    flower-cl check scenario.toml
    flower-cl run scenario.toml --out runs/first     # then open runs/first/report.html
    flower-cl predict runs/first {pool} --party NAME

With Flower's own command, give a node for each party:

    flwr run . --stream --federation-config num-supernodes={parties}

## Publishing

`flwr app publish` uploads the code and the settings, and none of what .gitignore lists. So whoever
gets the app brings their own data/. Before you publish:

- Choose a licence, and put its text in LICENSE. As it is, that file grants nothing.
- In pyproject.toml, set `publisher` and `description`.
"""

LICENSE = """\
All rights reserved. The authors have not chosen a licence for this project yet.
"""

GITIGNORE = """\
# Git, `flwr build` and `flwr app publish` all leave these out.

# Rows, and what runs and sites have learned from them
data/
runs/
state/
*.csv
*.json
*.jsonl

# Private keys
*.key
*.key.*
*.hub/

*.fab
__pycache__/
"""

TEXT_SCENARIO = """\
# Three kinds of text model learn together. Each party has a few labeled texts.
seed = 0

[strategy]
name = "prediction-sharing"
rounds = 2                  # brief, for a first look. Without these three keys it learns more.
block = 10
batch_size = 16

[data]                      # paths are relative to this file
pool = "data/pool.csv"      # unlabeled texts that every party has
test = "data/test.csv"      # only for the report
text_column = "message"
target = "topic"
id = "ticket"

[[party]]
name = "north"
train = "data/north.csv"
model = "my_model:word_counts"  # from my_model.py, beside this file

[[party]]
name = "south"
train = "data/south.csv"
model = "my_model:embeddings"

[[party]]
name = "west"
train = "data/west.csv"
validation = "data/west_validation.csv"  # without one, it trains several times to score itself
model = "my_model:fine_tuned"
torch = { inputs = "my_model:tokenise", epochs = 30, optimizer_params = { lr = 5e-4 } }
"""

TEXT_MODEL = '''\
"""The parties' private models. Each gets its texts as a list of strings."""

from functools import cache, lru_cache

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, logging

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"  # a name on huggingface.co, or a folder

logging.set_verbosity_error()  # it would report the new head each time that a model is built
logging.disable_progress_bar()


def word_counts():
    return make_pipeline(TfidfVectorizer(), LogisticRegression(C=10))


def embeddings():
    return make_pipeline(FunctionTransformer(embed), LogisticRegression(C=10))


def fine_tuned(n_classes):
    # Only its first layer, so that a CPU is enough. With a GPU, leave out num_hidden_layers.
    net = AutoModelForSequenceClassification.from_pretrained(
        PRETRAINED, num_labels=n_classes, num_hidden_layers=1
    )
    net.get_input_embeddings().requires_grad_(False)
    return net


def tokenise(texts):
    return tokenizer()(texts, padding=True, truncation=True, max_length=128, return_tensors="pt")


def embed(texts):
    return np.array([embedding(text) for text in texts])


@lru_cache(maxsize=50_000)  # every refit asks for the same texts
def embedding(text):
    with torch.inference_mode():
        tokens = encoder()(**tokenise([text])).last_hidden_state[0]
    return torch.nn.functional.normalize(tokens.mean(dim=0), dim=0).numpy()


@cache
def tokenizer():
    return AutoTokenizer.from_pretrained(PRETRAINED)


@cache
def encoder():
    return AutoModel.from_pretrained(PRETRAINED).eval()
'''

IMAGE_SCENARIO = """\
# A pretrained backbone and a small net learn together, each at its own resolution.
seed = 0

[strategy]
name = "prediction-sharing"
rounds = 3

[data]                      # paths are relative to this file
pool = "data/pool"          # a folder of unlabeled images that every party has
test = "data/test"          # a folder for each class, only for the report

[[party]]
name = "north"
train = "data/north"        # a folder for each class
model = "my_model:backbone" # from my_model.py, beside this file

[[party]]
name = "south"
train = "data/south"
validation = "data/south_validation"  # without one, it trains several times to score itself
model = "my_model:small_net"
torch = { inputs = "my_model:in_gray", inputs_params = { side = 16 } }
"""

IMAGE_MODEL = '''\
"""The parties' private models. Each gets a list of Pillow's images: upright, RGB, of any size."""

from functools import cache, lru_cache

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn
from transformers import AutoModel, logging

PRETRAINED = "microsoft/resnet-50"  # a name on huggingface.co, or a folder
SIDE = 64  # it was trained at 224, which is better for photos, and slower
MEAN = torch.tensor([0.485, 0.456, 0.406])
SPREAD = torch.tensor([0.229, 0.224, 0.225])

logging.set_verbosity_error()  # it would report the head that is left out
logging.disable_progress_bar()


def backbone():
    return make_pipeline(FunctionTransformer(embed), StandardScaler(), LogisticRegression(C=0.05))


def small_net(n_classes):
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.AdaptiveMaxPool2d(1)),
        *(nn.Flatten(), nn.Linear(32, n_classes)),
    )


def in_gray(images, side):
    sized = [image.convert("L").resize((side, side)) for image in images]
    return torch.tensor(np.array(sized)).unsqueeze(1) / 255


def embed(images):
    return np.array([embedding(image.resize((SIDE, SIDE)).tobytes()) for image in images])


@lru_cache(maxsize=20_000)  # every refit asks for the same images
def embedding(rgb):
    pixels = torch.tensor(np.frombuffer(rgb, np.uint8)).reshape(1, SIDE, SIDE, 3) / 255
    with torch.inference_mode():
        features = encoder()(((pixels - MEAN) / SPREAD).permute(0, 3, 1, 2)).pooler_output
    return features.flatten().numpy()


@cache
def encoder():
    return AutoModel.from_pretrained(PRETRAINED).eval()
'''

NEEDS = """\
The models need torch and transformers, and download their weights from huggingface.co once.
"""
