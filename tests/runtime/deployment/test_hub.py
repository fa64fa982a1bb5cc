"""Which requests a real hub accepts, and what a site is told when it is refused."""

import http.client
import http.server
import json
import os
import select
import shutil
import socket
import socketserver
import ssl
import threading
import time
from base64 import b64encode
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from multiprocessing import AuthenticationError
from pathlib import Path

import httpx
import psutil
import pytest
import tomli_w
from flwr.app import Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID, TIMESTAMP_HEADER
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, RegisterNodeFleetRequest
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from flower_cl.exchange.members import new_private_key, parse_private_key
from flower_cl.protocol.records import ACTION, Header, from_records, sender, to_records
from flower_cl.protocol.replies import Profile
from flower_cl.runtime.deployment import auth, channel, connections, port
from flower_cl.runtime.deployment.certificates import certify, hub_folder, hub_number
from flower_cl.runtime.deployment.fleet import Fleet
from flower_cl.runtime.deployment.grid import ConsortiumGrid
from flower_cl.runtime.flower.sandbox import sandbox
from flower_cl.runtime.flower.superlink import project_file
from flower_cl.runtime.responder import Responder
from flower_cl.scenario.consortium import Address, Consortium
from flower_cl.scenario.site import Site
from tests.helpers import cli
from tests.sites import PATIENCE_SECONDS, Deployment, Sites, until


@pytest.fixture(scope="module")
def hub():
    with sandbox() as box:
        deployment = Deployment(box, Sites(box.folder / "sites", ["sklearn", "bayes", "tree"]))
        deployment.serve()
        yield deployment


@pytest.fixture
def consortium(hub):
    return Consortium.read(hub.sites.consortium)


@pytest.fixture
def copy(hub):
    """A site's own copy of the consortium's files, which a test may change."""
    shutil.copytree(hub.sites.folder, "copy", ignore=shutil.ignore_patterns("*.hub"))
    return Path("copy").absolute()


def trusting(hub):
    return ssl.create_default_context(cafile=hub.sites.folder / "ca.crt")


def key_of(hub, name):
    return Site.read(hub.sites.file(name)).private_key()


def flower_client(hub, consortium, key, claimed):
    signer = NodeAuthHttpInterceptor(key, claimed.public_key())
    address = f"https://{consortium.address}"
    return FleetHttpClient(address, interceptors=[signer], verify=trusting(hub))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def refusal(*command):
    done = cli(*command)
    assert done.exit_code == 1
    return done.stderr


@contextmanager
def answering(site_file):
    """Run a site in a thread of this process."""
    site = Site.read(site_file)
    consortium = site.consortium()
    fleet = Fleet(consortium.address, consortium.certificate(), site.private_key())
    responder = Responder(site)
    done = threading.Event()

    def answer():
        while not done.is_set():
            message = fleet.receive()
            if message is not None:
                fleet.send(responder.answer(message))

    with fleet.joined():
        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        yield
        done.set()
        thread.join()


def test_of_all_flowers_paths_the_port_has_only_those_that_a_site_needs(hub, consortium):
    paths = {path for _, path in PROTOBUF_REQUEST_TYPES}
    assert {"/v1/control/start-run", "/v1/runtime/acquire-task"} <= paths
    tricks = {"/", "/docs", "/health", "/v1/fleet/%2e%2e/control/start-run"}
    with httpx.Client(base_url=f"https://{consortium.address}", verify=trusting(hub)) as client:
        found = {path for path in paths | tricks if client.post(path).status_code != 404}
    fleet = {path for path in paths if path.startswith("/v1/fleet/")}
    assert found == fleet - {"/v1/fleet/register-node", "/v1/fleet/unregister-node"}


def test_flowers_own_commands_can_neither_submit_nor_register(hub, consortium):
    connection = {
        "address": str(consortium.address),
        "root-certificates": str(hub.sites.folder / "ca.crt"),
    }
    config = Path(hub.box.env["FLWR_HOME"], "config.toml")
    config.parent.mkdir(exist_ok=True)
    config.write_text(tomli_w.dumps({"superlink": {"default": "hub", "hub": connection}}))
    Path("app").mkdir()
    apps = "flower_cl.apps:server_app", "flower_cl.apps:client_app"
    Path("app/pyproject.toml").write_bytes(project_file(*apps, {}))
    Path("key.pub").write_text(hub.sites.lines["bayes"].split('"')[1])
    for command in (["run", "app"], ["supernode", "register", "key.pub"]):
        assert hub.start("flwr", "flwr", *command, "hub").wait(PATIENCE_SECONDS) != 0
        assert "Not Found" in hub.log("flwr")


def test_a_member_can_not_register_another_key(hub, consortium):
    member = key_of(hub, "bayes")
    other = public_key_to_bytes(parse_private_key(new_private_key()).public_key())
    with (
        flower_client(hub, consortium, member, member) as client,
        pytest.raises(httpx.HTTPStatusError, match="404"),
    ):
        client.RegisterNode(RegisterNodeFleetRequest(public_key=other))


@pytest.mark.parametrize(
    ("header", "status"),
    [(("Content-Length", auth.LARGE_BODY + 1), 413), (("Transfer-Encoding", "chunked"), 411)],
)
def test_a_body_past_the_cap_is_refused_before_it_is_sent(hub, consortium, header, status):
    connection = http.client.HTTPSConnection(str(consortium.address), context=trusting(hub))
    connection.putrequest("POST", "/v1/fleet/push-object")
    connection.putheader(*header)
    connection.endheaders()
    assert connection.getresponse().status == status
    connection.close()


def test_a_non_member_who_lists_itself_is_told_that_its_key_is_unknown(hub, copy):
    (copy / "bayes.key").unlink()
    line = cli("keygen", copy / "bayes.toml").stdout
    assert "lists another key" in refusal("join", copy / "bayes.toml")
    edit(copy / "consortium.toml", hub.sites.lines["bayes"], line)
    assert "The hub does not know this site's key" in refusal("join", copy / "bayes.toml")


def test_a_members_public_key_is_no_use_without_the_private_one(hub, consortium):
    victim = key_of(hub, "bayes")
    request = ActivateNodeRequest(
        public_key=public_key_to_bytes(victim.public_key()), heartbeat_interval=30
    )
    with (
        flower_client(hub, consortium, key_of(hub, "sklearn"), victim) as client,
        pytest.raises(httpx.HTTPStatusError, match="401"),
    ):
        client.ActivateNode(request)


@pytest.mark.filterwarnings("always:Refused the site")  # even under -W ignore
def test_a_member_under_anothers_name_is_refused_at_home_and_by_the_run(hub, copy):
    shutil.copy(copy / "sklearn.key", copy / "bayes.key")
    assert "A member can only use its own name" in refusal("join", copy / "bayes.toml")

    edit(copy / "consortium.toml", "bayes =", "other =")
    edit(copy / "consortium.toml", "sklearn =", "bayes =")
    scenario = hub.sites.scenario({"rounds": 1, "wait": 0, "parties": ["sklearn", "bayes"]})
    with answering(copy / "bayes.toml"):
        message = refusal("run", scenario, "--on", hub.sites.consortium, "--out", "out")
    assert "Refused the site with the key of 'sklearn', which calls itself 'bayes'" in message
    assert "'bayes' and 'sklearn': each is not connected" in message


def test_a_message_of_another_app_gets_an_error_and_the_site_stays(hub, consortium):
    with (
        answering(hub.sites.file("bayes")),
        ConsortiumGrid(consortium, ["bayes"], PATIENCE_SECONDS).running() as grid,
    ):
        (node,) = grid.get_node_ids()
        for kind in ("train", "query.files"):
            (reply,) = grid.send_and_receive([Message(RecordDict(), node, kind)], timeout=60)
            assert reply.error.reason == "This site runs only flower-cl."


def test_a_member_can_not_send_in_the_coordinators_name(hub, consortium):
    fleet = Fleet(consortium.address, consortium.certificate(), key_of(hub, "bayes"))
    with fleet.joined(), ConsortiumGrid(consortium, ["bayes"], PATIENCE_SECONDS).running() as grid:
        grid.push_messages([Message(RecordDict(), grid.get_node_ids()[0], "train")])
        reply = Message(RecordDict(), reply_to=fleet.receive())
        vars(reply.metadata)["_src_node_id"] = SUPERLINK_NODE_ID
        with pytest.raises(httpx.HTTPStatusError, match="403"):
            fleet.send(reply)


@pytest.mark.flower
def test_a_stock_supernode_can_be_a_member(hub, consortium):
    hub.start_supernode("tree")
    with ConsortiumGrid(consortium, ["tree"], PATIENCE_SECONDS).running() as grid:
        until(grid.get_node_ids, lambda: hub.log("tree"))
        empty = Message(RecordDict(), grid.get_node_ids()[0], f"query.{ACTION}")
        (reply,) = grid.send_and_receive([empty], timeout=PATIENCE_SECONDS)
        assert sender(reply.content) == "tree"
    hub.processes["tree"].terminate()


def test_a_site_follows_no_redirect(hub, copy, consortium):
    class Redirecting(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(307)
            self.send_header("Location", f"https://{consortium.address}{self.path}")
            self.end_headers()

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(hub_folder(consortium) / "server.pem")
    with http.server.HTTPServer(("127.0.0.1", 0), Redirecting) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        fleet = Fleet(
            Address(*server.server_address), consortium.certificate(), key_of(hub, "bayes")
        )
        with pytest.raises(httpx.HTTPStatusError, match="307"), fleet.joined():
            pass


@pytest.mark.parametrize(("seconds", "words"), [(100, "ahead of"), (-1000, "behind")])
def test_a_site_is_told_that_its_clock_is_wrong(hub, monkeypatch, seconds, words):
    true_time = time.time
    monkeypatch.setattr("time.time", lambda: true_time() + seconds)
    message = refusal("join", hub.sites.file("bayes"))
    assert "This machine's clock is about" in message
    assert f"s {words} the hub's" in message


def test_a_site_is_told_that_the_certificate_is_wrong(copy):
    (copy / "ca.crt").unlink()
    assert "certificate is missing" in refusal("join", copy / "bayes.toml")
    certify(Consortium.read(copy / "consortium.toml"), "127.0.0.1")
    assert "does not have the certificate" in refusal("join", copy / "bayes.toml")


def test_a_site_joins_by_name_as_by_address(hub, consortium):
    for host in ("localhost", "127.0.0.1"):
        address = Address(host, consortium.address.port)
        before = hub.log("hub").count("'bayes' has joined")
        with Fleet(address, consortium.certificate(), key_of(hub, "bayes")).joined():
            assert hub.log("hub").count("'bayes' has joined") == before + 1


def test_a_run_needs_a_secret_that_only_the_hubs_user_can_read(consortium):
    folder = hub_folder(consortium)
    assert folder.stat().st_mode & 0o777 == 0o700
    contact = json.loads((folder / channel.ENDPOINT_FILE).read_text())
    Path(channel.ENDPOINT_FILE).write_text(json.dumps(contact | {"secret": "00" * 32}))
    with pytest.raises(AuthenticationError):
        channel.connect(Path.cwd())


def test_the_coordinators_mistakes_are_named(hub, copy):
    served = hub.sites.consortium
    assert "is being served already" in refusal("serve", served)
    assert "Can't listen at" in refusal("serve", copy / "consortium.toml")
    run = "run", hub.sites.scenario({"wait": 0}), "--out", "out", "--on"
    assert "Nothing serves" in refusal(*run, copy / "consortium.toml")
    assert "has no member 'east'" in refusal(*run, served, "--set", "parties=['bayes', 'east']")
    assert "Drop it, or --on" in refusal(*run, served, "--engine", "flower")
    edit(served, "127.0.0.1", "localhost")
    try:
        assert "has changed since flower-cl serve started" in refusal(*run, served)
    finally:
        edit(served, "localhost", "127.0.0.1")


def signed_headers(key, age=0, number=""):
    signed = f"{datetime.now(UTC) - timedelta(seconds=age):%Y-%m-%dT%H:%M:%S.%f}{number}+00:00"
    return {
        "Content-Type": "application/protobuf",
        TIMESTAMP_HEADER: signed,
        FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(public_key_to_bytes(key.public_key())).decode(),
        FLEET_HTTP_SIGNATURE_HEADER: b64encode(sign_message(key, signed.encode())).decode(),
    }


def head(headers, length, call="push-object"):
    lines = [f"{name}: {value}\r\n" for name, value in headers.items()]
    start = f"POST /v1/fleet/{call} HTTP/1.1\r\nHost: hub\r\nContent-Length: {length}\r\n"
    return f"{start}{''.join(lines)}\r\n".encode()


def connect(hub, consortium):
    plain = socket.create_connection((consortium.address.host, consortium.address.port))
    return trusting(hub).wrap_socket(plain, server_hostname=consortium.address.host)


def status_of(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.read()
    return response.status


def is_let_in(hub, consortium, headers):
    """The request is not protobuf, so once it is let in it gets 415."""
    with connect(hub, consortium) as connection:
        connection.sendall(head(headers | {"Content-Type": "text/plain"}, 0, "send-node-heartbeat"))
        return {401: False, 415: True}[status_of(connection)]


def private_address(consortium):
    return channel.HOST, json.loads((hub_folder(consortium) / channel.ENDPOINT_FILE).read_text())[
        "port"
    ]


def carries(consortium, key, content):
    """Whether a request reaches a member, and the member's copy of it comes back."""
    fleet = Fleet(consortium.address, consortium.certificate(), key)
    with fleet.joined(), ConsortiumGrid(consortium, ["bayes"], PATIENCE_SECONDS).running() as grid:
        sent = grid.push_messages([Message(content, grid.get_node_ids()[0], "query")])
        request = None
        while request is None:
            request = fleet.receive()
        fleet.send(Message(request.content, reply_to=request))
        (reply,) = grid.pull_messages(sent)
    return from_records(reply.content) == from_records(content)


def profile(rows):
    ids = [f"{number:064x}" for number in range(rows)]
    return to_records(Header(), Profile(rows=rows, fingerprint="0" * 64, ids=ids))


def test_a_million_ids_reach_a_site_and_come_back(hub, consortium):
    assert carries(consortium, key_of(hub, "bayes"), profile(10**6))


def test_anonymous_connections_are_limited_and_members_are_served_meanwhile(hub, consortium):
    process = psutil.Process(hub.processes["hub"].pid)
    key = key_of(hub, "bayes")
    assert carries(consortium, key, profile(1))
    files, memory = process.num_fds(), process.memory_info().rss
    address = consortium.address.host, consortium.address.port
    forged = signed_headers(key) | {TIMESTAMP_HEADER: datetime.now(UTC).isoformat()}
    filler = b"a" * 2**22
    openings = [
        b"",
        b"POST /v1/fleet/push-object HTTP/1.1\r\nHost: h",
        b"POST /v1/fleet/push-object HTTP/1.1\r\nHost: " + filler,
        head(forged, auth.LARGE_BODY) + filler,
        head(forged, 0) * 2 + filler,
        head({"Transfer-Encoding": "chunked"}, 1) + b"1\r\na\r\n" * 10**5,
        head({"Transfer-Encoding": "chunked"}, 1) + b"no chunk\r\n",
        head({"Connection": "upgrade", "Upgrade": "websocket", "Expect": "100-continue"}, 9),
    ]
    with ExitStack() as held:
        for number in range(port.MOST_ANONYMOUS + 100):
            stalled = held.enter_context(socket.create_connection(address))
            stalled.sendall(b"\x16\x03\x01\x02\x00"[: number % 6])  # a handshake's first bytes
        for _ in range(channel.MOST_ANONYMOUS + 100):
            held.enter_context(socket.create_connection(private_address(consortium)))
        for opening in openings * 25:
            with suppress(OSError):
                held.enter_context(connect(hub, consortium)).sendall(opening)
        assert carries(consortium, key, profile(1))
        assert process.memory_info().rss - memory < 64 * 2**20
        assert process.num_fds() - files < port.MOST_ANONYMOUS + 2 * channel.MOST_ANONYMOUS + 10
        until(lambda: process.num_fds() <= files)
    assert "Traceback" not in hub.log("hub")


def test_both_ports_outlive_a_lack_of_files(hub, consortium):
    process = psutil.Process(hub.processes["hub"].pid)
    limits = process.rlimit(psutil.RLIMIT_NOFILE)
    addresses = (consortium.address.host, consortium.address.port), private_address(consortium)
    process.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
    try:
        for address in addresses * 2:
            with socket.create_connection(address, 0.3) as waiting, pytest.raises(TimeoutError):
                waiting.recv(1)
    finally:
        process.rlimit(psutil.RLIMIT_NOFILE, limits)
    assert carries(consortium, key_of(hub, "bayes"), profile(1))


@pytest.mark.parametrize(("excess", "status"), [(0, 403), (1, 400)])
def test_a_non_members_headers_have_a_limit_and_get_one_answer(hub, consortium, excess, status):
    room = port.HEAD_BYTES - len(head({"X": ""}, 0))
    with connect(hub, consortium) as connection:
        connection.sendall(head({"X": "a" * (room + excess)}, 0) * 2)
        assert status_of(connection) == status
        assert connection.recv(1) == b""


def test_a_member_holds_only_so_many_connections(hub, consortium):
    request = head(signed_headers(key_of(hub, "bayes")) | {"Content-Type": "text/plain"}, 0)
    with ExitStack() as stack:
        held = []
        for _ in range(connections.MOST_PER_MEMBER + 1):
            held.append(stack.enter_context(connect(hub, consortium)))
            held[-1].sendall(request)
            assert status_of(held[-1]) == 415
        held[0].settimeout(30)  # less than an idle connection is kept
        assert held[0].recv(1) == b""
        held[1].sendall(request)
        assert status_of(held[1]) == 415


def test_many_connections_from_one_network_displace_only_each_other():
    ours = connections.Connections(most_anonymous=4)
    hosts = ["192.0.2.1", *(f"2001:db8::{number}" for number in range(9))]
    pairs = [socket.socketpair() for _ in hosts]
    for (near, _), host in zip(pairs, hosts, strict=True):
        ours.arrive(near, host)
    fars = [far for _, far in pairs]
    assert select.select(fars, [], [], 0)[0] == fars[1:-3]
    for pair in pairs:
        for end in pair:
            end.close()


def test_a_signature_for_another_hub_is_no_use_here(hub, consortium, copy):
    key = key_of(hub, "bayes")
    (copy / "ca.crt").unlink()
    other = Consortium.read(copy / "consortium.toml")
    certify(other, "127.0.0.1")
    own, others = hub_number(consortium.certificate()), hub_number(other.certificate())
    assert is_let_in(hub, consortium, signed_headers(key, number=own))
    taken = signed_headers(key, number=others)
    assert not is_let_in(hub, consortium, taken)
    for number in (own, ""):
        altered = taken[TIMESTAMP_HEADER].replace(others, number)
        assert not is_let_in(hub, consortium, taken | {TIMESTAMP_HEADER: altered})


@pytest.mark.parametrize("name", [TIMESTAMP_HEADER, FLEET_HTTP_SIGNATURE_HEADER])
@pytest.mark.parametrize("value", ["", "é", "AAAA", "0001-01-01", "9999-12-31T23:59:59"])
def test_a_garbled_signature_is_refused(hub, consortium, name, value):
    assert not is_let_in(hub, consortium, signed_headers(key_of(hub, "bayes")) | {name: value})


@pytest.mark.parametrize("path", auth.BODY_LIMITS)
def test_a_member_can_not_act_as_anothers_node(hub, consortium, path):
    victim = key_of(hub, "bayes")
    public = public_key_to_bytes(victim.public_key())
    fleet = Fleet(consortium.address, consortium.certificate(), victim)
    with fleet.joined(), connect(hub, consortium) as connection:
        request = PROTOBUF_REQUEST_TYPES["POST", path]()
        if isinstance(request, ActivateNodeRequest):
            request.public_key = public
        else:
            getattr(request, "node", request).node_id = fleet._node.node_id
        body = request.SerializeToString()
        headers = signed_headers(key_of(hub, "sklearn"))
        connection.sendall(head(headers, len(body), path.rpartition("/")[2]) + body)
        assert status_of(connection) == 401


def test_a_signature_need_only_be_fresh_when_its_request_begins(hub, consortium):
    key = key_of(hub, "bayes")
    fleet = Fleet(consortium.address, consortium.certificate(), key)
    with fleet.joined(), connect(hub, consortium) as connection:
        body = PullMessagesRequest(node=fleet._node).SerializeToString()
        headers = signed_headers(key, age=302)
        connection.sendall(head(headers, len(body), "pull-messages"))
        until(lambda: not is_let_in(hub, consortium, headers) or time.sleep(0.5))
        connection.sendall(body)
        assert status_of(connection) == 200


@pytest.fixture
def no_proxies(monkeypatch):
    """No proxy is set, and the hub counts as on another machine."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(Address, "is_loopback", False)


@pytest.mark.usefixtures("no_proxies")
def test_a_site_goes_through_its_proxy_and_minds_no_other(hub, consortium, monkeypatch):
    asked = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            asked.append(self.request.recv(4096).split()[:2])
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            address = consortium.address.host, consortium.address.port
            with socket.create_connection(address) as onward, suppress(OSError):
                other = {self.request: onward, onward: self.request}
                while data := (end := select.select(other, [], [])[0][0]).recv(2**16):
                    other[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("all_proxy", "socks://127.0.0.1:1")
        monkeypatch.setenv("http_proxy", "http://[")
        monkeypatch.setenv("no_proxy", "fd00::/8,[::1]")
        assert carries(consortium, key_of(hub, "bayes"), profile(1))
        proxy.shutdown()
    assert asked[0] == [b"CONNECT", str(consortium.address).encode()]


@pytest.mark.usefixtures("no_proxies")
def test_a_site_is_told_that_its_proxy_is_wrong(hub, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://127.0.0.1:1")
    assert "The proxy in ALL_PROXY can't be used" in refusal("join", hub.sites.file("bayes"))
