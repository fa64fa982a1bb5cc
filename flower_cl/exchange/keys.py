"""A party's key for one run, and the secrets that it shares with each of the others.

The key is X25519, fresh from the system's randomness. A member of a consortium signs it, with the
run's id and config, by the P-384 key that the others' consortium files list for it.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ec import ECDSA
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256, SHA384
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from flower_cl.errors import listing
from flower_cl.exchange.members import Membership, public_text
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.records import body_hash
from flower_cl.protocol.replies import Refusal, RunKey
from flower_cl.protocol.requests import Config

KEY_BYTES = 32
IF_CHANGED = "If the members have changed, see and accept that with flower-cl members SITE.toml"


def statement(purpose: str, *facts: object) -> bytes:
    """Encode facts to sign, or to bind a key to. No two lists of them give the same bytes."""
    return json.dumps(["flower-cl", purpose, *facts]).encode()


def derive(secret: bytes, purpose: str, *facts: object) -> bytes:
    """Derive a key for one purpose from a secret."""
    return HKDF(SHA256(), KEY_BYTES, salt=None, info=statement(purpose, *facts)).derive(secret)


def is_usable(key: RunKey) -> bool:
    """Whether a public key hides anything. One of low order gives everyone the same secret."""
    public = X25519PublicKey.from_public_bytes(bytes.fromhex(key.public))
    try:
        X25519PrivateKey.generate().exchange(public)
    except ValueError:
        return False
    return True


@dataclass
class Keyring:
    """A party's private key for one run, and its peers' public keys. It never leaves the party.

    Attributes
    ----------
    config : the hash of the config as it came.
    parties : everyone who may receive from the party, by that config.
    private : the party's key for this run, in hex.
    publics : its own public key and its peers', in hex, once they have been introduced.
    signers : the consortium key that signed each of those, if it has a consortium file.
    """

    name: str
    run: str
    config: str
    parties: list[str]
    private: str = field(repr=False)
    publics: dict[str, str] = field(default_factory=dict)
    signers: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._key = X25519PrivateKey.from_private_bytes(bytes.fromhex(self.private))
        self._public = self._key.public_key().public_bytes_raw().hex()
        self._named = set(self.parties)
        self._secrets: dict[str, bytes] = {}
        self._keys: dict[tuple[str, str], bytes] = {}

    @classmethod
    def agree(cls, name: str, run: str, config: Config, membership: Membership | None) -> Self:
        """Make the party's key for this config, after checking the parties that it names."""
        _check_parties(name, config, membership)
        private = X25519PrivateKey.generate().private_bytes_raw().hex()
        digest = body_hash(config)
        return cls(name, run, digest, config.parties, private)

    def offer(self, membership: Membership | None) -> RunKey:
        """Return the public key for the others, signed if the party is in a consortium."""
        public = self._public
        signature = b""
        if membership is not None:
            signature = membership.key.sign(self._claim(self.name, public), ECDSA(SHA384()))
        return RunKey(public=public, signature=signature.hex())

    def accept(self, keys: Mapping[str, RunKey], membership: Membership | None) -> None:
        """Take all these keys or none. With no consortium to check them by, they are trusted."""
        self.check_receivers(list(keys))
        if self.name in keys and keys[self.name].public != self._public:
            raise self._bad_key(self.name, "is not the one that it made")
        new = {name: key for name, key in keys.items() if self.publics.get(name) != key.public}
        signers = {}
        if membership is not None:
            signers = {name: self._verify(name, key, membership) for name, key in new.items()}
        if new.keys() & self.publics.keys():
            raise Refusal("rewound", "It was given other keys for a run that already has its keys.")
        self.publics |= {self.name: self._public} | {name: x.public for name, x in new.items()}
        self.signers |= signers

    def accept_all(self, keys: Mapping[str, RunKey], membership: Membership | None) -> None:
        """Take the keys of all the parties, as a sum or a common secret needs."""
        self.check_members(membership)
        absent = [name for name in self.parties if name not in keys]
        if absent:
            raise Refusal("few-parties", f"It was given no key for {listing(absent)}.")
        self.accept(keys, membership)

    def forget_former(self, membership: Membership | None) -> list[str]:
        """Drop the keys of peers that have left the consortium file or changed their key there."""
        if membership is None:
            return []
        former = []
        for name in sorted(self.publics.keys() - {self.name}):
            listed = membership.members.get(name)
            if listed is None or self.signers.get(name, public_text(listed)) != public_text(listed):
                former.append(name)
                del self.publics[name]
                self._secrets.pop(name, None)
                self._keys = {use: x for use, x in self._keys.items() if use[0] != name}
        return former

    def check_members(self, membership: Membership | None) -> None:
        """Refuse to go on with someone who has been taken out of the consortium file."""
        if membership is None:
            return
        former = [name for name in self.parties if name not in membership.members]
        if former:
            raise Refusal("stranger", f"Its consortium file no longer has {listing(former)}.")

    def check_receivers(self, receivers: Sequence[str]) -> None:
        """Refuse anyone whom the config doesn't name."""
        strangers = sorted(set(receivers) - self._named)
        if strangers:
            raise Refusal(
                "stranger",
                f"It was asked to send to {listing(strangers)}, whom the run's config lacks.",
            )

    def secret_with(self, other: str) -> bytes:
        """The secret that only this party and that one know, for this run and this config."""
        if other not in self.publics:
            raise Malformed("an envelope from a party whose key it lacks")
        if other not in self._secrets:
            public = X25519PublicKey.from_public_bytes(bytes.fromhex(self.publics[other]))
            try:
                shared = self._key.exchange(public)
            except ValueError:
                raise self._bad_key(other, "is one that hides nothing") from None
            pair = [[name, self.publics[name]] for name in sorted([self.name, other])]
            self._secrets[other] = derive(shared, "pair", self.run, self.config, pair)
        return self._secrets[other]

    def key_with(self, other: str, purpose: str) -> bytes:
        """A key from the pair's secret, for one purpose throughout the run."""
        if (other, purpose) not in self._keys:
            self._keys[other, purpose] = derive(self.secret_with(other), purpose)
        return self._keys[other, purpose]

    def _claim(self, name: str, public: str) -> bytes:
        return statement("run key", self.run, self.config, name, public)

    def _verify(self, name: str, key: RunKey, membership: Membership) -> str:
        """Check a key's signature, and return the consortium key that made it."""
        if name not in membership.members:
            raise Refusal("stranger", f"Its consortium file no longer has {name!r}.")
        signature = bytes.fromhex(key.signature)
        try:
            claim = self._claim(name, key.public)
            membership.members[name].verify(signature, claim, ECDSA(SHA384()))
        except InvalidSignature:
            why = "isn't signed, for this run and this config, by its key in the consortium file"
            raise self._bad_key(name, f"{why}. {IF_CHANGED}") from None
        return public_text(membership.members[name])

    def _bad_key(self, name: str, why: str) -> Refusal:
        text = f"The key that it was given for {name!r} {why}."
        return Refusal("bad-key", text, count=self.parties.index(name))


def _check_parties(name: str, config: Config, membership: Membership | None) -> None:
    named = set(config.parties)
    if name not in named or len(named) < len(config.parties):
        raise Malformed("a config that doesn't name each party once")
    if config.is_summed and len(named) < config.fewest_to_sum:
        raise Refusal("few-parties", f"A sum over {len(named)} parties would hide nobody.")
    if membership is None:
        return

    strangers = sorted(named.difference(membership.members))
    if strangers:
        text = f"The config names {listing(strangers)}, whom its consortium file doesn't."
        raise Refusal("stranger", f"{text} {IF_CHANGED}.")
    absent = sorted(set(membership.members) - named)
    if config.is_summed and absent:
        raise Refusal(
            "few-parties",
            f"The sum would leave out {listing(absent)}. It sums only over all the members of its "
            "consortium file, since the difference of two sums would be a single party's values. "
            f"{IF_CHANGED}.",
        )
