"""Trackers, against the real TensorBoard and MLflow. Flower's engines are in tests/runtime/."""

import os
import shutil
import sqlite3
import sys
from functools import partial
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flower_cl import Disclosure, LabelSharing, Party, PredictionSharing, SetupError, load, simulate
from flower_cl.cli.display import progress
from flower_cl.runtime.study import Trial
from flower_cl.storage.files import read_json
from tests.helpers import POOL, ROOT, TEST, Wire, cli, own, run
from tests.methods.label_sharing.helpers import LightConsortium

BOTH = ["tensorboard", "mlflow"]
PAIR = ROOT / "simulations/pair.toml"


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """MLflow takes seconds to make its tables."""
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db").search_experiments()
    return folder / "mlflow.db"


@pytest.fixture
def store(empty_store, tmp_path, monkeypatch):
    path = shutil.copy(empty_store, tmp_path / "chosen.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{path}")
    yield mlflow.MlflowClient()
    assert mlflow.active_run() is None


def pair(names="ab", **shared):
    return [
        Party(name, GaussianNB(var_smoothing=0.1), own(i), pool=POOL[:60], test=TEST, **shared)
        for i, name in enumerate(names)
    ]


def tracked(trackers, parties=None, **options):
    strategy = PredictionSharing(rounds=2, block=1, keep_own=False, trackers=trackers)
    return simulate(strategy, parties or pair(), **options)


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("flower_cl.runtime.simulation.write_report_if_possible", lambda *_: None)


def in_tensorboard(folder):
    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return {
        tag: [(point.step, point.value) for point in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def in_mlflow(client, run_id=None):
    if run_id is None:
        [only] = client.search_runs(["0"])
        run_id = only.info.run_id
    return {
        key: sorted((point.step, point.value) for point in client.get_metric_history(run_id, key))
        for key in client.get_run(run_id).data.metrics
    }


def assert_shows(charts, result):
    """Every figure of the run, once, and nothing else."""
    expected = {"steps": list(result.history.groupby("round")["steps"].first().items())}
    for party, rows in result.history.set_index("round").groupby("party"):
        for figure in ("validation", "test", "bytes_sent", "bytes_received"):
            expected[f"{figure}/{party}"] = list(rows[figure].dropna().items())
        for score in ("alone", "together"):
            final = result.summary["parties"][party][score]
            expected[f"final_{score}/{party}"] = [(result.summary["rounds"], final)]
    assert charts.keys() == expected.keys()
    for chart, points in expected.items():
        assert charts[chart] == [(step, pytest.approx(x, rel=1e-6)) for step, x in points]


def stop_in(number):
    def stop(record):
        if record["round"] == number:
            raise KeyboardInterrupt

    return stop


def test_all_three_get_the_runs_figures_as_each_round_ends(store):
    records = []
    visible = []

    def look(record):
        for charts in (in_tensorboard("run/tensorboard"), in_mlflow(store)):
            visible.append((record["round"], charts["test/b"][-1][0]))

    result = tracked([*BOTH, "tensorboard", records.append, look], out="run")

    table = pd.DataFrame(records)
    assert set(table.pop("run")) == {read_json(Path("run/run.json"))["run"]}
    assert set(table.pop("rounds")) == {2}
    pd.testing.assert_frame_equal(table, result.history.dropna(axis=1, how="all"))
    assert set(visible) == {(0, 0), (1, 1), (2, 2)}
    assert_shows(in_tensorboard("run/tensorboard"), result)
    assert_shows(in_mlflow(store), result)
    [logged] = store.search_runs(["0"])
    assert (logged.info.run_name, logged.info.status) == ("run", "FINISHED")
    assert logged.data.params.items() >= {"rounds": "2", "metric": "accuracy"}.items()
    assert not Path("mlflow.db").exists()


def test_a_resume_continues_the_same_logs_with_no_point_twice(store):
    with pytest.raises(KeyboardInterrupt):
        tracked([*BOTH, stop_in(1)], out="run")
    assert store.search_runs(["0"])[0].info.status == "KILLED"
    Path("run/checkpoint.zip").unlink(missing_ok=True)  # so that logged rounds are repeated
    [events] = Path("run/tensorboard").iterdir()
    events.write_bytes(events.read_bytes()[:-9])

    for _ in range(2):
        result = tracked(BOTH, out="run", resume=True)
        assert_shows(in_tensorboard("run/tensorboard"), result)
        assert_shows(in_mlflow(store), result)
    assert store.search_runs(["0"])[0].info.status == "FINISHED"


def test_a_library_that_is_added_on_a_resume_gets_the_earlier_rounds(monkeypatch):
    monkeypatch.setattr(PredictionSharing, "_checkpoint_seconds", 0.0)
    parties = pair(["=a", "007"])
    with pytest.raises(KeyboardInterrupt):
        tracked([stop_in(1)], parties, out="run")
    records = []
    result = tracked(["tensorboard", records.append], parties, out="run", resume=True)
    assert_shows(in_tensorboard("run/tensorboard"), result)
    assert [record["round"] for record in records] == [2, 2]

    shutil.rmtree("run/tensorboard")
    tracked(["tensorboard"], parties, out="run", resume=True)
    assert_shows(in_tensorboard("run/tensorboard"), result)


@pytest.mark.parametrize(
    ("exchange", "disclosure"), [("open", Disclosure(scores=False)), ("summed", Disclosure())]
)
def test_withheld_scores_are_absent(exchange, disclosure):
    records = []
    trackers = ["tensorboard", records.append]
    strategy = PredictionSharing(
        rounds=1, block=1, keep_own=False, exchange=exchange, trackers=trackers
    )
    simulate(strategy, pair("abc", disclosure=disclosure), out="run")
    figures = {"steps", "bytes_sent", "bytes_received"}
    keys = {"run", "round", "rounds", "party", *figures}
    assert [set(record) for record in records] == 6 * [keys]
    assert {chart.partition("/")[0] for chart in in_tensorboard("run/tensorboard")} == figures


@pytest.mark.usefixtures("small_forests")
def test_label_sharing_is_tracked():
    world = LightConsortium(pool=40)
    strategy = LabelSharing(oracle=world.truth, budget=10, trackers=["tensorboard"])
    result = simulate(strategy, world.parties()[:2], out="run")
    charts = in_tensorboard("run/tensorboard")
    assert charts["labels"] == [(0, 0), (1, 10)]
    scores = result.summary["parties"]["a"]
    assert charts["alone/a"][-1] == (1, pytest.approx(scores["alone"]))
    assert charts["final_standalone/a"] == [(1, pytest.approx(scores["standalone"]))]


def test_in_ones_own_serverapp_a_party_that_is_left_out_shows():
    def drop(name, request, reply):
        return False if name == "b" and len(records) == 2 else None

    records = []
    trackers = ["tensorboard", records.append]
    strategy = PredictionSharing(parties=["a", "b"], rounds=1, quorum=1, wait=0, trackers=trackers)
    with pytest.warns(UserWarning, match="no out"):
        Wire(pair(), tamper=drop).start(strategy)
    assert ["left_out" in record for record in records] == [False, False, False, True]
    [folder] = Path("runs/tensorboard").iterdir()
    assert in_tensorboard(folder)["left_out/b"] == [(1, 1)]


def test_a_simulation_with_no_out_keeps_its_log_and_says_where():
    with pytest.warns(UserWarning, match="no out.*runs.tensorboard"):
        result = tracked(["tensorboard"])
    [folder] = Path("runs/tensorboard").iterdir()
    assert_shows(in_tensorboard(folder), result)


@pytest.mark.parametrize("kind", ["database", "folder"])
def test_any_legal_name_has_its_own_chart(kind, store, monkeypatch):
    if kind == "folder":
        monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("folder").absolute().as_uri())
    names = ["a&b", "a+b", "a_b", "..", "/x//", "銀" * 100]
    strategy = PredictionSharing(rounds=1, block=1, keep_own=False, trackers=BOTH)
    result = simulate(strategy, pair(names), out="run")
    assert_shows(in_tensorboard("run/tensorboard"), result)
    charts = in_mlflow(mlflow.MlflowClient())
    finals = [points[0][1] for chart, points in charts.items() if chart.startswith("final_tog")]
    assert sorted(finals) == sorted(result.scores["together"])


def test_the_users_active_run_is_used_and_left_open_and_a_second_run_is_nested(store):
    with mlflow.start_run(experiment_id=store.create_experiment("mine")) as mine:
        mlflow.log_param("seed", "my own")
        first = tracked(["mlflow"])
        second = tracked(["mlflow"], pair("cd"))
        assert mlflow.active_run().info.run_id == mine.info.run_id
    child, parent = store.search_runs([mine.info.experiment_id])
    assert parent.data.params["seed"] == "my own"
    assert child.data.tags["mlflow.parentRunId"] == mine.info.run_id
    assert_shows(in_mlflow(store, mine.info.run_id), first)
    assert_shows(in_mlflow(store, child.info.run_id), second)


def test_a_failed_run_shows_so_in_the_users_experiment(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "banks")

    class Failing(PredictionSharing):
        def aggregate_evaluate(self, server_round, replies):
            return 1 / 0

    with pytest.raises(ZeroDivisionError):
        Wire(pair()).start(Failing(parties=["a", "b"], rounds=1, trackers=["mlflow"]))
    [logged] = store.search_runs([store.get_experiment_by_name("banks").experiment_id])
    assert logged.info.status == "FAILED"


def test_a_function_that_fails_warns_once_and_harms_nobody():
    called = []

    def broken(record):
        called.append(record.pop("party"))
        raise OSError("no network")

    records = []
    with pytest.warns(UserWarning, match="'broken' failed.*OSError: no network") as warned:
        result = tracked([broken, records.append])
    assert len(warned) == 1
    assert called == [record["party"] for record in records] == list(result.history["party"])


def test_libraries_that_fail_for_a_while_warn_and_catch_up(store):
    def alter(statement):
        database = sqlite3.connect("chosen.db")
        database.execute(statement)
        database.close()

    def disturb(record):
        if (record["round"], record["party"]) == (0, "a"):
            alter("ALTER TABLE latest_metrics RENAME TO hidden")
        if (record["round"], record["party"]) == (1, "a"):
            alter("ALTER TABLE hidden RENAME TO latest_metrics")
            Path("run/tensorboard").unlink()

    Path("run").mkdir()
    Path("run/tensorboard").touch()
    with pytest.warns(UserWarning, match="The tracker") as warned:
        result = tracked([*BOTH, disturb], out="run")
    assert [str(x.message).split("'")[1] for x in warned] == BOTH
    assert_shows(in_tensorboard("run/tensorboard"), result)
    assert_shows(in_mlflow(store), result)


@pytest.mark.parametrize(
    ("trackers", "message"),
    [
        (["tensorbord"], "Did you mean 'tensorboard'"),
        (["MLflow"], "Did you mean 'mlflow'"),
        (["wandb"], "Choose from 'tensorboard', 'mlflow'"),
        ([[]], "neither a tracker's name nor a function"),
        ("mlflow", "must be a list"),
        (print, "must be a list"),
    ],
)
def test_what_is_no_tracker_is_refused(trackers, message):
    with pytest.raises(SetupError, match=message):
        PredictionSharing(trackers=trackers)


@pytest.mark.parametrize("engine", ["embedded", "flower", "rehearsal"])
@pytest.mark.parametrize("library", BOTH)
def test_a_missing_library_is_refused_before_anything_starts(library, engine, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(SetupError, match=rf"pip install '\.\[{library}\]'"):
        tracked([library], engine=engine, out="run")
    assert not Path("run/run.json").exists()


def test_a_scenario_names_trackers_and_the_bar_counts_the_rounds():
    Path("watching.py").write_text("def note(record):\n print('saw', record['round'])")
    changes = [f"python_path=['{Path.cwd()}']", "rounds=1", "block=2", "keep_own=false"]
    command = ["run", PAIR, "--out", "run", *(f"--set={change}" for change in changes)]
    done = cli(*command, "--set", "trackers=['watching:note']")
    assert "saw 1" in done.output
    assert "1/1" in done.stderr
    again = cli(*command, "--set", "trackers=tensorboard", "--resume")
    assert "1/1" in again.stderr
    assert_shows(in_tensorboard("run/tensorboard"), load("run"))


def test_the_bar_stays_where_a_run_stopped(capsys):
    with pytest.raises(KeyboardInterrupt), progress("round") as bar:
        tracked([bar, stop_in(1)])
    assert "1/2" in capsys.readouterr().err


def test_a_study_keeps_its_runs_when_trackers_are_added():
    trial = partial(Trial, PAIR, seed=0, variant={})
    assert trial({"trackers": ["mlflow"]}).name == trial({}).name


BY_DEFAULT = """
import sys

def forbid(event, arguments):
    if event in {"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"}:
        print("called out", arguments)
        raise OSError("no network")

sys.addaudithook(forbid)

from sklearn.naive_bayes import GaussianNB
from flower_cl import Party, PredictionSharing, simulate

rows = [[float(x)] for x in range(20)]
parties = [Party(name, GaussianNB(), (rows, 10 * [0] + 10 * [1])) for name in "ab"]
simulate(PredictionSharing(rounds=1, trackers=["tensorboard", "mlflow"]), parties, rows)
print("telemetry", sys.modules["mlflow.telemetry"].get_telemetry_client())
print("torch", "torch" in sys.modules)
"""


def test_by_default_the_logs_are_local_and_nothing_calls_out_or_needs_torch(empty_store):
    shutil.copy(empty_store, "mlflow.db")
    # MLflow keeps quiet by itself where it sees the variables of pytest or of CI.
    env = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), "PYTHONPATH": str(ROOT)}
    done = run(sys.executable, "-c", BY_DEFAULT, env=env)
    assert done.stdout == "telemetry None\ntorch False\n", done.stderr
    charts = in_mlflow(mlflow.MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db"))
    assert charts["steps"] == [(0, 0), (1, 150)]
