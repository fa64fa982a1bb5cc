"""Replies that take long to send. The hub is in this process, so that its timings can be cut."""

import socket
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.corestate import in_memory_corestate

from flower_cl.exchange.members import new_private_key, parse_private_key, public_text
from flower_cl.runtime.deployment import fleet, superlink
from flower_cl.runtime.deployment.auth import AuthMiddleware
from flower_cl.runtime.deployment.certificates import certify, hub_folder, hub_number
from flower_cl.runtime.deployment.port import Port
from flower_cl.runtime.flower.internals import task_identity
from flower_cl.scenario.consortium import Consortium

VALUES = np.arange(10**5)


@pytest.fixture
def pending_reply():
    """A hub, a site, and the reply that the site is about to send."""
    key = parse_private_key(new_private_key())
    listener = socket.create_server(("127.0.0.1", 0))
    path = Path("consortium.toml")
    path.write_text(
        f'address = "127.0.0.1:{listener.getsockname()[1]}"\ncertificate = "ca.crt"\n'
        f'members.north = "{public_text(key.public_key())}"'
    )
    consortium = Consortium.read(path)
    hub_folder(consortium).mkdir()
    certificate = certify(consortium, "127.0.0.1")
    link = superlink.SuperLink(consortium.members, on_join=lambda _: None)
    auth = AuthMiddleware(link.app(), partial(link.identify, hub_number(consortium.certificate())))
    port = Port(listener, certificate, auth)
    serving = threading.Thread(target=port.run_until_stopped, daemon=True)
    serving.start()
    site = fleet.Fleet(consortium.address, consortium.certificate(), key)
    with site.joined(), task_identity(1):
        link.post(link.begin_run(), "north", Message(RecordDict(), 2, "query"))
        content = RecordDict({"values": ArrayRecord([VALUES])})
        yield link, site, Message(content, reply_to=site.receive())
    port.should_exit = True
    serving.join()
    listener.close()


def has_arrived(link, reply):
    arrived = link.reply(reply.metadata.reply_to_message_id)
    return np.array_equal(arrived.content["values"]["0"].numpy(), VALUES)


def before_each_piece(monkeypatch, act):
    store = superlink._State.store_object

    def acting(state, run, session, object_id, content):
        act(state, run, object_id, content)
        return store(state, run, session, object_id, content)

    monkeypatch.setattr(superlink._State, "store_object", acting)


def test_a_reply_arrives_however_late_its_pieces_are(pending_reply, monkeypatch):
    link, site, reply = pending_reply
    monkeypatch.setattr(in_memory_corestate, "OBJECT_PUSH_SESSION_TTL_SECONDS", 0)
    monkeypatch.setattr(fleet, "MOST_UPLOADS", 1)
    before_each_piece(monkeypatch, lambda state, run, piece, _: state.get_object(run, piece))
    site.send(reply)
    assert has_arrived(link, reply)


def test_a_site_waits_longer_for_the_answer_to_a_larger_piece(pending_reply, monkeypatch):
    link, site, reply = pending_reply
    monkeypatch.setattr(fleet, "SILENCE_SECONDS", 2.0)
    before_each_piece(monkeypatch, lambda *piece: time.sleep(3 * (len(piece[-1]) > VALUES.nbytes)))
    site.send(reply)
    assert has_arrived(link, reply)


def test_a_site_says_when_flowers_own_state_keeps_dropping_its_reply(pending_reply, monkeypatch):
    _, site, reply = pending_reply
    monkeypatch.setattr(in_memory_corestate, "OBJECT_PUSH_SESSION_TTL_SECONDS", 0)
    monkeypatch.setattr(superlink._State, "store_object", InMemoryLinkState.store_object)
    with pytest.raises(fleet.Undelivered):
        site.send(reply)


def test_a_site_sends_again_what_flowers_own_state_has_dropped(pending_reply, monkeypatch):
    link, site, reply = pending_reply
    monkeypatch.setattr(in_memory_corestate, "OBJECT_PUSH_SESSION_TTL_SECONDS", 0)
    monkeypatch.setattr(superlink._State, "store_object", InMemoryLinkState.store_object)
    lengthen = partial(setattr, in_memory_corestate, "OBJECT_PUSH_SESSION_TTL_SECONDS", 180)
    before_each_piece(monkeypatch, lambda *_: lengthen())
    site.send(reply)
    assert has_arrived(link, reply)


def test_a_reply_that_is_withdrawn_midway_is_dropped_quietly(pending_reply, monkeypatch):
    link, site, reply = pending_reply
    request = reply.metadata.reply_to_message_id
    before_each_piece(monkeypatch, lambda *_: link.withdraw(request))
    site.send(reply)
    assert not link.state().object_store.store
