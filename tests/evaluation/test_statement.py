"""A site's statement, from logs of every format, and from folders with parts missing."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from flower_cl.client.approval import Approval, Approvals, Attempt, Terms
from flower_cl.evaluation import audit_log
from flower_cl.evaluation.disclosed import EXPOSED_BY_FIELD, in_words
from flower_cl.evaluation.exposures import EXPOSURES
from flower_cl.evaluation.statement import Statement
from tests.evaluation.pages import Page, log_line
from tests.helpers import ROOT, cli

HOME = Path("state/north")
LOG = HOME / "audit.jsonl"
SITE = 'name = "north"\nstate = "state"\nmodel = "no.such:Model"\ntrain = "gone.csv"\n'
SENT = {"open", "sealed", "summed", "synthetic", "shares", "votes-summed", "votes-open"}
NASTY = "<script>\x1b[2J\u202e</script>"


def stored(number, kind, name="north"):
    return ROOT / f"tests/fixtures/format-{number}-runs/at-sites/{kind}/parties/{name}"


def write_log(*lines):
    HOME.mkdir(parents=True, exist_ok=True)
    LOG.write_text("".join(lines))


def sealed_for(*receivers, **more):
    envelope = {"ciphertext": {"array": "0"}, "keys": dict.fromkeys(receivers, "00")}
    return log_line("Sent", {"envelopes": [envelope]}, **more)


def page_of(source):
    done = cli("report", source, "--out", "page.html")
    assert done.exit_code == 0, done.stderr
    return Page("page.html")


def test_every_field_with_an_exposure_is_a_known_one():
    assert set(EXPOSED_BY_FIELD.values()) <= EXPOSURES.keys()
    assert all(in_words(*field.split(".")) for field in EXPOSED_BY_FIELD)


@pytest.mark.parametrize("number", [2, 3, 4, 5])
@pytest.mark.parametrize(
    ("kind", "name", "method"),
    [
        ("predictions", "north", "prediction-sharing"),
        ("labels", "lab", "label-sharing"),
        ("private-summed", "east", "private-sharing"),  # the first party, which seals the secret
    ],
)
def test_a_log_of_an_earlier_format_is_read_whole(number, kind, name, method):
    home = stored(number, kind, name)
    statement = Statement.read(home)
    run = statement.runs[0]
    ((asked, exchange),) = run.asked
    assert (asked, statement.gaps) == (method, [])
    assert statement.period.replies == (home / "audit.jsonl").read_text().count("\n")
    exposed = statement.exposed.keys()
    is_private = method == "private-sharing"
    assert exposed & SENT == {"votes-summed" if is_private else exchange}
    assert ("unrecorded" in exposed) == (not is_private)
    assert ("columns" in exposed) == (kind == "labels")
    assert ("earlier" in exposed) == (number == 2)
    assert not exposed & {"coarse", "exact", "unknown"}
    if is_private:
        assert list(statement.peers) == ["north", "south"]
        assert statement.states == {"finished": 1, "stopped, or still going": 1}
        assert all(0 < x.epsilon < statement.allowances["epsilon"].used for x in statement.runs)


def test_the_first_release_hashed_ids_under_no_key():
    write_log(log_line("Profile", {"rows": 5, "digests": {"pool": [1]}}, format=2))
    words = page_of(HOME).words
    assert "under no key" in words
    assert "under a key only" not in words


def test_a_run_without_its_folder_has_facts_that_are_not_recorded():
    write_log(log_line("Masked", {"share": {"array": "0"}}))
    statement = Statement.read(HOME)
    assert statement.exposed.keys() & SENT == {"shares"}
    assert (statement.runs[0].asked, statement.runs[0].readers) == ([], "not recorded")
    assert "Who they were is not recorded for run 1." in page_of(HOME).words


def test_receivers_are_those_of_the_envelopes_and_not_those_of_the_config():
    config = {"request": "PredictionTerms", "method": "prediction-sharing", "exchange": "sealed"}
    config["parties"] = ["north", "south", "late", "absent"]
    key = log_line("RunKey", {"public": "00", "signature": "00"}, in_force=config)
    alone = sealed_for("north", run="b" * 12)
    write_log(key, sealed_for("north", "south"), sealed_for("north", "late"), alone)
    statement = Statement.read(HOME)
    assert statement.peers == {"late": [1], "south": [1]}
    assert statement.exposed["sealed"].runs == [1]
    assert "on-trust" not in statement.exposed


def test_each_run_says_how_it_ended():
    codes = ["approval", "refused", "exchange", "error"]
    lines = [log_line("Declined", {"code": x}, run=f"{n + 1:012}") for n, x in enumerate(codes)]
    resumed = [log_line("Declined", {"code": "error"}), log_line("Ready", {})]
    write_log(*lines, *resumed, log_line("Declined", {"code": "setup"}, run="0" * 12))
    statement = Statement.read(HOME)
    assert [run.state for run in statement.runs[:5]] == [
        *("not approved", "refused by its owner", "refused ('exchange')", "failed ('error')"),
        "stopped, or still going",
    ]
    assert sum(statement.states.values()) == 5
    assert list(statement.exposed) == ["traffic"]
    assert "requests that named no run" in page_of("state").words


def test_the_owners_answers_are_listed_and_so_are_runs_without_one(monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ada")
    approved, unasked, refused = (letter * 12 for letter in "abc")
    refusal = log_line("Declined", {"code": "refused"}, run=refused)
    write_log(sealed_for("south", run=approved), sealed_for("south", run=unasked), refusal)
    terms = Terms(method="prediction-sharing", parties=[], settings={"exchange": "sealed"}, most={})
    for run in (approved, refused):
        proposed = Approval(terms=terms, disclosure={}, synthetic=False, attempts=[Attempt(run)])
        with Approvals(HOME).editing() as approvals:
            approvals.append(proposed)
        Approvals(HOME).answer(proposed.code, approved=run == approved, shown="")
    (HOME / "approvals/torn.json").write_text("{")
    words = page_of(HOME).words
    for part in ("Approved by 'ada'", "Refused by 'ada'", "on record for run 2,", "torn.json is"):
        assert part in words


def test_every_gap_in_the_record_is_stated():
    shutil.copytree(stored(5, "private-summed"), HOME)
    lines = LOG.read_text().splitlines(keepends=True)
    array = next(x for line in lines for x in json.loads(line)["arrays"].values())
    (HOME / array).write_bytes(b"changed")
    outside = log_line("Votes", {"share": {"array": "0"}}, arrays={"0": "../../secret.npy"})
    write_log(lines[0][:40], *lines, "[]\n", outside, lines[0][:40])
    shutil.copytree(next(HOME.glob("run-*")), HOME / f"run-{'f' * 12}")
    (HOME / "tally.zip").write_bytes(b"torn")

    assert Statement.read(HOME).period.replies == len(lines)  # with the one after the torn line
    words = page_of(HOME).words
    last = len(lines) + 3
    for part in (
        f"4 of the log's lines can't be read in full: lines 1, {last - 2} to {last}.",
        f"are missing or changed, in run 1: '{array}'",
        "The log has no line of run 3",
        "tally.zip, which counts what it has let out, is damaged",
        "with its appendix and its gaps",
    ):
        assert part in words
    assert hashlib.sha256(LOG.read_bytes()).hexdigest() in words
    assert f"head -c {LOG.stat().st_size} " in words


def test_a_charge_shows_a_run_whose_log_and_folder_are_gone():
    shutil.copytree(stored(5, "private-summed"), HOME, ignore=shutil.ignore_patterns("run-*"))
    LOG.unlink()
    Path("site.toml").write_text(SITE)
    words = page_of("site.toml").words
    assert "has no audit.jsonl" in words
    assert "2 missing from the log" in words


def test_a_site_that_never_ran_gets_a_statement_without_its_rows_or_model():
    Path("site.toml").write_text(f"{SITE}[disclosure]\nmax_rows = 500\n[limits]\ndisk_mb = 7\n")
    done = cli("report", "site.toml")
    assert (done.exit_code, done.stderr) == (0, "")
    words = Page(HOME / "statement.html").words
    for part in ("no reply is on record", "0 of 500, which leaves 500", "of 7 MB", "Signature"):
        assert part in words
    assert HOME.stat().st_mode & 0o777 == 0o700


def test_names_from_the_coordinator_stay_text():
    write_log(sealed_for(NASTY), log_line("Declined", {"code": NASTY}))
    page = page_of(HOME)
    assert repr(NASTY) in page.text
    assert ("script" in page.tags, "\x1b" in page.text, "\u202e" in page.text) == (False,) * 3


def test_a_year_of_runs_reads_each_line_once_and_adds_only_a_line_for_each_run(monkeypatch):
    days = [f"2026-{month:02}-{day:02}T09:00:00Z" for month in range(1, 13) for day in range(1, 29)]
    runs = [sealed_for("south", run=f"{n:012}", time=day) for n, day in enumerate(days, 1)]
    write_log(*(line * 10 for line in runs))
    parse, parsed = audit_log._parsed, []
    monkeypatch.setattr(audit_log, "_parsed", lambda line: parsed.append(1) or parse(line))
    before, _, appendix = page_of(HOME).words.partition("Appendix: every run")
    assert len(parsed) <= 3 * 3360  # the command looks for the latest run, too
    assert "2026-01-01 09:00 UTC to 2026-12-28 09:00 UTC" in before
    assert "In runs 1 to 336" in before
    assert "000000000336" not in before
    assert all(f"{n:012}" in appendix for n in range(1, 337))
