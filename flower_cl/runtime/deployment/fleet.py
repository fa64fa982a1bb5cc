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
from flower_cl.runtime.deployment import news, timeouts
from flower_cl.runtime.deployment.certificates import hub_number
from flower_cl.runtime.deployment.proxies import proxy_for
from flower_cl.runtime.flower.internals import give_id
from flower_cl.scenario.consortium import Address

MOST_AHEAD = SYSTEM_TIME_TOLERANCE
MOST_BEHIND = SYSTEM_TIME_TOLERANCE + TIMESTAMP_TOLERANCE - timeouts.SIGNATURE
"""The seconds by which a site's clock may differ from the hub's."""

CONNECT_SECONDS = 5.0
SILENCE_SECONDS = 20.0
SLOWEST_BYTES_PER_SECOND = 5000
"""A request's timeout grows with its size at this rate, since buffers hide how much has arrived."""

RUN_HAS_ENDED = 2007
"""Flower's ``FLEET_RUN_STATUS_NOT_ALLOWED``. Importing that would load FastAPI at every site."""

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

    @property
    def news_tag(self) -> str | None:
        """A text that changes when the hub has news for this site. A stock SuperLink gives none."""
        return self._client.news_tag

    def ask_news(self, query: news.Query) -> news.News:
        """Ask the hub for its members, and for the states of some runs."""
        with _decoding():
            content = self._client.post(news.PATH, query.model_dump_json(), news.MOST_BYTES)
            return news.News.model_validate_json(content)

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
        self._interceptors = (_SizedTimeout(),)
        self._retry_invoker = None
        self._client = httpx.Client(
            auth=_Signer(key, hub_number(authority)),
            event_hooks={"response": [self._note_news]},
            verify=trust,
            proxy=proxy.server if proxy else None,
            trust_env=False,
        )
        self.news_tag: str | None = None

    def post(self, path: str, content: str, most_bytes: int) -> bytes:
        """Make a call that is not Flower's. Raises ``Dropped`` once the answer is too long."""
        timeout = httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS)
        url = f"{self._base_url}{path}"
        with self._client.stream("POST", url, content=content, timeout=timeout) as response:
            response.raise_for_status()
            answer = bytearray()
            for piece in response.iter_raw():
                answer += piece
                if len(answer) > most_bytes:
                    raise Dropped
        return bytes(answer)

    def _note_news(self, response: httpx.Response) -> None:
        self.news_tag = response.headers.get(news.HEADER, self.news_tag)


class _Signer:
    """Signs the time as Flower does, and with it the number of the hub that the request is for.

    A message takes many requests, so each signature is used for a few seconds.
    """

    def __init__(self, key: EllipticCurvePrivateKey, hub: str) -> None:
        self._key = key
        self._hub = hub
        self._latest: tuple[float, dict[str, str]] = (0.0, {})

    def __call__(self, request: httpx.Request) -> httpx.Request:
        now = time.time()
        if not 0 <= now - self._latest[0] < timeouts.SIGNATURE:
            self._latest = now, self._headers(now)
        request.headers.update(self._latest[1])
        return request

    def _headers(self, now: float) -> dict[str, str]:
        signed = f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H:%M:%S.%f}{self._hub}+00:00"
        public_key = public_key_to_bytes(self._key.public_key())
        signature = sign_message(self._key, signed.encode())
        return {
            TIMESTAMP_HEADER: signed,
            FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(public_key).decode(),
            FLEET_HTTP_SIGNATURE_HEADER: b64encode(signature).decode(),
        }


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
        if _error_code(error.response) != RUN_HAS_ENDED:
            raise


def _error_code(response: httpx.Response) -> object:
    """Flower's code in a refusal, or None if the body is anything else."""
    try:
        return response.json()["code"]
    except (ValueError, KeyError, TypeError):
        return None


@contextmanager
def _decoding() -> Iterator[None]:
    """Turn Flower's many errors for unreadable bytes into ``Dropped``, so none ends the site."""
    try:
        yield
    except (httpx.HTTPError, Dropped):
        raise
    except Exception as error:
        raise Dropped from error
