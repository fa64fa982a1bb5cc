"""Any damaged or missing file of a stopped run gives recovery, or a remedy that works."""

import shutil
import warnings
from pathlib import Path

import pytest
from sklearn.naive_bayes import GaussianNB

from flower_cl import LabelSharing, Party, PredictionSharing, RunError, load, simulate
from flower_cl.storage.files import read_archive, write_archive
from tests.helpers import POOL, TEST, Consortium, Wire, own, same_scores

HARMS = {
    "deleted": None,
    "cut": lambda content: content[: len(content) // 2],
    "flipped": lambda content: content[:-40] + bytes([content[-40] ^ 0x40]) + content[-39:],
}


def start(out, exchange, stop=False, **settings):
    def interrupt(name, request, reply):
        if stop and name == "c" and getattr(request, "ahead", None) == [2, 2]:
            raise KeyboardInterrupt

    model = GaussianNB(var_smoothing=0.1)
    parties = [
        Party(name, model, own(i), pool=POOL[:64], test=(TEST[0][:30], TEST[1][:30]))
        for i, name in enumerate("abc")
    ]
    strategy = PredictionSharing(
        parties=list("abc"), rounds=2, block=1, validation_share=0, exchange=exchange, out=out,
        keep_own=False, **settings,
    )  # fmt: skip
    Wire(parties, interrupt, folder=f"{out}/parties").start(strategy)
    return load(out)


def harmed(folder, name, harm):
    copy = Path(shutil.copytree(folder, f"{harm}-{name}".replace("/", "-")))
    path = copy / name
    if HARMS[harm]:
        path.write_bytes(HARMS[harm](path.read_bytes()))
    else:
        path.unlink()
    return copy


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("exchange", "harm"), [("open", "cut"), ("sealed", "deleted"), ("summed", "flipped")]
)
def test_a_stopped_run_ends_as_an_unharmed_one_does(exchange, harm):
    expected = start("whole", exchange)
    with pytest.raises(KeyboardInterrupt):
        start("stopped", exchange, stop=True)
    stopped = Path("stopped")
    files = [*stopped.glob("[a-z]*.*"), *stopped.glob("parties/a/run-*/turn-*")]
    assert len(files) >= 5

    refusals = []
    for path in files:
        folder = harmed(stopped, str(path.relative_to(stopped)), harm)
        try:
            result = start(folder, exchange, resume=True)
        except RunError as error:
            refusals.append(str(error))
            (folder / "checkpoint.zip").unlink()
            result = start(folder, exchange, resume=True)
        same_scores(result, expected)
    assert len(refusals) < len(files) - 2  # the coordinator's own three files are recovered
    assert all("delete checkpoint.zip and resume" in refusal for refusal in refusals)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("harm", ["cut", "deleted"])
def test_a_finished_run_gets_its_results_and_models_back(harm):
    expected = start("whole", "open")
    for name in ("summary.json", "metrics.csv", "run.json"):
        same_scores(start(harmed("whole", name, harm), "open", resume=True), expected)

    (model,) = Path("whole").glob("parties/a/run-*/model.zip")
    folder = harmed("whole", str(model.relative_to("whole")), harm)
    (folder / "summary.json").unlink()
    again = start(folder, "open", resume=True).models["a"]
    assert (again.predict_proba(POOL) == expected.models["a"].predict_proba(POOL)).all()


def test_a_party_whose_checkpoint_lacks_its_scores_does_not_silently_start_again():
    with pytest.raises(KeyboardInterrupt):
        start("stopped", "open", stop=True)
    for path in Path("stopped").glob("parties/a/run-*/turn-*"):
        files = read_archive(path)
        del files["client/scores.json"]
        write_archive(path, files)
    with pytest.raises(RunError):
        start("stopped", "open", resume=True)
    assert "lacks 'scores.json'" in Path("stopped/parties/a/last_error.txt").read_text()


def test_a_mistyped_folder_warns_before_any_label_is_bought():
    world = Consortium(pool=40)
    strategy = LabelSharing(oracle=world.oracle, budget=10)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "There is no run")
        with pytest.raises(UserWarning, match=r"no run in .*mistyped to resume"):
            simulate(strategy, world.parties(), out="mistyped", resume=True)
    assert world.asked == []
