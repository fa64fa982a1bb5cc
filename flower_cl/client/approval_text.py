"""A proposed run in plain words, for a site's owner: what would leave, to whom, at what cost.

Each promise here is one that the site keeps by itself. Text from the coordinator is only ever
quoted. docs/privacy.md has the whole account, of which this is the short form.
"""

import json
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path

from flower_cl.client.approval import MOST_REPEATS, Approval
from flower_cl.errors import SetupError, listing
from flower_cl.methods import METHODS
from flower_cl.privacy.budget import NEXT_TO_NOTHING, Budget
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.privacy.noise import epsilon_left, epsilon_of, require_opendp, scale_for
from flower_cl.privacy.remaining import remaining
from flower_cl.protocol.proposal import LEFT_OPEN, config_fields
from flower_cl.storage.stores import FolderStore
from flower_cl.tasks import TASKS
from flower_cl.tasks.base import TaskKind

WIDTH = 96

TO_PEERS = {
    "sealed": "What leaves for those parties, encrypted (any of them could show the coordinator)",
    "summed": "What leaves for those parties, in a sum (any of them could show the coordinator)",
    "open": "What leaves NOT ENCRYPTED, for the coordinator to read and pass on to anyone",
}
IMITATION = (
    "Whoever reads predictions can imitate this site's model, which hints at the rows that it "
    "learned from. The run has no proof of privacy, and spends no privacy budget."
)


@dataclass
class _Account:
    """What a method does, what it sends each kind of reader, and what else it costs."""

    purpose: str
    to_peers: list[str] = field(default_factory=list)
    to_coordinator: list[str] = field(default_factory=list)
    costs: list[str] = field(default_factory=list)
    caps: tuple[str, ...] = ("max_rows",)


def in_words(proposal: Approval, home: Path) -> str:
    """Describe a proposal to the owner of the site with this folder."""
    terms = proposal.terms
    known = {key.name for key in fields(Disclosure)}
    disclosure = Disclosure(**{k: x for k, x in proposal.disclosure.items() if k in known})
    account = ACCOUNTS.get(terms.method, _any_method)(proposal, disclosure)
    exchange = str(terms.settings["exchange"])
    obstacle = proposal.obstacle and f"This site would decline it anyway. {proposal.obstacle}"
    opening = [
        f"Proposal {proposal.code}: {terms.method.replace('-', ' ')}, as run {proposal.run}.",
        *filter(None, [account.purpose, proposal.again, obstacle]),
    ]
    is_open = exchange == "open"
    sections = {
        "Who takes part": [listing(terms.parties, most=len(terms.parties)) + "."],
        TO_PEERS[exchange]: account.to_peers,
        f"What {'else ' if is_open else ''}leaves for the coordinator": [
            *account.to_coordinator,
            "This site's name, the sizes and times of its messages, and a code for any failure.",
        ],
        "What leaves first for those parties, only in a sum": _survey(proposal, disclosure),
        "What it costs": [*account.costs, *_allowances(proposal, disclosure, home, account.caps)],
        "What is up to the coordinator": _left_open(proposal),
        "The settings to which this site holds the run": [_settings(proposal)],
    }
    paragraphs = ["\n".join(map(_wrapped, opening))]
    for title, items in sections.items():
        if items:
            paragraphs.append("\n".join([f"{title}:", *(_wrapped(x, "- ") for x in items)]))
    return "\n\n".join(paragraphs)


def _prediction_sharing(proposal: Approval, disclosure: Disclosure) -> _Account:
    settings = proposal.terms.settings
    kind = _kind(proposal)
    is_summed = settings["exchange"] == "summed"
    predictions = f"Its model's predictions for the pool, {_exactness(proposal, disclosure)}."
    if settings.get("teacher") and settings["match"] == "rows":
        predictions += " They may be mixed with a second model's, which reads all its columns."
    pool = [] if proposal.synthetic else ["The pool's size, and hashes of it."]
    account = _Account(
        "Each party trains on its own rows, and learns from the others' predictions for a pool of "
        "rows that all of them hold. No message holds this site's own rows, or its model.",
        to_peers=[predictions, "Whether its model is pretrained, or has no labels to learn from."],
        to_coordinator=[*_classes(proposal), *pool],
        costs=[IMITATION, _length(proposal)],
    )
    if disclosure.scores:
        account.to_peers.append("Its model's score on its own rows.")
    if settings.get("class_counts", True) and disclosure.class_counts:
        account.to_peers.append(f"{kind.words.counts}.")
    if kind.words.column:
        account.to_peers.append(f"Which of the run's {kind.words.column}s it has.")
    if kind.estimator_type == "regressor":
        account.to_peers.append("Which quantile its model predicts, if it is a quantile model.")
    if settings["match"] != "rows":
        account.to_coordinator.append(_ids(proposal))
    if is_summed:
        blurs = "A sum only blurs this site's part, the less so the fewer add to it."
        if kind.words.column:
            blurs += (
                f" It hides nothing of a {kind.words.column} that only one or two parties have."
            )
        account.costs.insert(1, blurs)
    if is_summed and disclosure.scores:
        account.to_coordinator.append("Whether its peers still help its model, but no score.")
    elif not is_summed:
        account.to_coordinator += _scores(disclosure)
    account.to_coordinator += _earlier_run(proposal)
    if settings["start_from"] is not None:
        account.to_peers.append("In those predictions, what its model learned in an earlier run.")
    return account


def _label_sharing(proposal: Approval, disclosure: Disclosure) -> _Account:
    terms = proposal.terms
    rows = "the pool and the test set" if disclosure.family == "label-sharing" else "the pool"
    account = _Account(
        "The parties hold different columns about the same rows, and choose together which rows "
        "the coordinator has labeled. No message holds this site's columns, or its model.",
        to_peers=[
            f"Predictions for each row of {rows}, {_exactness(proposal, disclosure)}: those of its "
            "own model, and of models that it fits to the labels (its views)."
        ],
        to_coordinator=[
            "THE IDS OF THE POOL'S ROWS, once another party has shown that it has the same.",
            _ids(proposal),
            *_classes(proposal),
            *_scores(disclosure),
            *_earlier_run(proposal),
        ],
        costs=[
            "These predictions are about the very rows that this site keeps private, and can show "
            "a column that tells the classes apart. The coordinator is trusted to buy true labels. "
            "The run has no proof of privacy, and spends no privacy budget.",
            _length(proposal),
        ],
        caps=("max_rows", "max_views"),
    )
    if terms.settings["exchange"] == "sealed":
        most = terms.most.get("batch_size", terms.settings.get("batch_size"))
        each = f", at most {most:,} in a round" if isinstance(most, int) else ""
        account.to_coordinator.insert(1, f"The rows that it nominates to be labeled{each}.")
        account.caps += ("max_nominations",)
    return account


def _private_sharing(proposal: Approval, disclosure: Disclosure) -> _Account:
    settings = proposal.terms.settings
    noise = "This site adds all the noise, and trusts nobody."
    if settings["exchange"] == "summed":
        noise = (
            "The parties share out the noise, and all but one of the others must add their share."
        )
    return _Account(
        "Each party's rows vote once for their classes, with random noise that hides any one row "
        "(differential privacy). No message holds this site's rows, model, predictions or scores.",
        to_peers=["Its noisy votes, at up to 300 rows of the pool."],
        to_coordinator=["The pool's size and a hash of it, and at which of its rows to vote."],
        costs=[
            f"One vote at epsilon {settings['epsilon']:g} and delta {settings['delta']:g}. A "
            f"smaller epsilon is more private. {noise}"
        ],
    )


def _joint_scoring(proposal: Approval, disclosure: Disclosure) -> _Account:
    return _Account(
        "The parties score a new batch of rows together, with their models from that finished "
        "run. No message holds this site's columns, its models, or the final scores.",
        to_peers=[
            f"Predictions for each row of its batch, {_exactness(proposal, disclosure)}. They are "
            "about the very rows that it keeps private, and can show a column that matters."
        ],
        to_coordinator=[_ids(proposal, "batch")],
        costs=["One batch, once. It has no proof of privacy, and spends no privacy budget."],
    )


def _any_method(proposal: Approval, disclosure: Disclosure) -> _Account:
    """All that the gate could let out, for a method with no account of its own."""
    if METHODS[proposal.terms.method].private:
        return _private_sharing(proposal, disclosure)
    account = _prediction_sharing(proposal, disclosure)
    account.purpose = "This site has no description of this method. The most that it can send is:"
    return account


ACCOUNTS: dict[str, Callable[[Approval, Disclosure], _Account]] = {
    "prediction-sharing": _prediction_sharing,
    "label-sharing": _label_sharing,
    "private-sharing": _private_sharing,
    "joint-scoring": _joint_scoring,
}


def _exactness(proposal: Approval, disclosure: Disclosure) -> str:
    if disclosure.predictions == "full":
        return "EXACT, so that they might be solved for its rows"
    if disclosure.predictions == "labels" and _kind(proposal).estimator_type == "classifier":
        return "as the likeliest class alone"
    return "rounded"


def _classes(proposal: Approval) -> list[str]:
    kind = _kind(proposal)
    if not kind.words.lists:
        return []
    if kind.has_classes or kind.words.column:
        return [f"{kind.words.lists}, which every party then learns."]
    return [
        f"{kind.words.lists}. Every party learns the times that the coordinator makes of those."
    ]


def _kind(proposal: Approval) -> type[TaskKind]:
    """The run's task or, where the site would answer with one of its own, that one."""
    return TASKS[str(proposal.terms.settings["task"])]


def _scores(disclosure: Disclosure) -> list[str]:
    if not disclosure.scores:
        return []
    sent = ["Its model's scores, alone and with its peers, and whether they still help it."]
    if disclosure.intervals:
        sent.append("How sure it is of its gain, as an interval.")
    if disclosure.peer_help:
        sent.append("How much it judges each peer to have helped it.")
    return sent


def _ids(proposal: Approval, rows: str = "pool") -> str:
    hashed = "a hash of them all"
    if proposal.terms.settings["match"] == "common-ids":
        hashed = "a hash of each, so that every party learns which of its ids all the others have"
    return (
        f"How many ids its {rows} has, and {hashed}. With a party's help, the coordinator could "
        "test guesses against that. If it names no ids, hashes of columns that may hold them."
    )


def _earlier_run(proposal: Approval) -> list[str]:
    run = proposal.terms.settings["start_from"]
    if run is None:
        return []
    return [f"Whether it can carry on from its earlier run {run!r}, or has changed since."]


def _survey(proposal: Approval, disclosure: Disclosure) -> list[str]:
    if not (proposal.synthetic and METHODS[proposal.terms.method].synthetic_pool):
        return []
    by_class = ", for each class" if disclosure.class_counts and _kind(proposal).has_classes else ""
    return [
        "STATISTICS OF ITS OWN ROWS, from which a synthetic pool is drawn: each column's common "
        f"categories and histogram, and means and covariances{by_class}. They have no noise, so "
        "two runs that differ by one row would give that row away. The coordinator learns only "
        "roughly how many rows and columns there are."
    ]


def _length(proposal: Approval) -> str:
    most = proposal.terms.most
    parts = []
    if "rounds" in most:
        parts.append(f"At most {most['rounds']:,} rounds after a first one")
    else:
        parts.append(f"After a first round, one for every {most['block']:,} steps")
    if "steps" in most:
        parts.append(f"at most {most['steps']:,} steps of training on its peers' predictions")
    elif "epochs" in most:
        parts.append(f"at most {most['epochs']:,} passes of training over the pool")
    return ", with ".join(parts) + "."


def _allowances(
    proposal: Approval, disclosure: Disclosure, home: Path, caps: Iterable[str]
) -> list[str]:
    """The privacy budget before and after the run, and the caps that the run counts against."""
    lines = []
    if METHODS[proposal.terms.method].private:
        try:
            lines += _budget(proposal, Budget(FolderStore(home), disclosure))
        except SetupError as problem:
            lines.append(f"This site can't work out its budget, and so wouldn't vote. {problem}")
    left = remaining(home, disclosure)
    shown = [left[cap] for cap in caps if cap != "max_rows" or disclosure.max_rows is not None]
    return lines + [f"{cap.title}, before this run: {cap.text}" for cap in shown]


def _budget(proposal: Approval, budget: Budget) -> list[str]:
    require_opendp()
    now = budget.balance()
    assert now is not None  # every real site has a total
    epsilon, delta = (float(proposal.terms.settings[key] or 0) for key in ("epsilon", "delta"))
    # Releases compose as one does that has their joint epsilon.
    scales = [scale_for(now.taken, now.delta)] if now.taken else []
    scales.append(scale_for(epsilon, delta))
    after = epsilon_of(scales, now.delta)
    before = f"Its privacy budget is epsilon {now.total:g}, of which {now.taken:.3g} is used."
    if after > now.total:
        return [f"{before} IT CAN'T AFFORD THIS VOTE, unless it has paid for it already."]
    left = epsilon_left(scales, now.total, now.delta)
    rest = f"what is left would buy one more run at epsilon {left:g}"
    if left < NEXT_TO_NOTHING * now.total:
        rest = "next to nothing would be left"
    lines = [f"{before} This run would make that {after:.3g}, and {rest}."]
    if proposal.terms.settings["exchange"] == "summed":
        lines.append(
            "If a party loses its files and the same vote is sent again, the cost rises, though "
            "never past the budget."
        )
    return lines


def _left_open(proposal: Approval) -> list[str]:
    terms = proposal.terms
    exchange = terms.settings["exchange"]
    lines = []
    if exchange == "sealed":
        lines.append("Which of those parties receive from this site and send to it, and when.")
    elif exchange == "open":
        lines.append("Who really takes part, and what this site is given to learn from.")
    if METHODS[terms.method].sends_ids:
        plan = "" if terms.labels is None else f" It plans to buy {terms.labels:,} in all."
        lines.append(f"How many labels it buys, and for which rows.{plan}")
    if METHODS[terms.method].has_checkpoints:
        lines.append(
            f"After a fault, it may have up to {MOST_REPEATS} requests answered anew, and start "
            "again in the first round. For anything more, you are asked again."
        )
    later = (config_fields(terms.method).keys() & LEFT_OPEN) - {*terms.settings, "nonce", "common"}
    if later:
        lines.append(
            f"These settings, which wait for the parties' answers: {', '.join(sorted(later))}."
        )
    return lines


def _settings(proposal: Approval) -> str:
    stated = proposal.terms.settings.items()
    return ", ".join(f"{name}={json.dumps(value)}" for name, value in stated)


def _wrapped(text: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(
        text, WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False
    )
