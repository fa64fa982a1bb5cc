"""Editing the member list of a consortium file, and replacing a site's key."""

import os
from pathlib import Path

import pytest

from flower_cl import SetupError
from flower_cl.exchange.members import new_private_key, parse_private_key, public_text
from flower_cl.scenario.consortium import Consortium
from flower_cl.scenario.site import Site
from tests.helpers import cli

FILE = Path("consortium.toml")
A, B, C, D = (public_text(parse_private_key(new_private_key()).public_key()) for _ in range(4))
TEXT = f"""\
# Ours.
address = "hub.example.org:8000"  # behind the firewall

[members]
# Since the start:
north = "{A}"  # ask for Ann
south = "{B}"
"""


def members(*options, text=TEXT):
    FILE.write_bytes(text.encode())
    return cli("members", FILE, *options)


def test_one_command_changes_the_members_and_nothing_else():
    FILE.touch(0o640)
    add = "--add", f'"Zürich [b]" = "{C}"'
    done = members(*add, "--remove", "south", "--replace", f'north = "{D}"')
    assert "adds 'Zürich [b]'; removes 'south'; replaces the key of 'north'" in done.stdout
    assert "No hub is running" in done.stdout
    assert FILE.read_text() == TEXT.replace(A, D).replace(f'south = "{B}"', add[1])
    assert FILE.stat().st_mode & 0o777 == 0o640
    assert list(Path().iterdir()) == [FILE]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.rstrip(),
        f'address = "a:1"\nmembers = {{ north = "{A}", south = "{B}" }}',
        f'members.north = "{A}"\naddress = "a:1"\nmembers.south = "{B}"',
    ],
    ids=["windows", "no last newline", "inline", "dotted"],
)
def test_any_layout_can_be_changed(text):
    assert members("--add", f'east = "{C}"', "--remove", "north", text=text).exit_code == 0
    assert Consortium.read(FILE).lines == {"south": B, "east": C}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--add", "east"], "is not a member's line"),
        (["--add", f'east = "{C}"\naddress = "other:1"'], "is not a member's line"),
        (["--add", f'east = "{C[:50]}"'], "'east' has no P-384 public key"),
        (["--add", f'east = "{A}"'], "have the same key"),
        (["--add", f'North = "{C}"'], "differ by more than case"),
        (["--add", f'"a\\u001b[2J" = "{C}"'], "printable characters"),
        (["--add", f'north = "{C}"'], "use --replace"),
        (["--replace", f'east = "{C}"'], "There is no member 'east'"),
        (["--add", f'east = "{C}"', "--remove", "nort"], "Did you mean 'north'?"),
        (["--remove", "north", "--remove", "south"], "is empty"),
        (["--accept", "3f1c0"], "goes with a site's own file"),
    ],
)
def test_a_wrong_change_is_named_and_changes_nothing(options, words):
    done = members(*options)
    assert (done.exit_code, FILE.read_text()) == (1, TEXT)
    assert words in done.stderr
    assert "\x1b" not in done.stderr


def test_a_file_is_parsed_once_for_each_content():
    FILE.write_text(TEXT)
    first = Consortium.read(FILE)
    assert Consortium.read(FILE) is first
    before = FILE.stat()
    FILE.write_text(TEXT.replace(A, C))
    os.utime(FILE, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Consortium.read(FILE).lines["north"] == C


def site_with_key():
    Path("site.toml").write_text(f'name = "north"\nstate = "state"\nconsortium = "{FILE}"')
    site = Site.read(Path("site.toml"))
    site.make_key()
    FILE.write_text(TEXT.replace(A, public_text(site.private_key().public_key())))
    return site


def test_a_site_signs_with_its_old_key_until_its_list_has_the_new_one():
    site = site_with_key()
    first = site.private_key().public_key()
    assert [site.replace_key().name for _ in range(2)] == ["site.key.old-1", "site.key.old-2"]
    assert {path.stat().st_mode & 0o777 for path in Path().glob("site.key*")} == {0o600}
    assert site.membership().key.public_key() == first != site.private_key().public_key()
    cli("members", FILE, "--replace", cli("keygen", "site.toml").stdout)
    assert site.membership().key.public_key() == site.private_key().public_key()
    FILE.write_text(TEXT)
    with pytest.raises(SetupError, match="for flower-cl members --replace"):
        site.membership()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write another user's files")
def test_what_root_changes_stays_readable_for_the_service():
    site = site_with_key()
    for path in (FILE, site.key_path):
        os.chown(path, 12345, 23456)
        path.chmod(0o640)
    old = site.replace_key()
    cli("members", FILE, "--remove", "south")
    assert list(Consortium.read(FILE).members) == ["north"]
    found = [path.stat() for path in (FILE, site.key_path, old)]
    assert {(x.st_uid, x.st_gid, x.st_mode & 0o777) for x in found} == {(12345, 23456, 0o640)}
