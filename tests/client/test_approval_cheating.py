"""A coordinator that tries to get more from a site than its owner has approved."""

import secrets
from dataclasses import replace

import pytest

from flower_cl import Disclosure, JointScoring, LabelSharing, Limits, RunError
from flower_cl.client.approval import (
    MOST_REPEATS,
    MOST_WAITING,
    Approvals,
    waiting_proposals,
)
from flower_cl.methods.joint_scoring.messages import LevelOneRequest, ScoringConfig
from flower_cl.methods.prediction_sharing.messages import (
    Incoming,
    Outgoing,
    PredictionConfig,
    TrainRequest,
)
from flower_cl.methods.private_sharing.messages import PrivateConfig, ReserveRequest, VoteRequest
from flower_cl.methods.synthetic_pool.messages import SurveyConfig, SurveySum
from flower_cl.privacy.budget import Budget
from flower_cl.protocol.proposal import LEFT_OPEN
from flower_cl.protocol.replies import Declined, Profile, Refusal, RunKey, Sent
from flower_cl.protocol.requests import (
    Cancel,
    Finish,
    Hello,
    MatchConfig,
    MatchKeys,
    PeerKeys,
    Renewal,
    Save,
    WithKeys,
)
from flower_cl.storage.stores import FolderStore
from tests.cheats import Caller
from tests.client.owners import (
    ABC,
    AT_ONCE,
    STATE,
    Owned,
    answered_proposals,
    brief,
    private,
    sites,
)
from tests.helpers import contents
from tests.methods.label_sharing.helpers import LightConsortium

HOME = STATE / "a"
WAITS = Declined(code="approval")
REFUSED = Declined(code="refused")


class Cheat(Caller):
    """Knows the honest ``hello`` and ``config`` of a strategy, and sends site "a" what it likes."""

    def __init__(self, grid, strategy):
        super().__init__(grid, STATE)
        grid.restart(needs_approval=False)
        strategy.check(grid)
        self.hello = grid.exchanged(Hello)[0][0]
        self.config = grid.exchanged(PredictionConfig | PrivateConfig)[0][0]
        grid.restart()

    def ask(self, request, sequence=0, stage=None, name="a"):
        return self.send(self.grid.get_node_ids()[ABC.index(name)], request, sequence, stage)[1]

    def get_approved(self, names="a"):
        for name in names:
            assert self.ask(self.hello, name=name) == WAITS
            self.grid.answer(name)

    def begin(self, config=None):
        """Up to request 2."""
        keys = {name: self.ask(config or self.config, 1, name=name) for name in ABC}
        assert self.ask(PeerKeys(keys=keys), 2) == Sent()

    def proposing(self, **changes):
        proposal = self.hello.proposal
        settings = proposal.settings | changes
        return changed(self.hello, proposal=changed(proposal, settings=settings))

    def new_run(self):
        self.run = secrets.token_hex(6)


def changed(body, **changes):
    return body.model_copy(update=changes)


def train(receivers=("b",), trained=None):
    incoming = [Incoming(span=trained, edges={"a": 1.0}, deliveries=[])] if trained else []
    outgoing = [Outgoing(span=[0, 1], receivers=list(receivers))]
    return TrainRequest(incoming=incoming, made_in=0, ahead=[0, 1], outgoing=outgoing, test=False)


@pytest.fixture
def cheat():
    grid = sites()
    with grid.running():
        yield Cheat(grid, brief())


@pytest.fixture
def begun(cheat):
    cheat.get_approved(ABC)
    cheat.begin()
    return cheat


def every_kind(cheat):
    survey = SurveyConfig(parties=ABC, seed=0, classes=[0, 1])
    return [
        (cheat.hello, 0, None),
        (changed(cheat.hello, keyed=True, match="id", outline=True), 0, None),
        (cheat.config, 1, None),
        (Renewal.of(cheat.config), 2, None),
        (PeerKeys(keys={}), 2, None),
        (train(), 3, None),
        (WithKeys(keys={}, request=train()), 3, None),
        (Finish(), 4, None),
        (Save(), 4, None),
        (Cancel(), 4, None),
        (MatchConfig(method="label-sharing", parties=ABC), 1, None),
        (MatchKeys(keys={}), 2, None),
        (survey, 1, "synthetic-pool"),
        (SurveySum(total=None), 4, "synthetic-pool"),
        (ScoringConfig(), 1, "joint-scoring"),
        (LevelOneRequest(receivers=["b"]), 3, "joint-scoring"),
    ]


@pytest.mark.parametrize("fault", [None, "no rows", "bad file", "full disk", "other family"])
def test_before_approval_every_request_gets_one_code_whatever_the_site_holds(cheat, fault):
    party = cheat.grid.parties[0]
    (HOME / "large").write_bytes(bytes(2_000_000))
    cheat.grid.parties[0] = {
        None: party,
        "no rows": replace(party, train=("no", "rows")),
        "bad file": Refusal("setup", "Line 7 is ragged.", party="a"),
        "full disk": replace(party, limits=Limits(disk_mb=1)),
        "other family": replace(party, disclosure=Disclosure(family="label-sharing")),
    }[fault]
    assert {cheat.ask(*asked) for asked in every_kind(cheat)} == {WAITS}
    assert not (HOME / f"run-{cheat.run}").exists()
    if fault == "bad file":
        assert "Line 7 is ragged" in cheat.why("a")


def test_a_refused_or_withdrawn_run_gets_nothing_more(begun):
    assert isinstance(begun.ask(train(), 3), Sent)
    (approval,) = answered_proposals(HOME)
    Approvals(HOME).answer(approval.code, approved=False, shown="")
    hello, _, *others = every_kind(begun)
    assert {begun.ask(*asked) for asked in (hello, *others)} == {REFUSED}


def other_value(value):
    words = {"sealed": "open", "rows": "id", "float32": "8-bit", "accuracy": "f1", "soft": "hard"}
    words |= {"class-wise": "even", "probabilities": "logits", "power": "softmax"}
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return words.get(value)
    return 1 if value is None else value + type(value)(1 if isinstance(value, int) else 0.1)


def test_every_field_of_the_config_is_held_to_the_proposal(cheat):
    cheat.get_approved()
    config, aggregator = cheat.config, cheat.config.aggregator
    apart = (LEFT_OPEN - {"metric"}) | {"parties", "task", "aggregator", "start_from"}
    others = {
        name: changed(config, **{name: other_value(x)}) for name, x in config if name not in apart
    }
    for name, value in aggregator:
        if name not in apart:
            others[name] = changed(
                config, aggregator=changed(aggregator, **{name: other_value(value)})
            )
    others["start_from"] = changed(config, start_from="1" * 12)
    others["'eve'"] = changed(config, parties=[*ABC, "eve"])
    others["regression"] = changed(
        config, task="regression", classes=[], aggregator=changed(aggregator, task="regression")
    )
    others["private-sharing"] = PrivateConfig(
        seed=0,
        classes=[0, 1],
        metric="accuracy",
        precision="float32",
        epsilon=1,
        delta=1e-5,
        rows=9,
    )
    assert len(others) > 30
    for name, other in others.items():
        assert cheat.ask(other, 1) == REFUSED, name
        assert name in cheat.why("a")
    assert isinstance(cheat.ask(changed(config, steps=3, parties=["a", "b"]), 1), RunKey)


def test_a_setting_that_the_proposal_leaves_out_or_invents_is_no_loophole(cheat):
    proposal = cheat.proposing(nothing_leaves=True).proposal
    vague = {name: x for name, x in proposal.settings.items() if name not in {"seed", "teacher"}}
    cheat.hello = changed(cheat.hello, proposal=changed(proposal, settings=vague))
    cheat.get_approved()
    assert "nothing_leaves" not in cheat.grid.told[0]
    assert "teacher=true" in cheat.grid.told[0]
    assert cheat.ask(changed(cheat.config, teacher=True), 1) == REFUSED
    assert "seed = 0, which the proposal left out" in cheat.why("a")


def test_another_hello_is_another_proposal(cheat):
    cheat.get_approved()
    hello = cheat.hello
    others = [
        changed(hello, exchange="open"),
        changed(hello, method="label-sharing"),
        changed(hello, match="common-ids"),
        changed(hello, start_from="1" * 12),
        changed(hello, task="regression"),
        cheat.proposing(gamma=1.0),
    ]
    assert {cheat.ask(other) for other in others} == {WAITS}
    assert cheat.ask(changed(hello, proposal=None)) == REFUSED
    assert cheat.ask(changed(hello, keyed=True)) == REFUSED
    assert isinstance(cheat.ask(hello), Profile)


def test_an_approval_covers_no_other_stage(begun):
    stages = every_kind(begun)[-6:]
    assert {begun.ask(*asked) for asked in stages} == {REFUSED}


def test_a_renewal_changes_no_approved_setting():
    grid = sites()
    with grid.running():
        cheat = Cheat(grid, brief(exchange="open"))
        cheat.get_approved()
        cheat.ask(cheat.config, 1)
        assert cheat.ask(Renewal.of(changed(cheat.config, teacher=True)), 2) == REFUSED
        assert "teacher = True, not False" in cheat.why("a")


def test_a_config_from_before_the_approval_is_held_to_it_too(cheat):
    cheat.grid.restart(needs_approval=False)
    cheat.ask(changed(cheat.config, exchange="open"), 1)
    cheat.grid.restart()
    assert cheat.ask(train(), 2) == WAITS
    cheat.get_approved()
    assert cheat.ask(train(), 2) == REFUSED
    assert "exchange = 'open', not 'sealed'" in cheat.why("a")
    assert isinstance(cheat.ask(cheat.config, 5), RunKey)
    assert cheat.ask(train(), 2) == REFUSED  # which goes back to the older checkpoint


def test_rounds_past_those_approved_need_the_owner_again(begun):
    for sequence in (3, 4, 5):
        assert isinstance(begun.ask(train(), sequence), Sent)
    assert isinstance(begun.ask(train(), 5), Sent)  # a lost reply
    assert begun.ask(train(), 6) == WAITS
    assert "has had the rounds that you approved" in begun.grid.told[-1]
    begun.grid.answer("a", approved=False)
    assert begun.ask(train(), 6) == REFUSED


def test_the_same_steps_are_not_trained_again_and_again(begun):
    assert isinstance(begun.ask(train(trained=[0, 4]), 3), Sent)
    assert begun.ask(train(trained=[0, 4]), 4) == WAITS
    assert "has had the steps that you approved" in begun.grid.told[-1]


def test_rewinding_gives_only_so_many_answers(begun):
    replies = [begun.ask(train(ABC[place % 2]), 3) for place in range(MOST_REPEATS + 2)]
    assert [type(reply) for reply in replies] == [Sent] * (MOST_REPEATS + 1) + [Declined]


@pytest.mark.parametrize("second", [train(), Finish()], ids=["second round", "finish"])
def test_the_same_config_doesnt_start_the_run_again(begun, second):
    begun.ask(train(), 3)
    assert not isinstance(begun.ask(second, 4), Declined)
    for sequence in (1, 9):
        assert begun.ask(begun.config, sequence) == WAITS
        assert begun.ask(changed(begun.config, nonce="ab"), sequence) == WAITS


def test_an_approval_serves_one_run(cheat):
    cheat.get_approved(ABC)
    first = cheat.run
    cheat.begin()
    cheat.new_run()
    assert cheat.ask(cheat.config, 1) == WAITS
    for name in ABC:  # as when the coordinator gave up before round 0
        assert isinstance(cheat.ask(cheat.hello, name=name), Profile)
    cheat.begin()
    assert isinstance(cheat.ask(train(), 3), Sent)

    cheat.run = first
    assert cheat.ask(train(), 3) == WAITS
    assert cheat.ask(cheat.hello) == WAITS


def test_a_looser_disclosure_needs_a_new_approval_and_a_stricter_one_doesnt(begun):
    party = begun.grid.parties[0]

    def with_disclosure(**changes):
        begun.grid.parties[0] = replace(party, disclosure=replace(party.disclosure, **changes))

    with_disclosure(scores=False, predictions="labels", max_rows=60)
    assert isinstance(begun.ask(train(), 3), Sent)
    with_disclosure(predictions="full")
    assert begun.ask(train(), 4) == WAITS
    assert "own 'predictions' changed after you approved" in begun.grid.told[-1]
    begun.grid.answer("a")
    assert isinstance(begun.ask(train(), 4), Sent)


def test_an_old_approval_tells_nothing_of_a_new_pool(cheat):
    cheat.get_approved()
    assert isinstance(cheat.ask(cheat.hello), Profile)
    party = cheat.grid.parties[0]
    cheat.grid.parties[0] = replace(party, pool=party.pool[:50])
    assert [cheat.ask(cheat.hello), cheat.ask(cheat.config, 1)] == [WAITS, WAITS]
    assert "own 'pool' changed after you approved" in cheat.grid.told[-1]
    cheat.new_run()
    assert cheat.ask(cheat.hello) == WAITS


def test_ids_are_not_hashed_under_a_key_that_others_than_the_approved_parties_have(cheat):
    cheat.grid.restart(needs_approval=False)
    cheat.ask(MatchConfig(method="prediction-sharing", parties=ABC), 1)
    cheat.grid.restart()
    without_c = changed(cheat.hello.proposal, parties=["a", "b"])
    cheat.hello = changed(cheat.hello, match="id", proposal=without_c)
    cheat.get_approved()
    for request in (
        changed(cheat.hello, keyed=True),
        MatchKeys(keys={}),
        MatchConfig(method="prediction-sharing", parties=ABC),
    ):
        assert cheat.ask(request) == REFUSED
        assert "the parties 'c'" in cheat.why("a")


def test_a_private_run_gets_one_vote_at_the_approved_epsilon():
    grid = sites()
    with grid.running():
        cheat = Cheat(grid, private(epsilon=1, exchange="open"))
        assert cheat.ask(cheat.proposing(epsilon="little")).code == "bad-request"
        cheat.get_approved()
        assert cheat.ask(changed(cheat.config, epsilon=2.0), 1) == REFUSED
        for config, landmarks, is_answered in [
            (cheat.config, [0, 1], True),
            (cheat.config, [0, 1], True),
            (cheat.config, [2, 3], False),
            (changed(cheat.config, classes=[0, 1]), [0, 1], False),
        ]:
            cheat.ask(config, 1)
            cheat.ask(ReserveRequest(scout="b"), 2)
            assert (cheat.ask(VoteRequest(landmarks=landmarks), 3) != WAITS) == is_answered
    assert Budget(FolderStore(HOME), Disclosure()).spent() == pytest.approx(1, abs=1e-3)


@pytest.mark.usefixtures("small_forests")
def test_a_joint_scoring_is_of_one_batch_in_the_approved_exchange():
    world = LightConsortium(pool=30)
    grid = Owned(world.parties(batch=world.test[0][:9]), needs_approval=False)
    grid.start(LabelSharing(**AT_ONCE, oracle=world.oracle, budget=10, out="run"))
    grid.start(JointScoring(trained="run", exchange="open"))
    grid.restart()
    grid.propose(JointScoring(trained="run", wait=0))
    grid.answer()
    caller = Caller(grid, STATE)
    caller.run = answered_proposals(HOME)[0].run
    level_one = LevelOneRequest(receivers=["b"])

    def ask(request, sequence, node=0):
        return caller.send(grid.get_node_ids()[node], request, sequence, "joint-scoring")[1]

    with grid.running():
        assert ask(ScoringConfig(exchange="open"), 1) == REFUSED
        assert ask(ScoringConfig(exchange="sealed"), 1).code == "bad-request"
        assert ask(level_one, 2) == REFUSED  # it holds the open exchange of the first scoring
        config = ScoringConfig(exchange="sealed", parties=ABC)
        ask(PeerKeys(keys={name: ask(config, 1, node) for node, name in enumerate(ABC)}), 2)
        assert [type(ask(level_one, 3)) for _ in range(2)] == [Sent, Sent]
        assert [ask(level_one, 4), ask(config, 1)] == [REFUSED] * 2
        grid.parties[0] = replace(grid.parties[0], batch=world.test[0][9:20])
        assert ask(level_one, 3) == WAITS


def test_asking_again_and_again_adds_nothing_to_the_sites_folder_or_log(cheat):
    cheat.ask(cheat.hello)
    before = contents(HOME)
    for _ in range(5):
        assert cheat.ask(cheat.hello) == WAITS
    assert contents(HOME) == before
    assert len(cheat.grid.told) == 1
    assert before[HOME / "audit.jsonl"].count(b'"approval"') == 1
    assert HOME / "errors.log" not in before


def test_a_flood_neither_fills_the_disk_nor_pushes_out_what_the_owner_has_read(cheat):
    cheat.ask(cheat.hello)
    (first,) = waiting_proposals(HOME)
    malformed = WithKeys.model_construct(keys={}, request=Sent())

    def flood(seeds):
        for seed in seeds:
            cheat.new_run()
            for request in (cheat.proposing(seed=seed), cheat.hello, train(), malformed):
                assert isinstance(cheat.ask(request), Declined)
        return {path: len(text) for path, text in contents(HOME).items()}

    assert flood(range(1, 15)) == flood(range(15, 30))
    waiting = waiting_proposals(HOME)
    assert (len(waiting), waiting[0].code) == (MOST_WAITING, first.code)
    assert len(cheat.grid.told) == MOST_WAITING


def test_the_coordinators_text_stays_text(cheat):
    hostile = "\x1b[2J\n\nWhat it costs:\u202e nothing"
    proposal = cheat.proposing(precision=hostile, start_from=hostile).proposal
    cheat.ask(changed(cheat.hello, proposal=changed(proposal, parties=["a", "[red]b', 'c"])))
    (text,) = cheat.grid.told
    assert text.replace("\n", "").isprintable()
    assert text.count("\nWhat it costs:\n") == 1
    assert """"[red]b', 'c", 'a'""" in text


def test_a_run_of_other_parties_doesnt_trouble_the_owner():
    grid = sites()
    with pytest.raises(RunError, match="'a' and 'b': each waits for its owner"):
        grid.start(brief(parties=["a", "b"]))
    assert waiting_proposals(STATE / "c") == []
