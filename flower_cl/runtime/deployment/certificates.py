"""The hub's private folder, and its TLS certificates.

Sites pin a long-lived certificate authority. At each start, that signs a new certificate for the
hub's host names, so the hub can move to another address and keep the authority.
"""

import codecs
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID

from flower_cl.errors import SetupError
from flower_cl.scenario.consortium import Consortium
from flower_cl.storage.files import write_atomically

LIFETIME = timedelta(days=20 * 365)
BACKDATING = timedelta(days=2)
LOOPBACK = ("localhost", "127.0.0.1", "::1")
AUTHORITY = x509.Name.from_rfc4514_string("CN=flower-cl authority")
HUB = x509.Name.from_rfc4514_string("CN=flower-cl hub")
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


def hub_folder(consortium: Consortium) -> Path:
    """Return the folder of the hub's secrets: consortium.hub beside consortium.toml."""
    return hub_folder_beside(consortium.path)


def hub_folder_beside(path: Path) -> Path:
    """Return the hub's folder for a consortium file, which may be unreadable at the moment."""
    return path.absolute().with_name(f"{path.stem}.hub")


def hub_number(authority: x509.Certificate) -> str:
    """Return a number that identifies the hub of this authority.

    A node signs nothing but the time, so whoever got its signature could show it to another hub.
    ``join`` therefore writes these after the time's microseconds, where Flower ignores them, and
    a hub refuses a time with another's digits.
    """
    return str(int.from_bytes(authority.fingerprint(hashes.SHA256())))


def certify(consortium: Consortium, interface: str) -> Path:
    """Write the hub's key and certificate to one file. The first time, publish the authority."""
    key, authority = _authority(consortium)
    if not consortium.has_certificate:
        _publish(consortium, authority)
    names = dict.fromkeys([consortium.address.host, *LOOPBACK, interface])
    own_key = ec.generate_private_key(ec.SECP256R1())
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
    certificate = (
        _certificate_builder(HUB, own_key)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(_alternative_names(names), critical=False)
        .add_extension(signer, critical=False)
        .sign(key, hashes.SHA256())
    )
    path = hub_folder(consortium) / "server.pem"
    _write_pair(path, own_key, certificate)
    return path


def _authority(consortium: Consortium) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    path = hub_folder(consortium) / "authority.pem"
    start_again = (
        "Restore it, or remove the certificate that the consortium file names or holds, "
        "serve again, and send every site the new one."
    )
    if not path.exists():
        if consortium.has_certificate:
            raise SetupError(f"The certificate's key, {path}, is not here. {start_again}")
        _create_authority(path)
    try:
        key = load_pem_private_key(path.read_bytes(), password=None)
        authority = x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise SetupError(f"{path} is damaged. Restore it, or remove it.") from None
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    if consortium.has_certificate and consortium.certificate() != authority:
        raise SetupError(f"The certificate is not the one made with {path}. {start_again}")
    return key, authority


def _create_authority(path: Path) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _certificate_builder(AUTHORITY, key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(SIGNS_CERTIFICATES, critical=True)
        .sign(key, hashes.SHA256())
    )
    _write_pair(path, key, certificate)


def _publish(consortium: Consortium, authority: x509.Certificate) -> None:
    """Write the authority to the file that the consortium file names, or else into that file."""
    text = authority.public_bytes(Encoding.PEM)
    if isinstance(consortium.certificate_source, Path):
        write_atomically(consortium.certificate_source, text)
        return
    # A key of the top level must come before any table, so it goes first.
    rest = consortium.path.read_bytes().removeprefix(codecs.BOM_UTF8)
    write_atomically(consortium.path.resolve(), b'certificate = """\n' + text + b'"""\n' + rest)


def _certificate_builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .issuer_name(AUTHORITY)
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _alternative_names(hosts: Iterable[str]) -> x509.SubjectAlternativeName:
    names: list[x509.GeneralName] = []
    for host in hosts:
        try:
            names.append(x509.IPAddress(ip_address(host)))
        except ValueError:
            names.append(x509.DNSName(host))
    return x509.SubjectAlternativeName(names)


def _write_pair(path: Path, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> None:
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    write_atomically(path, secret + certificate.public_bytes(Encoding.PEM))
    path.chmod(0o600)
