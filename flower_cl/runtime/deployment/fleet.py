"""A site's client for the Fleet API, which fetches messages and returns replies.

This is Flower's private API. The calls that fetch a run's bundle and its config are never made, so
no code can arrive.
"""

import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import httpx
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_HEADER, TIMESTAMP_TOLERANCE
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    DeactivateNodeRequest,
    PullMessagesRequest,
    PushMessagesRequest,
)
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_protobuf_utils import (
    make_pull_object_fn_protobuf,
    make_push_object_fn_protobuf,
)
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectPullError,
    ObjectPushError,
    inflate_object_from_contents,
    pull_objects,
    push_objects,
)
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext
from flwr.supernode.fleet_http_client import FleetHttpClient

from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.runtime.deployment import timeouts
from flower_cl.runtime.deployment.certificates import hub_number
from flower_cl.runtime.deployment.proxies import proxy_for
from flower_cl.runtime.flower.internals import give_id
from flower_cl.scenario.consortium import Address

MOST_AHEAD = SYSTEM_TIME_TOLERANCE
MOST_BEHIND = SYSTEM_TIME_TOLERANCE + TIMESTAMP_TOLERANCE
"""The seconds by which a site's clock may differ from the hub's."""

CONNECT_SECONDS = 5.0
SILENCE_SECONDS = 20.0
SLOWEST_BYTES_PER_SECOND = 5000
"""A request's timeout grows with its size at this rate, since buffers hide how much has arrived."""

MOST_UPLOADS = 3
IDLE_SECONDS = 0.25
"""The least time between two requests for work. A stock SuperLink doesn't hold them open."""


class Dropped(Exception):
    """The hub sent something that is no message, or one past the size limit."""


class Undelivered(Dropped):
    """The hub gave up on a reply each time that it was sent."""


class Fleet:
    """A connection to a hub. A call that fails raises ``httpx.HTTPError`` or ``Dropped``."""

    def __init__(
        self, address: Address, authority: x509.Certificate, key: EllipticCurvePrivateKey
    ) -> None:
        self._client = _Client(address, authority, key)
        self._public_key = public_key_to_bytes(key.public_key())
        self._node = Node()

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Join as an active node for the length of a block.

        A thread of ours sends the heartbeats, since Flower's own draws from the global ``random``.
        """
        done = threading.Event()
        with self._client:
            request = ActivateNodeRequest(
                public_key=self._public_key, heartbeat_interval=timeouts.PROMISED_HEARTBEAT
            )
            with _decoding():
                self._node.node_id = self._client.ActivateNode(request).node_id
            heartbeat = threading.Thread(target=self._send_heartbeats, args=[done], daemon=True)
            heartbeat.start()
            try:
                yield
            except (httpx.HTTPError, Dropped):
                done.set()  # don't deactivate: another process may have the key by now
                raise
            finally:
                if not done.is_set():
                    done.set()
                    heartbeat.join(
                        timeouts.HEARTBEAT
                    )  # a later heartbeat would bring the node back
                    self._leave()

    def receive(self) -> Message | None:
        """Return the next message, or None after a short wait for one."""
        next_poll = time.monotonic() + IDLE_SECONDS
        with _decoding(), _unless_withdrawn():
            offer = self._client.PullMessages(PullMessagesRequest(node=self._node))
            if offer.messages_list:
                run = offer.messages_list[0].metadata.run_id
                return self._fetch(run, offer.message_object_trees[0])
        time.sleep(max(next_poll - time.monotonic(), 0))
        return None

    def send(self, reply: Message) -> None:
        """Send a reply, unless its run has ended. If the hub drops it midway, start again."""
        with _decoding(), _unless_withdrawn(), no_object_id_recompute():
            give_id(reply, reply.object_id)
            for _ in range(MOST_UPLOADS):
                with suppress(ObjectPushError):
                    self._upload(reply)
                    return
            raise Undelivered

    def _upload(self, reply: Message) -> None:
        """Upload the pieces of a reply that the hub asks for: none, if it is no longer wanted."""
        request = PushMessagesRequest(
            node=self._node,
            messages_list=[message_to_proto(remove_content_from_message(reply))],
            message_object_trees=[get_object_tree(reply)],
        )
        receipt = self._client.PushMessages(request)
        push = make_push_object_fn_protobuf(
            self._client.PushObject, self._node, reply.metadata.run_id, receipt.session_id
        )
        wanted = set(receipt.objects_to_push)
        push_objects(get_all_nested_objects(reply), push, object_ids_to_push=wanted)

    def _fetch(self, run: int, tree: ObjectTree) -> Message:
        pull = make_pull_object_fn_protobuf(self._client.PullObject, self._node, run)
        object_ids = list({part.object_id for part in iterate_object_tree(tree)})
        contents = pull_objects(object_ids, partial(_pull_within_limit, pull, []))
        self._client.ConfirmMessageReceived(
            ConfirmMessageReceivedRequest(
                node=self._node, run_id=run, message_object_id=tree.object_id
            )
        )
        message = inflate_object_from_contents(tree.object_id, contents)
        if not isinstance(message, Message):
            raise Dropped
        give_id(message, tree.object_id)
        return message

    def _send_heartbeats(self, done: threading.Event) -> None:
        request = SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=timeouts.PROMISED_HEARTBEAT
        )
        while not done.wait(timeouts.HEARTBEAT):
            with suppress(Exception):  # the next request for work meets the same error
                self._client.SendNodeHeartbeat(request)

    def _leave(self) -> None:
        with suppress(httpx.HTTPError, ValueError):
            self._client.DeactivateNode(DeactivateNodeRequest(node_id=self._node.node_id))


class _Client(FleetHttpClient):
    """Flower's HTTP client, changed so that the hub can't redirect it to another host.

    Flower's constructor is not called, since it fails on proxy variables that httpx can't parse.
    """

    def __init__(
        self, address: Address, authority: x509.Certificate, key: EllipticCurvePrivateKey
    ) -> None:
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(cadata=authority.public_bytes(Encoding.DER))
        proxy = proxy_for(address)
        self._base_url = f"https://{address}"
        self._interceptors = (_Signer(key, hub_number(authority)), _SizedTimeout())
        self._retry_invoker = None
        self._client = httpx.Client(
            verify=trust, proxy=proxy.server if proxy else None, trust_env=False
        )


@dataclass(frozen=True)
class _Signer:
    """Signs the time as Flower does, and with it the number of the hub that the request is for."""

    key: EllipticCurvePrivateKey
    hub: str

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        signed = f"{datetime.fromtimestamp(time.time(), UTC):%Y-%m-%dT%H:%M:%S.%f}{self.hub}+00:00"
        public_key = public_key_to_bytes(self.key.public_key())
        signature = sign_message(self.key, signed.encode())
        headers = context.request.headers
        headers[TIMESTAMP_HEADER] = signed
        headers[FLEET_HTTP_PUBLIC_KEY_HEADER] = b64encode(public_key).decode()
        headers[FLEET_HTTP_SIGNATURE_HEADER] = b64encode(signature).decode()
        return call_next(context)


class _SizedTimeout:
    """Gives a larger request a longer timeout."""

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        seconds = SILENCE_SECONDS + len(context.request.content) / SLOWEST_BYTES_PER_SECOND
        timeout = httpx.Timeout(seconds, connect=CONNECT_SECONDS)
        context.request.extensions["timeout"] = timeout.as_dict()
        return call_next(context)


def _pull_within_limit(pull: Callable[[str], bytes], sizes: list[int], object_id: str) -> bytes:
    content = pull(object_id)
    sizes.append(len(content))
    if sum(sizes) > MAX_MESSAGE_BYTES:
        raise Dropped
    return content


@contextmanager
def _unless_withdrawn() -> Iterator[None]:
    """End the block quietly if the hub has dropped the message, or its run."""
    try:
        yield
    except ObjectPullError:
        pass
    except httpx.HTTPStatusError as error:
        refusal = FlowerError.from_json(error.response.text)
        if refusal is None or refusal.code != ApiErrorCode.FLEET_RUN_STATUS_NOT_ALLOWED:
            raise


@contextmanager
def _decoding() -> Iterator[None]:
    """Turn Flower's many errors for unreadable bytes into ``Dropped``, so none ends the site."""
    try:
        yield
    except (httpx.HTTPError, Dropped):
        raise
    except Exception as error:
        raise Dropped from error
