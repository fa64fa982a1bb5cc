"""flower-cl new --consortium: a hub and three sites that run on one machine as they are."""

import secrets
import socket
from contextlib import suppress
from pathlib import Path

import tomli_w

from flower_cl.cli.samples import as_csv, label_sharing_sites, prediction_sharing_sites
from flower_cl.errors import SetupError
from flower_cl.exchange.members import public_text
from flower_cl.runtime.deployment.certificates import certify, hub_folder
from flower_cl.scenario.consortium import Consortium
from flower_cl.scenario.site import Site
from flower_cl.storage.files import Files

HOST = "127.0.0.1"
PORTS = range(20_000, 30_000)
"""Below the ports that a system gives to outgoing connections, so none takes it before the hub."""
PORTS_TRIED = 100

MODELS = {
    "north": ("sklearn.ensemble:RandomForestClassifier", "n_estimators = 50"),
    "south": ("sklearn.linear_model:LogisticRegression", "C = 0.5, max_iter = 1000"),
    "west": ("sklearn.neighbors:KNeighborsClassifier", "n_neighbors = 7"),
}

CONSORTIUM = """\

# Everyone has a copy of this file. It holds no secret.
address = "{address}"    # the hub, as the sites reach it

[members]
{members}"""

SCENARIOS = {
    "prediction-sharing": """\
# The coordinator's scenario. It names no rows and no models, since each site has its own.
seed = 0

[strategy]
name = "prediction-sharing"
rounds = 3
""",
    "label-sharing": """\
# The coordinator's scenario. The sites know different things about the same fields, and share
# one labelling budget.
seed = 0

[strategy]
name = "label-sharing"
oracle = "data/labels.csv"  # or "person", to fill in each batch yourself
budget = 60
batch_size = 20
""",
}

SITE = """\
# This site's own file. Paths are relative to it, so the folder can be moved.
name = "{name}"
consortium = "consortium.toml"  # its copy of the shared file
state = "state"                 # the folder for its models, reports and logs
# approve = true                # to take part only in runs that flower-cl approve accepts

model = "{model}"
params = {{ {params} }}
"""

ROWS = {
    "prediction-sharing": """\
train = "data/train.csv"        # its own labeled rows, mostly of one soil
serves = "pool"                 # it wants to tell the soil of any field in the region

[data]
pool = "data/pool.csv"          # unlabeled rows that every site has
test = "data/test.csv"          # only for its scores
target = "soil"
id = "field"

[disclosure]
family = "prediction-sharing"   # it refuses any other kind of run
""",
    "label-sharing": """\
train = "data/train.csv"        # a few older labeled rows, for its base model

[data]
pool = "data/pool.csv"          # its own columns, of the fields that every site knows
test = "data/test.csv"          # only for its scores
target = "soil"
id = "field"

[disclosure]
family = "label-sharing"        # it refuses any other kind of run
""",
}

STEPS = """\
Start these in any order, each in a terminal of its own. Ctrl-C stops them.

    flower-cl serve consortium.toml
    flower-cl join north/site.toml
    flower-cl join south/site.toml
    flower-cl join west/site.toml

Then start a run, and use a site's new model:

    flower-cl run scenario.toml --on consortium.toml --out runs/first
    flower-cl predict north/site.toml north/data/test.csv --out predictions.csv
"""

README = f"""\
# A hub and three sites

The coordinator has consortium.toml, scenario.toml and the hub's keys in consortium.hub/. Each of
north/, south/ and west/ is a whole site, with its own key, model and made-up rows.

{STEPS}
To see who is connected, and what a site has done:

    flower-cl status consortium.toml
    flower-cl status north/site.toml

.gitignore keeps the keys, rows and state out of git. Flower reads only the .gitignore at the top
of an app, so copy it there if you put this folder inside a Flower app of your own.

## On several machines

1. In consortium.toml, set `address` to the hub's name and port as the sites reach it. Copy that
   file into each site's folder, and start `serve` again.
2. Move each site's folder to its machine, put real rows in its data/, and edit its site.toml.
3. Whoever had a folder may have kept its key, and could pose as that site. So each site deletes
   site.key, runs `flower-cl keygen site.toml`, and sends the printed line to the coordinator. The
   coordinator runs `flower-cl members consortium.toml --replace 'LINE'` for each, and sends out
   consortium.toml again.
4. The sites compare the fingerprint that `join` prints, by a route that the coordinator doesn't
   control.
"""


def consortium_files(family: str) -> Files:
    """The coordinator's and the sites' files, but for those that ``add_keys`` writes."""
    texts = {"scenario.toml": SCENARIOS[family], "README.md": README}
    for name, (model, params) in MODELS.items():
        own = SITE.format(name=name, model=model, params=params)
        texts[f"{name}/site.toml"] = own + ROWS[family]
    tables = label_sharing_sites() if family == "label-sharing" else prediction_sharing_sites()
    return {path: text.encode() for path, text in texts.items()} | as_csv(tables)


def add_keys(folder: Path, port: int) -> None:
    """Make the sites' keys and the hub's certificate, and give everyone the consortium file."""
    members = {}
    for name in MODELS:
        site = Site.read(folder / name / "site.toml")
        site.make_key()
        members[name] = public_text(site.private_key().public_key())
    path = folder / "consortium.toml"
    path.write_text(CONSORTIUM.format(address=f"{HOST}:{port}", members=tomli_w.dumps(members)))
    consortium = Consortium.read(path)
    hub_folder(consortium).mkdir(mode=0o700)
    certify(consortium, HOST)
    for name in MODELS:
        (folder / name / path.name).write_bytes(path.read_bytes())


def unused_port() -> int:
    """Find a free port on loopback. It is drawn at random, so that two projects can run at once."""
    for _ in range(PORTS_TRIED):
        port = secrets.choice(PORTS)
        with suppress(OSError), socket.socket() as probe:
            probe.bind((HOST, port))
            return port
    raise SetupError(
        f"Found no free port on {HOST} from {PORTS[0]} to {PORTS[-1]}. Check that this machine "
        "lets programs listen there."
    )
