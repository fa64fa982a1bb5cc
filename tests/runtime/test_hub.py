"""What a real hub lets in, and what its sites are told when it doesn't."""

import http.client
import http.server
import json
import shutil
import ssl
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from multiprocessing import AuthenticationError
from pathlib import Path

import httpx
import pytest
import tomli_w
from flwr.app import Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.fleet_pb2 import ActivateNodeRequest, RegisterNodeFleetRequest
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from flower_cl.privacy.members import new_private_key, parse_private_key
from flower_cl.protocol.records import ACTION, sender
from flower_cl.runtime.deployment import channel, door
from flower_cl.runtime.deployment.authority import certify, hub_folder
from flower_cl.runtime.deployment.fleet import Fleet
from flower_cl.runtime.deployment.grid import ConsortiumGrid
from flower_cl.runtime.deployment.joining import Responder
from flower_cl.runtime.flower.bundle import project_file
from flower_cl.runtime.flower.processes import sandbox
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
    """A site's own copy of the files, to spoil."""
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
    """A site in a thread of this process."""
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
    [(("Content-Length", door.LARGE + 1), 413), (("Transfer-Encoding", "chunked"), 411)],
)
def test_a_body_past_the_cap_is_refused_before_it_is_sent(hub, consortium, header, status):
    connection = http.client.HTTPSConnection(str(consortium.address), context=trusting(hub))
    connection.putrequest("POST", "/v1/fleet/push-object")
    connection.putheader(*header)
    connection.endheaders()
    assert connection.getresponse().status == status
    connection.close()


def test_a_stranger_who_lists_itself_is_told_that_its_key_is_the_trouble(hub, copy):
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


def test_a_member_under_anothers_name_is_refused_at_home_and_by_the_run(hub, copy):
    shutil.copy(copy / "sklearn.key", copy / "bayes.key")
    assert "A member can only use its own name" in refusal("join", copy / "bayes.toml")

    edit(copy / "consortium.toml", "bayes =", "other =")
    edit(copy / "consortium.toml", "sklearn =", "bayes =")
    scenario = hub.sites.scenario({"rounds": 1, "wait": 12, "parties": ["sklearn", "bayes"]})
    with answering(copy / "bayes.toml"):
        said = refusal("run", scenario, "--on", hub.sites.consortium, "--out", "out")
    assert "Refused the site with the key of 'sklearn', which calls itself 'bayes'" in said
    assert "'bayes' and 'sklearn': each is not connected" in said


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
def test_a_site_is_told_that_its_clock_is_the_trouble(hub, monkeypatch, seconds, words):
    def wrong_now():
        return datetime.now(UTC) + timedelta(seconds=seconds)

    true_time = time.time
    monkeypatch.setattr("flwr.supernode.node_auth_http_interceptor.now", wrong_now)
    monkeypatch.setattr("time.time", lambda: true_time() + seconds)
    said = refusal("join", hub.sites.file("bayes"))
    assert "This machine's clock is about" in said
    assert f"s {words} the hub's" in said


def test_a_site_is_told_that_the_certificate_is_the_trouble(copy):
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
    contact = json.loads((folder / channel.CONTACT).read_text())
    Path(channel.CONTACT).write_text(json.dumps(contact | {"secret": "00" * 32}))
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
    line = hub.sites.lines["bayes"]
    edit(served, line, f"#{line}")
    try:
        assert "has changed since flower-cl serve started" in refusal(*run, served)
    finally:
        edit(served, f"#{line}", line)
