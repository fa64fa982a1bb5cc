"""With no folder, ``add_handlers`` keeps all that a site must keep in one of the app's own."""

import logging
import runpy
from pathlib import Path

import pytest

from flower_cl import EmbeddedGrid, PrivateSharing, SetupError
from flower_cl.learners.model import Model
from flower_cl.storage.files import read_archive
from tests.helpers import TEST

APP = """
from flwr.clientapp import ClientApp
from flower_cl import add_handlers
from tests.helpers import POOL, trio

parties = trio(pool=POOL[:60])
app = add_handlers(ClientApp(), lambda context: parties[context.node_config["partition-id"]])
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home/.local/state/flower-cl"


def spend_eight(source):
    """Load the app anew from that file, as a new process would."""
    Path(source).parent.mkdir(parents=True, exist_ok=True)
    Path(source).write_text(APP)
    with EmbeddedGrid(runpy.run_path(source)["app"], nodes=2).running() as grid:
        PrivateSharing(parties=["a", "b"], classes=list(range(10)), epsilon=8).start(grid)


def test_the_model_is_kept_and_the_log_says_where(home, caplog):
    with caplog.at_level(logging.INFO, "flwr"):
        spend_eight("clinic/client_app.py")
    (path,) = home.glob("apps/client_app-*/a/run-*/model.zip")
    assert Model.restore(read_archive(path)).score(*TEST) > 0.5
    assert caplog.text.count(f"trained model, budget and logs in {path.parents[2]}") == 1
    assert path.parents[1].stat().st_mode & 0o077 == 0


def test_the_budget_outlasts_the_app_and_a_change_of_working_folder(monkeypatch):
    spend_eight("clinic/client_app.py")
    monkeypatch.chdir("clinic")
    with pytest.raises(SetupError, match="too little left"):
        spend_eight("client_app.py")


def test_it_outlasts_an_edit_of_an_app_that_flower_installs():
    spend_eight("flwr/apps/clinic.risk.1.0.0.0123abcd/risk/client_app.py")
    with pytest.raises(SetupError, match="too little left"):
        spend_eight("flwr/apps/clinic.risk.1.1.0.4567cdef/risk/client_app.py")


def test_other_apps_with_parties_of_the_same_names_have_their_own(home):
    spend_eight("clinic/client_app.py")
    spend_eight("farm/client_app.py")
    spend_eight("flwr/apps/clinic.risk.1.0.0.0123abcd/app/client_app.py")
    spend_eight("flwr/apps/farm.soil.1.0.0.0123abcd/app/client_app.py")
    assert len(list(home.glob("apps/*/a/budget.zip"))) == 4
