"""The files that a consortium starts from: keys, the shared file and the certificate."""

import ssl
import tomllib
from pathlib import Path

import pytest

from flower_cl import SetupError
from flower_cl.runtime.deployment.certificates import certify, hub_folder
from flower_cl.scenario.consortium import Consortium
from tests.helpers import cli
from tests.sites import shake_hands

FILE = Path("consortium.toml")


def line(name, stem=None):
    site = Path(f"{stem or name}.toml")
    site.write_text(f'name = "{name}"\nstate = "state"\nconsortium = "{FILE}"\n', encoding="utf-8")
    return cli("keygen", site).stdout


def write(address="hub.example.org:8000", members=None, head='certificate = "ca.crt"\n'):
    members = line("north") if members is None else members
    FILE.write_text(f'address = "{address}"\n{head}[members]\n{members}', encoding="utf-8")
    return Consortium.read(FILE)


@pytest.mark.parametrize("name", ["north", "St Mary's", "a.b", "Zürich [x]"])
def test_keygen_prints_one_line_of_toml_and_never_replaces_a_key(name):
    first = line(name, "site")
    assert (first.count("\n"), list(tomllib.loads(first))) == (1, [name])
    assert line(name, "site") == first
    assert Path("site.key").stat().st_mode & 0o777 == 0o600
    assert list(write(members=first).members) == [name]


def test_a_damaged_key_is_named_and_kept():
    Path("site.key").write_text("half a key")
    line("north", "site")
    assert "site.key is not a P-384 key" in cli("keygen", "site.toml").stderr
    assert Path("site.key").read_text() == "half a key"


@pytest.mark.parametrize("address", ["hub", "hub:0", "hub:http", "https://hub:8000", "::1:8000"])
def test_an_address_needs_a_host_and_a_port(address):
    with pytest.raises(SetupError, match="must be a host and a port"):
        write(address)


def test_each_member_needs_a_whole_key_and_a_name_of_its_own():
    north = line("north")
    wrong = {
        "": "is empty",
        north[:60] + '"': "'north' has no P-384 public key",
        north + north.replace("north", "south", 1): "have the same key",
        north + line("North", "other"): "differ by more than case",
    }
    for members, words in wrong.items():
        with pytest.raises(SetupError, match=words):
            write(members=members)


def test_the_fingerprint_follows_the_facts_and_not_the_layout():
    north = line("north")
    south = line("south")
    certify(write(), "0.0.0.0")
    first = write(members=north + south).fingerprint()
    assert write(members=f"# ours\n{south}\n{north}").fingerprint() == first
    others = [
        write(members=north).fingerprint(),
        write(members=north + south.replace("south", "east", 1)).fingerprint(),
        write("hub.example.org:8001", north + south).fingerprint(),
    ]
    Path("ca.crt").unlink()
    Path("consortium.hub/authority.pem").unlink()
    certify(write(), "0.0.0.0")
    others.append(write(members=north + south).fingerprint())
    assert len({first, *others}) == 5


def test_the_hub_can_move_and_its_sites_keep_their_certificate():
    certify(write(), "0.0.0.0")
    pinned = Path("ca.crt").read_bytes()
    for host in ("hub.example.org", "192.0.2.10", "[2001:db8::10]"):
        pair = certify(write(f"{host}:8000"), "0.0.0.0")
        shake_hands(pair, pair, "ca.crt", host.strip("[]"))
    assert Path("ca.crt").read_bytes() == pinned
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(pair, pair, "ca.crt", "other.example.org")


def test_with_no_file_named_the_certificate_goes_into_the_consortium_file():
    certify(write(head="# a remark\n"), "0.0.0.0")
    consortium = Consortium.read(FILE)
    assert consortium.certificate().subject.rfc4514_string() == "CN=flower-cl authority"
    assert (list(consortium.members), "# a remark" in FILE.read_text()) == (["north"], True)


def test_a_certificate_that_sites_hold_is_never_silently_replaced():
    consortium = write()
    certify(consortium, "0.0.0.0")
    (hub_folder(consortium) / "authority.pem").unlink()
    with pytest.raises(SetupError, match=r"authority\.pem, is not here"):
        certify(consortium, "0.0.0.0")
