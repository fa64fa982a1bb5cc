"""The file that a consortium shares: the hub's address and certificate, and the members' keys."""

import json
import textwrap
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from flower_cl.core.settings import Name, Section
from flower_cl.errors import SetupError, listing
from flower_cl.exchange.members import parse_public_key, public_text
from flower_cl.scenario.documents import Problems, read_toml, validate
from flower_cl.storage.files import check_file, content_hash

PEM_START = "-----BEGIN"


class ConsortiumFile(Section):
    """The keys of the file. docs/deployment.md explains each."""

    address: str
    certificate: str | None = None
    members: dict[Name, str]


@dataclass(frozen=True)
class Address:
    """The host and the port at which sites reach the hub."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``host:port``.

        >>> Address.parse("[::1]:8000")
        Address(host='::1', port=8000)
        """
        wrong = SetupError(
            f'address = {text!r:.80} must be a host and a port, as in "hub.example.org:8000".'
        )
        try:
            parts = urlsplit(f"//{text}")
            host = (parts.hostname or "").encode("idna").decode()
            port = parts.port
        except ValueError:
            raise wrong from None
        if not host or not port or parts.netloc != text or "@" in text or " " in text:
            raise wrong
        return cls(host, port)

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can reach it."""
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        if ":" in self.host:
            return f"[{self.host}]:{self.port}"
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Consortium:
    """The checked content of a consortium file.

    Attributes
    ----------
    certificate_source : a file of the certificate, its text, or None before the hub's first start.
    """

    path: Path
    address: Address
    certificate_source: Path | str | None
    members: Mapping[str, EllipticCurvePublicKey]

    @staticmethod
    def read(path: Path) -> "Consortium":
        """Read and check the file. The certificate that it names need not exist yet."""
        check_file(path)
        return _parsed(path, path.read_bytes())

    @staticmethod
    def parse(path: Path, content: bytes) -> "Consortium":
        """Check what is to be written to this file."""
        return _parsed(path, content)

    def with_members(self, lines: Mapping[str, str]) -> Self:
        """Check another member list, and return it with this address and this certificate."""
        problems = Problems()
        file = validate(ConsortiumFile, {"address": "", "members": dict(lines)}, problems)
        members = _parse_members(file.members, problems)
        problems.raise_if_any()
        return replace(self, members=members)

    @cached_property
    def lines(self) -> dict[str, str]:
        """Each member's key as text."""
        return {name: public_text(key) for name, key in self.members.items()}

    @cached_property
    def names(self) -> dict[str, str]:
        """The member's name for each key's text."""
        return {text: name for name, text in self.lines.items()}

    @property
    def has_certificate(self) -> bool:
        """Whether the hub has written its certificate, and this machine has a copy."""
        if isinstance(self.certificate_source, Path):
            return self.certificate_source.exists()
        return self.certificate_source is not None

    def certificate(self) -> x509.Certificate:
        """The certificate authority that signs for the hub. A site trusts no other."""
        source = self.certificate_source
        if not self.has_certificate:
            raise SetupError(
                f"The hub's certificate is missing. flower-cl serve writes it to "
                f"{Path(source or self.path).name} on its first start: copy that file from the "
                f"hub to {source or self.path}."
            )
        if isinstance(source, Path):
            origin = source
            content = source.read_bytes()
        else:
            origin = self.path
            content = str(source).encode()
        try:
            return x509.load_pem_x509_certificate(content)
        except ValueError:
            raise SetupError(
                f"The certificate in {origin} is damaged. Copy that file from the hub again."
            ) from None

    def fingerprint(self) -> str:
        """A short hash of the address, the certificate and the members, to compare copies by."""
        facts = {
            "address": str(self.address),
            "certificate": self.certificate().fingerprint(hashes.SHA256()).hex(),
            "members": self.lines,
        }
        digest = content_hash(json.dumps(facts, sort_keys=True).encode())
        return "-".join(textwrap.wrap(digest[:40], 5))


@lru_cache(maxsize=4)
def _parsed(path: Path, content: bytes) -> Consortium:
    """Parse a file's content once, since a site reads its file several times for each request."""
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise SetupError(f"{path} is not valid TOML in UTF-8: {error}.") from error
    problems = Problems()
    try:
        file = validate(ConsortiumFile, document, problems)
        members = _parse_members(file.members, problems)
        with problems.noting():
            address = Address.parse(file.address)
        problems.raise_if_any()
    except SetupError as error:
        lines = [f"{path}: {line}" for line in str(error).splitlines()]
        raise SetupError("\n".join(lines)) from None
    source: Path | str | None = file.certificate
    if file.certificate is not None and PEM_START not in file.certificate:
        source = path.parent / Path(file.certificate).expanduser()
    return Consortium(path, address, source, members)


def is_consortium(path: Path) -> bool:
    """Whether a TOML file is a consortium's, and not a site's or a scenario."""
    return bool(read_toml(path).keys() & {"address", "members"})


def _parse_members(
    lines: Mapping[str, str], problems: Problems
) -> dict[str, EllipticCurvePublicKey]:
    if not lines:
        problems.add("[members] is empty. Add the line that flower-cl keygen prints at each site.")
    members = {}
    by_key: dict[str, list[str]] = {}
    by_name: dict[str, list[str]] = {}
    for name, text in lines.items():
        key = parse_public_key(text)
        if key is None:
            problems.add(
                f"members: {name!r} has no P-384 public key. Give the whole line that "
                "flower-cl keygen prints at that site."
            )
            continue
        members[name] = key
        by_key.setdefault(public_text(key), []).append(name)
        by_name.setdefault(name.casefold(), []).append(name)
    for names in by_key.values():
        if len(names) > 1:
            problems.add(f"members: {listing(names)} have the same key. Each needs its own.")
    for names in by_name.values():
        if len(names) > 1:
            problems.add(f"members: {listing(names)} need names that differ by more than case.")
    return members
