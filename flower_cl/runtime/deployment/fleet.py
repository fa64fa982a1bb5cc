"""A site's use of Flower's private API: the Fleet calls that fetch messages and return replies.

The calls that fetch a run's bundle and its config are never made, so no code can arrive.
"""

import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import httpx
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE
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
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from flower_cl.base.limits import MAX_MESSAGE_BYTES
from flower_cl.runtime.deployment import pace
from flower_cl.runtime.flower.internals import give_id
from flower_cl.scenario.consortium import Address

MOST_AHEAD = SYSTEM_TIME_TOLERANCE
MOST_BEHIND = SYSTEM_TIME_TOLERANCE + TIMESTAMP_TOLERANCE
"""The seconds by which a site's clock may differ from the hub's."""

TIMEOUT = httpx.Timeout(20.0, connect=5.0)
IDLE_SECONDS = 0.25
"""The least time between two requests for work. A stock SuperLink doesn't hold them open."""


class Dropped(Exception):
    """The hub sent something that is no message, or one past the size limit."""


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
        """Be an active node, and say so from a thread. Flower's own would disturb ``random``."""
        done = threading.Event()
        with self._client:
            request = ActivateNodeRequest(
                public_key=self._public_key, heartbeat_interval=pace.PROMISED_HEARTBEAT
            )
            with _decoding():
                self._node.node_id = self._client.ActivateNode(request).node_id
            heart = threading.Thread(target=self._beat, args=[done], daemon=True)
            heart.start()
            try:
                yield
            except (httpx.HTTPError, Dropped):
                done.set()  # no goodbye: the key may be another process's by now
                raise
            finally:
                if not done.is_set():
                    done.set()
                    heart.join(pace.HEARTBEAT)  # a later beat would bring the node back
                    self._leave()

    def receive(self) -> Message | None:
        """The next message, or None after a short wait for one."""
        next_poll = time.monotonic() + IDLE_SECONDS
        with _decoding(), _unless_withdrawn():
            offer = self._client.PullMessages(PullMessagesRequest(node=self._node))
            if offer.messages_list:
                run = offer.messages_list[0].metadata.run_id
                return self._fetch(run, offer.message_object_trees[0])
        time.sleep(max(next_poll - time.monotonic(), 0))
        return None

    def send(self, reply: Message) -> None:
        """Return a reply, unless its run has ended."""
        with _decoding(), _unless_withdrawn(), no_object_id_recompute():
            give_id(reply, reply.object_id)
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

    def _beat(self, done: threading.Event) -> None:
        request = SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=pace.PROMISED_HEARTBEAT
        )
        while not done.wait(pace.HEARTBEAT):
            with suppress(Exception):  # the next request for work meets the same trouble
                self._client.SendNodeHeartbeat(request)

    def _leave(self) -> None:
        with suppress(httpx.HTTPError, ValueError):
            self._client.DeactivateNode(DeactivateNodeRequest(node_id=self._node.node_id))


class _Client(FleetHttpClient):
    """Flower's client, but one that the hub can't redirect to another host."""

    def __init__(
        self, address: Address, authority: x509.Certificate, key: EllipticCurvePrivateKey
    ) -> None:
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(cadata=authority.public_bytes(Encoding.DER))
        signer = NodeAuthHttpInterceptor(key, key.public_key())
        super().__init__(f"https://{address}", interceptors=[signer], verify=trust)
        self._client.close()
        # A proxy named in the environment is for other machines.
        self._client = httpx.Client(
            verify=trust, timeout=TIMEOUT, trust_env=not address.is_loopback
        )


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
    except (ObjectPullError, ObjectPushError):
        pass
    except httpx.HTTPStatusError as error:
        refusal = FlowerError.from_json(error.response.text)
        if refusal is None or refusal.code != ApiErrorCode.FLEET_RUN_STATUS_NOT_ALLOWED:
            raise


@contextmanager
def _decoding() -> Iterator[None]:
    """Flower raises many kinds for bytes that it can't read, and none may end the site."""
    try:
        yield
    except (httpx.HTTPError, Dropped):
        raise
    except Exception as error:
        raise Dropped from error
