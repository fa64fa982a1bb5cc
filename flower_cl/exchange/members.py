"""The long-term keys by which the members of a consortium know each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

CURVE = ec.SECP384R1()
"""The curve of Flower's node keys, so that one key serves for joining and for signing."""


@dataclass(frozen=True)
class Membership:
    """A site's place in a consortium.

    Attributes
    ----------
    key : the site's own P-384 key.
    members : everyone's public key by name, its own too, from its copy of the consortium file.
    """

    key: ec.EllipticCurvePrivateKey
    members: Mapping[str, ec.EllipticCurvePublicKey]


def new_private_key() -> bytes:
    """The content of a new key file, in OpenSSH's format, which a SuperNode also reads."""
    return ec.generate_private_key(CURVE).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )


@lru_cache(maxsize=4)
def parse_private_key(content: bytes) -> ec.EllipticCurvePrivateKey | None:
    """The key in a key file, or None if it holds anything else. A site asks for each request."""
    try:
        key = serialization.load_ssh_private_key(content, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name == CURVE.name:
        return key
    return None


def public_text(key: ec.EllipticCurvePublicKey) -> str:
    """A public key as the consortium file lists it.

    >>> key = parse_private_key(new_private_key()).public_key()
    >>> public_text(key).split()[0], parse_public_key(public_text(key)) == key
    ('ecdsa-sha2-nistp384', True)
    """
    line = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return line.decode()


def parse_public_key(text: str) -> ec.EllipticCurvePublicKey | None:
    """The key that ``public_text`` wrote, or None if the text is anything else."""
    try:
        key = serialization.load_ssh_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        return None
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == CURVE.name:
        return key
    return None
