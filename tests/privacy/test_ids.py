"""Attempts to learn ids that no partner has: from a site's audit log, and by cheating."""

import json
import re
import secrets
import shutil
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from flower_cl import (
    Disclosure,
    JointScoring,
    LabelSharing,
    PredictionSharing,
    RunError,
    SetupError,
    load,
    load_scenario,
    simulate,
)
from flower_cl.cli.trained import _newest_run
from flower_cl.client.id_matching import ARCHIVE, SEQUENCE, TOPIC, MatchRecord
from flower_cl.core.settings import amended
from flower_cl.data.ids import Ids
from flower_cl.exchange.id_key import IdKey
from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.sealing import seal
from flower_cl.methods.label_sharing.messages import LabelConfig
from flower_cl.protocol.records import TEXT
from flower_cl.protocol.replies import KeyedDigests
from flower_cl.protocol.requests import Digests, Finish, Hello, MatchConfig, MatchKeys, MatchSecret
from flower_cl.runtime.job import Job
from flower_cl.storage.stores import FolderStore
from tests.cheats import Caller, delivery, listed_sites
from tests.helpers import ROOT, Wire
from tests.methods.label_sharing.helpers import QuickConsortium

pytestmark = [
    pytest.mark.usefixtures("no_reports", "small_forests"),
    pytest.mark.filterwarnings("ignore"),
]

WORLD = QuickConsortium(pool=60, ids=[f"client-{number}" for number in range(60)])
TEST = (WORLD.test[0][:60].set_axis([f"case-{x}" for x in range(60)]), WORLD.test[1][:60])
NAMES = ["a", "b", "c"]
PARTLY = {"a": slice(0, 50), "b": slice(5, 60), "c": slice(5, 55)}
ALIKE = dict.fromkeys(NAMES, slice(5, 50))
COMMON = sorted(WORLD.pool.index[5:50])
EXCHANGES = ["open", "sealed", "summed"]
BY_ID = Hello(method="label-sharing", exchange="sealed", keyed=True)
BY_COMMON_IDS = BY_ID.model_copy(update={"match": "common-ids"})


def labelers(kept, batches=ALIKE):
    return [
        amended(
            party,
            pool=WORLD.pool[kept[party.name]],
            test=tuple(part[kept[party.name]] for part in TEST),
            batch=TEST[0][batches[party.name]],
            disclosure=Disclosure(family="label-sharing", exchanges=EXCHANGES),
        )
        for party in WORLD.parties(model=None, ensemble=GaussianNB())
    ]


def predictors(kept):
    either_family = WORLD.parties(model=GaussianNB(), train=WORLD.old, ensemble=None, test=None)
    return [
        amended(x, pool=WORLD.pool[kept[x.name]], disclosure=Disclosure(exchanges=EXCHANGES))
        for x in either_family
    ]


def labeling(**settings):
    usual = {"oracle": WORLD.truth, "budget": 8, "batch_size": 8, "classes": [0, 1]}
    return LabelSharing(**{"parties": NAMES, **usual, **settings})


def predicting(**settings):
    usual = {"rounds": 1, "block": 1, "calibrate": False, "keep_own": False, "exchange": "sealed"}
    return PredictionSharing(**{"parties": NAMES, **usual, **settings})


def ids_of(values):
    return Ids.of_index(pd.Index(values), "The guesses")


# What a site's audit log shows


def what_left(home):
    """The ids that a site has sent, and every hash and digest."""
    text = (home / "audit.jsonl").read_text()
    hashes = set(re.findall(r"\b[0-9a-f]{64}\b|(?<![.\d])\b\d{15,}\b", text))
    for path in home.glob("audit/*.npy"):
        array = np.load(path)
        if array.dtype.kind in "iu" and array.itemsize == 8:
            hashes |= set(array.ravel().tolist())
    return sorted(set(re.findall(r"(?:client|case)-\d+", text))), hashes


@pytest.mark.parametrize(
    ("strategy", "parties", "error", "named"),
    [
        (predicting(match="common-ids", exchange="open"), predictors, None, []),
        (predicting(match="common-ids"), predictors, None, []),
        (predicting(match="common-ids", exchange="summed"), predictors, None, []),
        (predicting(match="id"), predictors, "other ids", []),
        (labeling(match="common-ids", exchange="open"), labelers, None, COMMON),
        (labeling(match="common-ids"), labelers, None, COMMON),
        (labeling(exchange="open"), labelers, "other ids", []),
        (labeling(), labelers, "other ids", []),
        (labeling(parties=["a"]), labelers, "only once another party has shown", []),
    ],
)
def test_no_unshared_id_leaves_nor_any_hash_that_could_be_worked_out_again(
    strategy, parties, error, named, monkeypatch
):
    # Whatever the coordinator chooses is the same both times, so a hash with no key would recur.
    monkeypatch.setattr("secrets.token_hex", lambda size: "ab" * size)
    seen = []
    for folder in ("one", "two"):
        with pytest.raises(SetupError, match=error) if error else nullcontext():
            Wire(parties(PARTLY), folder=folder).start(strategy)
        ids, hashes = what_left(Path(folder, "a"))
        assert ids == named
        seen.append(hashes)
    assert seen[0]
    assert seen[0].isdisjoint(seen[1])


@pytest.mark.parametrize("exchange", ["open", "sealed"])
def test_no_hash_of_a_batchs_ids_could_be_worked_out_again(exchange):
    wire = Wire(labelers(ALIKE, batches=PARTLY), folder="sites")
    wire.start(labeling(out="run", exchange=exchange))
    seen = []
    for _ in range(2):
        Path("sites/a/audit.jsonl").unlink()
        with pytest.raises(SetupError, match="The batch of 'b', 'c' has other ids"):
            wire.start(JointScoring(trained="run"))
        ids, hashes = what_left(Path("sites/a"))
        assert hashes
        assert not ids
        seen += hashes
    assert len(seen) == len(set(seen))


def test_the_hashes_of_a_pool_that_is_matched_by_rows_dont_cover_its_ids():
    def hashes(folder, prefix):
        pool = WORLD.pool.rename(index=lambda key: prefix + key).reset_index(names="key")
        parties = [
            amended(x, pool=pool[PARTLY[x.name]], pool_ids="key") for x in predictors(PARTLY)
        ]
        with pytest.raises(SetupError, match="other rows"):
            Wire(parties, folder=folder).start(predicting())
        return what_left(Path(folder, "a"))[1]

    first = hashes("one", "x")
    assert len(first) == 3
    assert hashes("two", "y") == first


# A coordinator that cheats


class Matcher(Caller):
    def __init__(self, grid):
        super().__init__(grid, Path("sites"))
        self.nodes = dict(zip(NAMES, grid.get_node_ids(), strict=True))

    def ask(self, name, request, sequence=0, **changes):
        return self.send(self.nodes[name], request.model_copy(update=changes), sequence)[1]

    def config(self, parties=NAMES):
        return MatchConfig(parties=parties, nonce=secrets.token_hex(16), method="label-sharing")

    def agree_key(self, parties=NAMES):
        config, first = self.config(parties), parties[0]
        keys = {name: self.ask(name, config) for name in parties}
        (envelope,) = self.ask(first, MatchKeys(keys=keys)).envelopes
        for name in parties:
            self.ask(
                name, MatchSecret(key=keys[first], delivery=delivery(envelope, first, name, 0))
            )


@pytest.fixture
def cheat():
    with listed_sites(labelers(PARTLY), audited=True) as grid:
        yield Matcher(grid)
    for name, unshared in {"a": WORLD.pool.index[:5], "b": WORLD.pool.index[55:]}.items():
        if Path("sites", name).exists():
            assert set(what_left(Path("sites", name))[0]).isdisjoint(unshared)


def label_config(common):
    usual = {"seed": 0, "classes": [0, 1], "metric": "auc", "precision": "float32"}
    signed = {"exchange": "sealed", "parties": NAMES}
    return LabelConfig(level_two="stack", match="common-ids", common=common, **usual, **signed)


def test_it_cant_claim_that_all_of_a_sites_ids_are_common(cheat):
    cheat.agree_key()
    own, theirs = (cheat.ask(name, BY_COMMON_IDS).digests.pool for name in "ab")
    everything, shared = KeyedDigests(pool=own), KeyedDigests(pool=np.intersect1d(own, theirs))
    assert cheat.ask("b", BY_COMMON_IDS, common=everything).code == "bad-request"

    as_own = cheat.ask("a", BY_COMMON_IDS, common=everything).voucher
    for_shared = cheat.ask("b", BY_COMMON_IDS, common=shared).voucher
    assert cheat.ask("a", BY_COMMON_IDS, common=shared, vouchers={"b": for_shared}).ids == COMMON

    cheat.ask("a", label_config(everything), sequence=1)
    hellos = (
        BY_ID,
        BY_COMMON_IDS.model_copy(update={"common": everything}),
        BY_COMMON_IDS.model_copy(update={"resumed": True}),
    )
    for hello in hellos:
        for vouchers in ({}, {"a": as_own}, {"b": as_own}, {"b": for_shared}):
            assert cheat.ask("a", hello, vouchers=vouchers).code == "no-partner"
    assert cheat.ask("a", BY_COMMON_IDS, vouchers={"b": for_shared}).ids is None


def test_it_cant_claim_that_a_site_is_alone_or_skip_the_key(cheat):
    for keyed in (False, True):
        profile = cheat.ask("a", BY_ID, keyed=keyed, vouchers={})
        assert profile.ids is profile.fingerprint is profile.test_fingerprint is None
        assert cheat.ask("a", BY_COMMON_IDS, keyed=keyed).digests is None
    cheat.agree_key(["a"])
    own = cheat.ask("a", BY_ID).voucher
    assert cheat.ask("a", BY_ID, vouchers={"a": own}).code == "no-partner"
    assert "a consortium file that lists only this site" in cheat.why("a")


def test_it_cant_choose_the_secret_or_be_sent_it(cheat):
    assert cheat.ask("a", cheat.config(["a", "eve"])).code == "stranger"
    config = cheat.config()
    keys = {name: cheat.ask(name, config) for name in NAMES}

    as_b = Keyring.agree("b", cheat.run, config, None).offer(None)
    assert cheat.ask("a", MatchKeys(keys=keys | {"b": as_b})).code == "bad-key"

    as_a = Keyring.agree("a", cheat.run, config, None)
    as_a.accept(keys | {"a": as_a.offer(None)}, None)
    chosen = delivery(seal(as_a, bytes(32), ["b"], SEQUENCE, TOPIC), "a", "b", 0)
    assert cheat.ask("b", MatchSecret(key=as_a.offer(None), delivery=chosen)).code == "bad-key"
    assert cheat.ask("b", MatchSecret(key=keys["a"], delivery=chosen)).code == "bad-request"
    assert cheat.ask("b", BY_COMMON_IDS).digests is None


def test_a_site_answers_a_right_and_a_wrong_guess_alike(cheat):
    cheat.agree_key()
    for guess in ("client-0", "client-999"):
        common = Digests(pool=ids_of([guess]).digests)
        assert cheat.ask("a", BY_COMMON_IDS, common=common).code == "bad-request"
        assert cheat.ask("a", label_config(common), sequence=1).code == "bad-request"


def test_the_order_of_digests_and_those_of_test_rows_tell_nothing():
    parties = [amended(x, test=(x.pool, WORLD.truth[x.pool.index])) for x in labelers(PARTLY)]
    with listed_sites(parties, audited=True) as grid:
        cheat = Matcher(grid)
        cheat.agree_key()
        digests = cheat.ask("a", BY_COMMON_IDS).digests
    assert digests.pool.tolist() == sorted(digests.pool.tolist())
    assert len(digests.test) == 50
    assert set(digests.test).isdisjoint(digests.pool)


def test_with_a_partys_key_it_can_test_guesses_as_the_manual_says(cheat):
    cheat.agree_key()
    digests = cheat.ask("a", BY_COMMON_IDS).digests.pool
    record = MatchRecord.restore(FolderStore(Path(f"sites/b/run-{cheat.run}")).read(ARCHIVE))
    guesses = ids_of(WORLD.pool.index)
    hits = np.isin(IdKey(bytes.fromhex(record.secret)).digests(guesses, "pool"), digests)
    assert set(np.array(guesses.values)[hits]) == set(WORLD.pool.index[:50])


# Parties that are alone, away or dismissed


def test_a_party_labels_alone_only_where_it_knows_that_it_is_alone():
    alone = labelers(ALIKE)[:1]
    assert len(simulate(labeling(parties=["a"]), alone).queried) == 8
    with listed_sites(alone, audited=True) as grid:
        labeling(parties=["a"]).start(grid)
    assert what_left(Path("sites/a"))[0] == COMMON


def test_a_party_that_is_dismissed_for_its_pool_has_named_no_id():
    with pytest.warns(UserWarning, match="goes on without these:\n'a'"):
        Wire(labelers(ALIKE | {"a": PARTLY["a"]}), folder="sites").start(labeling(quorum=2))
    assert [what_left(Path("sites", name))[0] for name in NAMES] == [[], COMMON, COMMON]


@pytest.mark.parametrize("impostor", ["a", "c"])
def test_a_key_that_the_others_refuse_is_blamed_on_its_owner(impostor):
    with listed_sites(labelers(ALIKE), impostor=impostor, audited=True) as grid:
        with pytest.raises(SetupError, match=f"'{impostor}' has a key that the others refuse"):
            labeling().check(grid)
        with pytest.warns(UserWarning, match=f"goes on without these:\n'{impostor}'"):
            labeling(quorum=2).check(grid)


def test_a_party_that_sends_false_ids_is_found_out():
    def lies(name, request, reply):
        if name == "a" and getattr(reply, "ids", None):
            return reply.model_copy(update={"ids": reply.ids[::-1]})
        return None

    with pytest.raises(SetupError, match="'a' sent other ids than its partners did"):
        Wire(labelers(ALIKE), lies).start(labeling())


def stops_at(kind):
    def tamper(name, request, reply):
        if isinstance(request, kind):
            raise KeyboardInterrupt

    return tamper


@pytest.mark.parametrize(("match", "kept"), [("id", ALIKE), ("common-ids", PARTLY)])
def test_a_run_resumes_with_one_party_once_a_partner_has_vouched(match, kept):
    strategy = labeling(match=match, quorum=1, wait=0, out="run")
    parties = labelers(kept)
    with pytest.raises(KeyboardInterrupt):
        Wire(parties, stops_at(Finish), folder="run/parties").start(strategy)

    renamed = amended(parties[0], pool=parties[0].pool.rename(index={"client-7": "client-99"}))
    with pytest.raises(RunError):
        Wire([renamed], folder="run/parties").start(amended(strategy, resume=True))
    assert what_left(Path("run/parties/a"))[0] == COMMON

    Wire(parties[:1], folder="run/parties").start(amended(strategy, resume=True))
    assert load("run").scores["together"].dropna().index.tolist() == ["a"]


def test_a_run_that_is_killed_at_any_step_of_the_matching_resumes_to_the_same_numbers():
    def run(out, last_message=None, **settings):
        messages = count(1)

        def tamper(name, request, reply):
            if next(messages) == last_message:
                raise KeyboardInterrupt

        wire = Wire(labelers(PARTLY)[:2], tamper, folder=f"{out}/parties")
        wire.start(labeling(match="common-ids", parties=["a", "b"], out=out, **settings))
        result = load(out)
        return [type(x) for _, x, _ in wire.log], result.queried, result.scores.together

    kinds, queried, scores = run("calm")
    # Each kill comes in the resume after the one before: first before the config, and then after.
    steps = range(1, kinds.index(LabelConfig) + 2)
    for step in [*steps, kinds.index(Finish), *steps[:-3]]:
        with pytest.raises(KeyboardInterrupt):
            run("killed", step, resume=True)
    _, queried_now, scores_now = run("killed", resume=True)
    assert (queried_now, scores_now.tolist()) == (queried, scores.tolist())


def test_public_key_work_grows_in_line_with_the_parties(monkeypatch):
    pairs = set()
    secret_with = Keyring.secret_with

    def counted(keyring, other):
        pairs.add((keyring.name, other))
        return secret_with(keyring, other)

    monkeypatch.setattr(Keyring, "secret_with", counted)
    parties = [amended(predictors(ALIKE)[0], name=f"p{number}") for number in range(12)]
    wire = Wire(parties)
    with wire.running():
        predicting(parties=[x.name for x in parties], match="id", exchange="open").check(wire)
    assert len(pairs) == 2 * 12 - 1
    assert len(wire.exchanged(MatchKeys)) == 1


def test_scoring_a_batch_doesnt_make_an_old_run_the_newest():
    wire = Wire(labelers(ALIKE), folder="sites")
    for out in ("old", "new"):
        wire.start(labeling(out=out))
    wire.start(JointScoring(trained="old"))
    newest = json.loads(Path("new/run.json").read_text())["run"]
    assert _newest_run(Path("sites/a"), None).name == f"run-{newest}"


# Runs that were stored with digests under no key


def stored(state, name):
    folder = ROOT / "tests/fixtures/format-2-runs"
    for path in [*folder.glob("*.csv"), folder / f"{name}.toml"]:
        shutil.copy(path, ".")
    shutil.copytree(folder / state / name, "run")
    scenario = load_scenario(f"{name}.toml")
    return amended(scenario.strategy, parties=[x.name for x in scenario.parties]), scenario.parties


def has_no_unkeyed_hash(wire):
    sent = "".join(message.content.config_records[TEXT]["body"] for message in wire.raw)
    pools = [ids_of(pd.read_csv(path)["field"]) for path in Path().glob("pool*.csv")]
    hashes = [str(x) for ids in pools for x in (ids.fingerprint, *ids.digests)]
    return bool(hashes) and not any(x in sent for x in hashes)


@pytest.mark.parametrize("name", ["predictions-common-ids", "labels-common-ids"])
def test_a_stored_run_resumes_and_its_digests_stay_home(name):
    strategy, parties = stored("stopped", name)
    job = Job.assemble(strategy, parties).in_folder(Path("run"), resume=True)
    wire = Wire(job.parties, folder="run/parties")
    wire.start(job.strategy)
    assert load("run").scores["together"].notna().all()
    assert has_no_unkeyed_hash(wire)


def test_a_stored_run_scores_a_batch_and_is_carried_on():
    strategy, parties = stored("finished", "labels-common-ids")
    batch = pd.read_csv("pool.csv", index_col="field")[:7]
    parties = [amended(x, batch=batch) for x in Job.assemble(strategy, parties).parties]
    wire = Wire(parties, folder="run/parties")
    wire.start(JointScoring(trained="run"))
    assert [len(pd.read_csv(x)) for x in Path("run").rglob("scores-*.csv")] == [7, 7]
    wire.start(amended(strategy, start_from="run", budget=24, out="next"))
    assert len(pd.read_csv("next/labels.csv")) == 24
    assert has_no_unkeyed_hash(wire)
