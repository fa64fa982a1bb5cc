"""The hub's SuperLink: Flower's link state and Fleet API, and nothing else.

This is Flower's private API. There is no Control API, Runtime API or SuperExec here, so nothing can
submit or run code. The state is in memory: the members come from the consortium file, and a run
sends again what a restart lost.
"""

import asyncio
import re
import threading
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from fastapi import Depends, FastAPI, HTTPException, Request
from flwr.app import Message, Metadata
from flwr.app.message import make_message, remove_content_from_message
from flwr.cli.build import build_fab_from_files
from flwr.common.constant import (
    HEARTBEAT_PATIENCE,
    NOOP_ACCOUNT_NAME,
    NOOP_FLWR_AID,
    SUPERLINK_NODE_ID,
    SYSTEM_TIME_TOLERANCE,
    TIMESTAMP_HEADER,
    TIMESTAMP_TOLERANCE,
)
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLEET_HTTP_SIGNATURE_HEADER,
    NOOP_FEDERATION_ID,
    NodeStatus,
    TaskType,
)
from flwr.supercore.error import http_error_translator
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, verify_signature
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.routers.fleet.router import router as fleet_router
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.types import ASGIApp

from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.runtime.deployment import timeouts
from flower_cl.runtime.deployment.auth import Refused
from flower_cl.runtime.flower.internals import give_id
from flower_cl.runtime.flower.superlink import APP_NAME, APP_PUBLISHER, APP_VERSION, project_file

SIGNED_TIME = re.compile(r"[\d-]{10}T[\d:]{8}(\.\d{6}(?P<hub>\d*))?\+00:00", re.ASCII)
"""The time as a stock SuperNode writes it, or with a ``hub_number`` as ``join`` does."""


class Unanswerable(Exception):
    """A message has expired, or what came back is no message."""


@dataclass
class _Member:
    """A member with one key. With another key, it is another node.

    Attributes
    ----------
    verified : the time and signature that were last checked, which a site sends many times.
    wake : ends the wait of its request for work. Any thread may call it.
    """

    name: str
    key: EllipticCurvePublicKey
    node: int
    verified: tuple[str, bytes] | None = None
    wake: Callable[[], object] = lambda: None


class SuperLink:
    """Carries messages between runs and members. Calls ``on_join`` for each member that joins."""

    def __init__(
        self, members: Mapping[str, EllipticCurvePublicKey], on_join: Callable[[str], None]
    ) -> None:
        self._objects = InMemoryObjectStore()
        self._state = _State(self._objects, on_join)
        self._members: dict[str, _Member] = {}
        self._by_key_header: dict[str, _Member] = {}
        self.set_members(members)
        # A stock SuperNode won't answer without a bundle. flower-cl join never asks for it.
        project = project_file("flower_cl.apps:server_app", "flower_cl.apps:client_app", {})
        content, _ = build_fab_from_files({"pyproject.toml": project})
        self._bundle = self._state.store_fab(Fab("", content, {}))

    def set_members(self, members: Mapping[str, EllipticCurvePublicKey]) -> None:
        """Make these the members. A key that is no longer listed loses its node."""
        with self._state.lock:
            kept = {name: x for name, x in self._members.items() if members.get(name) == x.key}
            for name in self._members.keys() - kept.keys():
                self._state.forget_node(self._members[name].node)
            by_header = {}
            for name, key in members.items():
                encoded = public_key_to_bytes(key)
                if name not in kept:
                    node = self._state.create_node(
                        NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, encoded, 0, name=name
                    )
                    kept[name] = _Member(name, key, node)
                by_header[b64encode(encoded).decode()] = kept[name]
            self._members, self._by_key_header = kept, by_header
        self._state.note_activity()

    @property
    def activity(self) -> int:
        """A count that grows when part of a reply arrives, and when a member joins or leaves."""
        return self._state.activity

    def wait_for_activity(self, since: int, seconds: float) -> None:
        """Return once ``activity`` is past this count, or after so many seconds."""
        with self._state.active:
            self._state.active.wait_for(lambda: self._state.activity != since, seconds)

    def state(self) -> InMemoryLinkState:
        """Return the link state. Flower's routes use this object as their state factory."""
        return self._state

    def app(self) -> ASGIApp:
        """Build the Fleet API. A request must have passed ``identify``."""
        app = FastAPI(
            openapi_url=None,
            middleware=[
                Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
                Middleware(ProtobufTranslationMiddleware),
            ],
        )
        app.state.linkstate_factory = self
        app.include_router(fleet_router, dependencies=[Depends(self._check_request)])
        return app

    def identify(self, hub_number: str, headers: Headers) -> str:
        """Return the member who has just signed these headers for this hub, or raise ``Refused``.

        Flower checks the same only after it has read the body. So it would hold a non-member's body
        in memory, and find a member's signature stale after a slow upload.
        """
        member = self._signer(headers)
        if member is None:
            raise Refused(HTTPStatus.FORBIDDEN)
        signed = headers.get(TIMESTAMP_HEADER, "")
        parts = SIGNED_TIME.fullmatch(signed)
        try:
            age = time.time() - datetime.fromisoformat(signed).timestamp()
            signature = b64decode(headers.get(FLEET_HTTP_SIGNATURE_HEADER, ""), validate=True)
        except ValueError:
            raise Refused(HTTPStatus.UNAUTHORIZED) from None
        is_for_us = parts is not None and parts["hub"] in {None, "", hub_number}
        is_fresh = -SYSTEM_TIME_TOLERANCE < age < SYSTEM_TIME_TOLERANCE + TIMESTAMP_TOLERANCE
        if not (is_for_us and is_fresh):
            raise Refused(HTTPStatus.UNAUTHORIZED)
        if member.verified != (signed, signature):
            if not verify_signature(member.key, signed.encode(), signature):
                raise Refused(HTTPStatus.UNAUTHORIZED)
            member.verified = signed, signature
        return member.name

    def online(self) -> dict[str, str]:
        """Return when each connected member joined. A new time means that it has rejoined."""
        nodes = self._state.get_node_info(statuses=[NodeStatus.ONLINE])
        return {node.name: node.last_activated_at for node in nodes}

    def is_awaited(self, member: str) -> bool:
        """Whether a member has yet to join this hub for the first time."""
        with self._state.lock:
            known = self._members.get(member)
            return bool(known and self._state.nodes[known.node].status == NodeStatus.REGISTERED)

    def begin_run(self) -> int:
        """Start a Flower run, which lasts while ``keep_alive`` is called within each minute."""
        run = self._state.create_run(
            fab_id=f"{APP_PUBLISHER}/{APP_NAME}",
            fab_version=APP_VERSION,
            fab_hash=self._bundle,
            override_config={},
            federation_id=NOOP_FEDERATION_ID,
            federation_config=None,
            flwr_aid=NOOP_FLWR_AID,
            primary_task_type=TaskType.SERVER_APP,
        )
        self._state.claim_task(self._task(run))
        self._state.activate_task(self._task(run))
        return run

    def keep_alive(self, run: int) -> bool:
        """Renew a run. Returns False if it has already expired, as when the machine slept."""
        return self._state.acknowledge_task_heartbeat(self._task(run))

    def end_run(self, run: int) -> None:
        """Stop a run, and drop its messages."""
        self._state.stop_run(run)
        self._state.cleanup_run(run)

    def post(self, run: int, member: str, message: Message) -> str:
        """Leave a copy of a message for a member, and return the copy's id."""
        receiver = self._members.get(member)
        if receiver is None:
            raise Unanswerable
        metadata = Metadata(
            run_id=run,
            message_id="",
            src_node_id=SUPERLINK_NODE_ID,
            dst_node_id=receiver.node,
            reply_to_message_id="",
            group_id=message.metadata.group_id,
            created_at=time.time(),
            ttl=message.metadata.ttl,
            message_type=message.metadata.message_type,
        )
        copy = make_message(metadata, message.content)
        with no_object_id_recompute():
            message_id = give_id(copy, copy.object_id)
            objects = get_all_nested_objects(copy)
            for missing in set(self._objects.preregister(run, get_object_tree(copy))):
                self._objects.put(missing, objects[missing].deflate())
        self._state.store_message_ins(remove_content_from_message(copy))
        receiver.wake()
        return message_id

    def reply(self, message_id: str) -> Message | None:
        """Return the reply to a message, or None until all of it has come."""
        with self._state.lock:
            if message_id not in self._state.message_ins_store:
                raise Unanswerable
            reply_id = self._state.message_ins_id_to_message_res_id.get(message_id)
            if reply_id is None:
                return None
            contents = self._contents(reply_id)
        if not all(contents.values()):
            return None
        try:
            reply = inflate_object_from_contents(reply_id, contents)
        except Exception as error:  # a member wrote these bytes, and Flower raises many kinds
            raise Unanswerable from error
        if not isinstance(reply, Message):
            raise Unanswerable
        return reply

    def withdraw(self, message_id: str) -> None:
        """Drop a message and any reply to it."""
        with self._state.lock:
            reply_id = self._state.message_ins_id_to_message_res_id.get(message_id)
            self._state.delete_messages({message_id})
            self._objects.delete(message_id)
            if reply_id is not None:
                self._objects.delete(reply_id)

    def _contents(self, root: str) -> dict[str, bytes]:
        """Return an object's content and its descendants'. Those still to come are empty."""
        contents: dict[str, bytes] = {}
        unread = [root]
        while unread:
            object_id = unread.pop()
            entry = self._objects.store.get(object_id)
            if entry is None:
                raise Unanswerable
            if object_id not in contents:
                contents[object_id] = entry.content
                unread += entry.child_object_ids
        if sum(map(len, contents.values())) > MAX_MESSAGE_BYTES:
            raise Unanswerable
        return contents

    def _signer(self, headers: Headers) -> _Member | None:
        return self._by_key_header.get(headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))

    def _task(self, run: int) -> int:
        task = self._state.run_ids[run].run.primary_task_id
        assert task is not None
        return task

    async def _check_request(self, request: Request) -> None:
        """Refuse a member's request for another's node, and hold a poll until there is work."""
        asked = request.state.protobuf_request
        member = self._signer(request.headers)
        if member is None:  # its key was taken off the list while its body was on the way
            raise HTTPException(HTTPStatus.FORBIDDEN)
        if isinstance(asked, ActivateNodeRequest):
            node = self._state.get_node_id_by_public_key(asked.public_key)
        else:
            node = getattr(asked, "node", asked).node_id
        if node != member.node:
            raise HTTPException(HTTPStatus.UNAUTHORIZED)
        if isinstance(asked, PushMessagesRequest):
            # Flower would take a message in another node's name, or in the coordinator's.
            senders = {message.metadata.src_node_id for message in asked.messages_list}
            if senders != {asked.node.node_id}:
                raise HTTPException(HTTPStatus.FORBIDDEN)
        if isinstance(asked, PullMessagesRequest):
            await self._wait_for_work(member)

    async def _wait_for_work(self, member: _Member) -> None:
        posted = asyncio.Event()
        loop = asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(posted.set)

        member.wake = wake
        if not self._state.unconfirmed(member.node):
            with suppress(TimeoutError):
                await asyncio.wait_for(posted.wait(), timeouts.LONG_POLL)


class _State(InMemoryLinkState):
    """Flower's link state, changed to recover quickly from a lost site, and to allow slow links."""

    def __init__(self, objects: InMemoryObjectStore, on_join: Callable[[str], None]) -> None:
        super().__init__(NoOpFederationManager(), objects)
        self._on_join = on_join
        self.active = threading.Condition()
        self.activity = 0

    def note_activity(self) -> None:
        """Wake the runs that wait for replies."""
        with self.active:
            self.activity += 1
            self.active.notify_all()

    def forget_node(self, node_id: int) -> None:
        """Remove a node. Flower would keep it, and never let its key be listed again."""
        with self.lock:
            node = self.nodes.pop(node_id)
            del self.node_public_key_to_node_id[node.public_key]
            self.owner_to_node_ids[node.owner_aid].discard(node_id)

    def deactivate_node(self, node_id: int) -> bool:
        """Mark a node as offline, and tell the runs."""
        deactivated = super().deactivate_node(node_id)
        self.note_activity()
        return deactivated

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        """Take a reply's list of pieces, and tell the runs, since the hub may have them all."""
        stored = super().store_message_and_object_tree(message, object_tree, session_id)
        self.note_activity()
        return stored

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """Let a key rejoin once its heartbeats have stopped. Flower would wait far longer."""
        with self.lock:
            node = self.nodes[node_id]
            last_heartbeat = node.online_until - HEARTBEAT_PATIENCE * node.heartbeat_interval
            beats_often = node.heartbeat_interval == timeouts.PROMISED_HEARTBEAT
            if beats_often and time.time() - last_heartbeat > timeouts.TAKEOVER:
                self.deactivate_node(node_id)
            activated = super().activate_node(node_id, heartbeat_interval)
        if activated:
            self._on_join(node.name)
            self.note_activity()
        return activated

    def get_message_ins(
        self, node_id: int, limit: int | None, *, run_id: int | None = None
    ) -> list[Message]:
        """Offer a message until the node confirms it: a dead connection may have taken it."""
        with self.lock:
            for message in self.unconfirmed(node_id):
                message.metadata.delivered_at = ""
            return super().get_message_ins(node_id, limit, run_id=run_id)

    def store_object(
        self, run_id: int, session_id: str, object_id: str, object_content: bytes
    ) -> bool:
        """Take a reply's piece however late it is. Flower would drop the reply after 180 s."""
        with self._lock_object_push_sessions:
            session = self._object_push_sessions.get(session_id)
            if session is not None:
                session.expires_at = datetime.now(UTC) + timedelta(seconds=timeouts.STALLED)
            stored = super().store_object(run_id, session_id, object_id, object_content)
        self.note_activity()
        return stored

    def get_object(self, run_id: int, object_id: str) -> bytes | None:
        """Return an object's content. Flower would also drop any slow reply that includes it."""
        return self.object_store.get(object_id)

    def unconfirmed(self, node_id: int) -> list[Message]:
        """Return the messages that a node has yet to confirm. Confirming deletes their objects."""
        with self.lock:
            return [
                message
                for message_id, message in self.message_ins_store.items()
                if message.metadata.dst_node_id == node_id and message_id in self.object_store
            ]
