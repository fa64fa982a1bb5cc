"""Holds a site whose owner approves each run to what the owner has approved.

Every request passes ``Consent.check`` before anything reads the site's rows. A ``Hello`` is looked
up by its terms, and any other request by its run. Each config is compared with the terms, and so is
the config that the site holds for a request, which may be from before the approval.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from flower_cl.client import admission
from flower_cl.client.approval import (
    MOST_REPEATS,
    MOST_WAITING,
    Approval,
    Approvals,
    Attempt,
    Terms,
    Usage,
    put_in_force,
)
from flower_cl.client.approval_text import in_words
from flower_cl.client.checkpoints import START_AGAIN, Checkpoints
from flower_cl.client.id_matching import ARCHIVE, MatchRecord, MatchRequest
from flower_cl.client.task_check import named_task
from flower_cl.client.terms import bounds, departures, loosened, steps_in, terms_of
from flower_cl.data.holdings import is_synthetic
from flower_cl.data.identity import describe
from flower_cl.errors import Damaged, listing
from flower_cl.methods import METHODS
from flower_cl.migrations.checkpoints import upgraded_matching
from flower_cl.party import Party, holdings_of
from flower_cl.privacy.budget import Budget
from flower_cl.protocol.records import Header, body_hash
from flower_cl.protocol.replies import Code, Refusal
from flower_cl.protocol.requests import (
    Cancel,
    Config,
    Finish,
    GroupSecret,
    Hello,
    MatchConfig,
    PeerKeys,
    Renewal,
    Request,
    RunConfig,
    Save,
)
from flower_cl.storage.files import content_hash
from flower_cl.storage.stores import FolderStore, Store

MOST_ATTEMPTS = 20
MOST_REFUSALS = 10
RECENT = 8
"""More requests than any method makes between two of the coordinator's checkpoints."""
SURVEY = "synthetic-pool"


class Withheld(Refusal):
    """Declines a request for lack of the owner's approval, whatever the site's rows are.

    Only one that ``is_news`` goes into the site's logs, so that asking again doesn't fill them.
    """

    def __init__(self, code: Code, text: str, *, is_news: bool = False) -> None:
        super().__init__(code, text)
        self.is_news = is_news


class _NotApproved(Exception):
    """A request for something other than the terms. The text names that."""


class _UsedUp(Exception):
    """A request for more of the same, which a fault can need. The text says what is wanted."""


def approval_for(approvals: Iterable[Approval], run: str) -> Approval | None:
    """The approval that holds for this run, if any."""
    return next((x for x in approvals if x.state == "approved" and x.run == run), None)


class Consent:
    """Decides on one request at a site with this ``home`` folder. ``store`` is the run's."""

    def __init__(
        self,
        party: Party,
        header: Header,
        home: Path,
        store: Store,
        tell_owner: Callable[[str], object],
    ) -> None:
        self._party = party
        self._header = header
        self._home = home
        self._store = store
        self._tell_owner = tell_owner
        self._all: list[Approval] = []
        self._news: list[str] = []
        is_stage = header.stage is not None and not METHODS[header.stage].has_checkpoints
        self._stage = header.stage if is_stage else None
        self._disclosure: dict[str, Any] = {
            key.name: describe(getattr(party.disclosure, key.name))
            for key in fields(party.disclosure)
        }
        self._synthetic = is_synthetic(party.pool)

    def check(self, request: Request, digest: str, in_memory: RunConfig | None) -> None:
        """Count the request against its run's approval, or raise ``Withheld``.

        ``in_memory`` is the config of a checkpoint that the party hasn't had to read back.
        """
        withheld = None
        with Approvals(self._home).editing() as approvals:
            self._all = approvals
            try:
                self._decide(request, digest, in_memory)
            except Withheld as refusal:
                withheld = refusal
        for text in self._news:  # only once it is saved, or a full disk would have it told again
            self._tell_owner(text)
        if withheld is not None:
            if isinstance(request, Cancel):  # it may have reserved budget before the owner withdrew
                Budget(FolderStore(self._home), self._party.disclosure).free(self._header.run)
            raise withheld

    def note_answered(self, request: Request) -> None:
        """Record that a stage has accepted its config, and so holds nothing of an earlier one."""
        if (
            self._stage is None
            or not isinstance(request, Config)
            or isinstance(request, MatchConfig)
        ):
            return
        with Approvals(self._home).editing() as approvals:
            approval = approval_for(approvals, self._header.run)
            if approval is not None and self._stage not in approval.used.opened:
                approval.used.opened.append(self._stage)

    def _decide(self, request: Request, digest: str, in_memory: RunConfig | None) -> None:
        approval = self._for_hello(request) if isinstance(request, Hello) else self._for_run()
        # In a round, it is the checkpoint that refuses other rows.
        reads_anew = self._stage is not None or isinstance(
            request, Hello | MatchRequest | RunConfig
        )
        if changed := self._changed(approval, with_rows=reads_anew):
            why = f"This site's own {listing(changed)} changed after you approved {approval.code}."
            raise self._ask(approval.terms, approval.attempts[-1], why)
        used = approval.used.model_copy(deep=True)
        if reads_anew:
            used.rows = self._rows(approval.terms)
        try:
            self._check_request(request, digest, in_memory, approval, used)
        except _NotApproved as what:
            text = f"It was asked for {what}. Approval {approval.code} is not for that."
            raise self._refusal(approval, text) from None
        except _UsedUp as why:
            if not METHODS[approval.terms.method].has_checkpoints:
                text = f"It has scored its batch once, which is all that {approval.code} allows."
                raise self._refusal(approval, text) from None
            raise self._ask(approval.terms, approval.attempts[-1], again=str(why)) from None
        approval.used = used

    # Finding the approval

    def _for_hello(self, hello: Hello) -> Approval:
        proposal = hello.proposal
        if proposal is None or hello.method == SURVEY:
            raise Withheld("refused", "It was greeted with no proposal for its owner to approve.")
        if self._party.name not in proposal.parties:
            raise Withheld("no-party", "It was greeted for a run of other parties.")
        terms = terms_of(hello, proposal, self._header.run, named_task(self._party))
        attempt = Attempt(self._header.run, proposal.nonce)
        alike = [x for x in self._all if x.terms == terms]
        own = {x.state: x for x in alike if attempt in x.attempts}
        if "waiting" in own:
            raise self._ask(terms, attempt, own["waiting"].again)
        for approval in alike:
            if approval.state == "approved" and approval.attempts[-1] == attempt:
                return approval
        if "refused" in own:
            raise _refused_by_owner(own["refused"])
        for approval in filter(_is_unused, alike):
            if not self._changed(approval, with_rows=True):
                return self._move(approval, attempt)
        has_begun = METHODS[terms.method].has_checkpoints and Checkpoints(self._store).sequences()
        raise self._ask(
            terms, attempt, "This run has begun here, and would go on." if has_begun else ""
        )

    def _for_run(self) -> Approval:
        run = self._header.run
        approval = approval_for(self._all, run)
        if approval is not None:
            return approval
        own = {x.state: x for x in self._all if x.run == run}
        if "waiting" in own:
            raise _waiting(own["waiting"])
        if "refused" in own:
            raise _refused_by_owner(own["refused"])
        raise Withheld("approval", "It was sent a request of a run that its owner hasn't approved.")

    def _move(self, approval: Approval, attempt: Attempt) -> Approval:
        """Give an approval to a new start of a run that never reached its first round."""
        approval.attempts.append(attempt)
        approval.used = Usage(rows=approval.used.rows)
        put_in_force(approval, self._all)
        self._news.append(
            f"The run that you approved as {approval.code} had not begun. That approval now holds "
            f"for run {attempt.run}, which has the same settings, and for no other."
        )
        return approval

    def _ask(self, terms: Terms, attempt: Attempt, again: str) -> Withheld:
        """Put a proposal before the owner, unless it is there already, and return the reply."""
        waiting = [x for x in self._all if x.state == "waiting"]
        for known in waiting:
            if known.terms != terms or (attempt not in known.attempts and (again or known.again)):
                continue
            if attempt not in known.attempts:
                known.attempts = [*known.attempts, attempt][-MOST_ATTEMPTS // 2 :]
            if (known.disclosure, known.synthetic) == (self._disclosure, self._synthetic):
                return _waiting(known)
            self._all.remove(known)  # it would now let out something else than it says
            break
        else:
            if len(waiting) >= MOST_WAITING:
                return Withheld(
                    "approval",
                    f"{len(waiting)} proposals wait for its owner, and it takes no more until one "
                    "is answered. See them with flower-cl approve.",
                )
        new = Approval(
            terms=terms,
            disclosure=self._disclosure,
            synthetic=self._synthetic,
            attempts=[attempt],
            obstacle=self._obstacle(terms),
            again=again,
        )
        self._news.append(
            f"{in_words(new, self._home)}\n\n"
            "Nothing leaves until you answer. In place of site.toml, name this site's file:\n"
            f"  flower-cl approve site.toml {new.code}\n"
            f"  flower-cl approve site.toml {new.code} --refuse"
        )
        self._all.append(new)
        return _waiting(new, is_news=True)

    def _obstacle(self, terms: Terms) -> str:
        asked: dict[str, Any] = {key: terms.settings[key] for key in ("exchange", "match")}
        try:
            admission.check_request(self._party, Hello(method=terms.method, **asked), terms.method)
        except Refusal as refusal:
            return str(refusal)
        return ""

    def _refusal(self, approval: Approval, text: str) -> Withheld:
        is_news = text not in approval.refusals and len(approval.refusals) < MOST_REFUSALS
        if is_news:
            approval.refusals.append(text)
        return Withheld("refused", text, is_news=is_news)

    # Holding the run to it

    def _changed(self, approval: Approval, *, with_rows: bool) -> list[str]:
        """What has changed at the site, so that it would let out more than its owner saw."""
        changed = loosened(self._disclosure, approval.disclosure)
        then = approval.used.rows if with_rows else ""
        if self._synthetic != approval.synthetic or (then and then != self._rows(approval.terms)):
            changed.append("pool" if METHODS[approval.terms.method].has_checkpoints else "batch")
        return changed

    def _rows(self, terms: Terms) -> str:
        """A fingerprint of the rows that the run is about. An old approval covers no new ones.

        A private run has none: its pool is public, and one bad row could fail the reading.
        """
        method = METHODS[terms.method]
        if method.private:
            return ""
        if method.has_checkpoints:
            return holdings_of(self._party).fingerprint
        return content_hash(str(describe(self._party.batch)).encode())

    def _check_request(
        self,
        request: Request,
        digest: str,
        in_memory: RunConfig | None,
        approval: Approval,
        used: Usage,
    ) -> None:
        terms = approval.terms
        if isinstance(request, Hello | MatchRequest):
            self._check_matching(request, terms)
        elif self._stage is not None:
            self._check_stage(request, digest, approval, used)
        elif isinstance(request, RunConfig):
            _compare(request, terms)
            self._count(request, digest, terms, request, used)
        elif not isinstance(request, Save | Cancel):
            config = self._config_for(request, in_memory, terms)
            self._count(request, digest, terms, config, used)
            if request.spends_budget:
                _hold_to_one_vote(request, config, used)

    def _check_matching(self, request: Hello | MatchRequest, terms: Terms) -> None:
        """Compare ids only in a run that matches by them, and under a key of approved parties."""
        if isinstance(request, Hello) and not request.keyed:
            return
        if terms.settings["match"] == "rows" and METHODS[terms.method].family != "label-sharing":
            raise _NotApproved("a comparison of ids")
        if isinstance(request, MatchConfig):
            _compare(request, terms)
        elif ARCHIVE in self._store.names():
            with suppress(Damaged):
                record = MatchRecord.restore(upgraded_matching(self._store.read(ARCHIVE)))
                _compare(MatchConfig(method=terms.method, parties=record.keyring.parties), terms)

    def _check_stage(self, request: Request, digest: str, approval: Approval, used: Usage) -> None:
        terms = approval.terms
        is_survey = self._stage == SURVEY and approval.synthetic
        if self._stage != terms.method and not (is_survey and METHODS[terms.method].synthetic_pool):
            raise _NotApproved(f"{self._stage} in a run of {terms.method}")
        if isinstance(request, Config):
            _compare(request, terms)
        elif self._stage not in used.opened:
            raise _NotApproved(f"{self._stage} with no config")

        if not is_survey:
            self._count(request, digest, terms, None, used)
        elif isinstance(request, Config):
            if used.counts:
                _start_again(terms, used)
        elif not isinstance(request, PeerKeys | GroupSecret):
            used.counts["surveys"] = 1

    def _config_for(self, request: Request, in_memory: RunConfig | None, terms: Terms) -> RunConfig:
        """The config under which the party would answer, once that is seen to fit the terms."""
        checkpoints = Checkpoints(self._store)
        earlier = [n for n in checkpoints.sequences() if n < self._header.sequence]
        record = checkpoints.record(max(earlier, default=0))
        config = in_memory if record is None else record.config
        if config is None:
            raise Withheld("state-lost", f"It has no sound checkpoint to go on from. {START_AGAIN}")
        if isinstance(request, Renewal):
            config = request.applied_to(config)
        elif in_memory is not None:
            _compare(in_memory, terms)
        _compare(config, terms)
        return config

    def _count(
        self, request: Request, digest: str, terms: Terms, config: Config | None, used: Usage
    ) -> None:
        """Count a request as a new one, as one that is answered anew, or as a mere repeat."""
        sequence = self._header.sequence
        asked = (sequence, digest[:16])
        opens = isinstance(request, Config) and not isinstance(request, Renewal)
        # The checkpoint of a config may be gone, and the party would then begin again.
        if asked in (used.recent[-1:] if opens else used.recent):
            return
        used.recent = [*(x for x in used.recent if x[0] < sequence), asked][-RECENT:]
        if opens and used.sequence:
            _start_again(terms, used)
        if isinstance(request, Config | PeerKeys | GroupSecret):
            return
        if sequence <= used.sequence:
            _repeat(terms, used)
            return

        used.sequence = sequence
        most = bounds(terms, config)
        kind = "finish" if isinstance(request, Finish) else request.category
        used.counts[kind] = used.counts.get(kind, 0) + 1
        used.counts["steps"] = used.counts.get("steps", 0) + steps_in(request)
        if kind == "finish" and used.counts[kind] > 1:
            _repeat(terms, used)
        elif used.counts[kind] > most.get("rounds", 0) + 1:  # round 0 comes before those
            raise _UsedUp("This run has had the rounds that you approved, and asks for more.")
        if used.counts["steps"] > most.get("steps", 0):
            raise _UsedUp("This run has had the steps that you approved, and asks for more.")


def _is_unused(approval: Approval) -> bool:
    """Whether an approval may still go to a new start of its run."""
    has_begun = approval.again or approval.used.counts
    return approval.state == "approved" and not has_begun and len(approval.attempts) < MOST_ATTEMPTS


def _compare(config: Config, terms: Terms) -> None:
    found = list(departures(config, terms))
    if found:
        raise _NotApproved("; ".join(found[:5]))


def _start_again(terms: Terms, used: Usage) -> None:
    """Allow a new start only in round 0, before which a coordinator has no checkpoint to resume."""
    requests = [count for kind, count in used.counts.items() if kind != "steps"]
    if "finish" in used.counts or max(requests) > 1:
        raise _UsedUp("This run has used your approval, and would start again from its beginning.")
    _repeat(terms, used)


def _repeat(terms: Terms, used: Usage) -> None:
    used.repeats += 1
    if used.repeats > MOST_REPEATS or not METHODS[terms.method].has_checkpoints:
        raise _UsedUp(f"This run has repeated {MOST_REPEATS} requests, and would repeat more.")


def _hold_to_one_vote(request: Request, config: RunConfig, used: Usage) -> None:
    question = content_hash(body_hash(config).encode(), body_hash(request).encode())
    if used.vote not in {"", question}:
        raise _UsedUp("This site has voted in this run, and is asked to pay for another vote.")
    used.vote = question


def _waiting(proposal: Approval, *, is_news: bool = False) -> Withheld:
    text = f"Proposal {proposal.code} waits for its owner's answer, by flower-cl approve."
    return Withheld("approval", text, is_news=is_news)


def _refused_by_owner(proposal: Approval) -> Withheld:
    return Withheld("refused", f"Its owner has refused proposal {proposal.code}.")
