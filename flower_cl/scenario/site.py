"""A site's own file: its name, rows, model, disclosure, key and state folder."""

import glob
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from pydantic import Field

from flower_cl.core.importing import import_callable
from flower_cl.core.limits import Limits
from flower_cl.core.settings import amended, check_keys
from flower_cl.data.rows import Unreadable
from flower_cl.errors import SetupError
from flower_cl.exchange.members import Membership, new_private_key, parse_private_key, public_text
from flower_cl.party import Party, with_reader_by_row
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.scenario.consortium import Consortium
from flower_cl.scenario.documents import Problems, read_toml, validate
from flower_cl.scenario.own_files import (
    is_synthetic_for,
    rows_from_files,
    with_numeric_targets_at_site,
)
from flower_cl.scenario.parties import party_arguments
from flower_cl.scenario.reader import Reader
from flower_cl.scenario.sections import DataSection, MemberSection
from flower_cl.storage.files import folder_name
from flower_cl.storage.owners import write_like

OVER_ANY_PARTY = ("disclosure", "limits", "task", "consensus", "sampling", "serves")
"""The keys that hold even for a party that the site's own function makes."""


class SiteFile(MemberSection):
    """The keys of a site file: a party's, and those that only a machine of its own needs."""

    state: str
    consortium: str | None = None
    key: str | None = None
    approve: bool = False
    python_path: list[str] = Field(default=["."])
    party: str | None = None
    data: DataSection = DataSection()


def _reader(folder: Path, file: SiteFile) -> Reader:
    return Reader(folder, file.data, (), file.python_path, [file])


@dataclass(frozen=True)
class Site:
    """A site file, and what it names. Paths are relative to the file."""

    path: Path
    file: SiteFile
    reader: Reader

    @classmethod
    def read(cls, path: Path, problems: Problems | None = None) -> Self:
        """Read and check the site file, but none of the data that it names."""
        found = problems or Problems()
        file = validate(SiteFile, read_toml(path), found)
        if problems is None:
            found.raise_if_any()
        return cls(path, file, _reader(path.parent.absolute(), file))

    @property
    def state(self) -> Path:
        """The folder for checkpoints, trained models and logs."""
        return self.reader.path(self.file.state)

    @property
    def key_path(self) -> Path:
        """The private key's file: site.key for site.toml, unless the site names another."""
        return self.reader.path(self.file.key or f"{self.path.stem}.key")

    def home(self, party: str | None = None) -> Path:
        """The folder with this party's runs. A ``party`` that is not the site's is refused."""
        name = self.file.name
        if party not in {None, name}:
            raise SetupError(f"{self.path} is the site of {name!r}, not of {party!r}.")
        return self.state / folder_name(name)

    def disclosure(self) -> Disclosure | None:
        """The file's disclosure. None if it leaves that to the site's own ``party`` function."""
        file = self.file
        check_keys(file.disclosure, (x.name for x in fields(Disclosure)), "disclosure")
        return Disclosure(**file.disclosure) if file.party is None or file.disclosure else None

    def limits(self) -> Limits | None:
        """The file's limits. None if it leaves those to the site's own ``party`` function."""
        file = self.file
        check_keys(file.limits, (x.name for x in fields(Limits)), "limits")
        return Limits(**file.limits) if file.party is None or file.limits else None

    def party(self) -> Party:
        """Build the site's ``Party``: read its rows, and find its model.

        A private run reads the files again, each row by itself. So a row that the other runs
        refuse doesn't stop the site: its error is kept until one of them asks for the rows.
        """
        file = self.file
        problems = Problems()
        python_path = self.reader.python_path
        if file.data.dataset:
            problems.add("data: a site names its own files, not a dataset to split.")
        arguments = party_arguments(file, self.reader, python_path, problems)
        reads_twice = "epsilon" not in file.disclosure and self._may_vote
        if file.party is None:
            with problems.noting():
                arguments |= self._rows_for_now() if reads_twice else _rows(file, self.reader)
        problems.raise_if_any()
        if file.party is None:
            by_row = partial(_rows, file, self._new_reader(), by_row=True) if reads_twice else None
            return with_reader_by_row(
                with_numeric_targets_at_site(Party(file.name, **arguments)), by_row
            )
        made = import_callable(file.party, python_path)(**file.params)
        if not isinstance(made, Party) or made.name != file.name:
            raise SetupError(f"{file.party} must return a Party called {file.name!r}.")
        stated = [key for key in OVER_ANY_PARTY if getattr(file, key)]
        return amended(made, **{key: arguments[key] for key in stated})

    @property
    def _may_vote(self) -> bool:
        file = self.file
        is_for_labels = file.disclosure.get("family") == "label-sharing"
        return not (is_for_labels or is_synthetic_for(file, file.data))

    def _new_reader(self) -> Reader:
        return _reader(self.reader.folder, self.file)

    def _rows_for_now(self) -> dict[str, Any]:
        """Read the rows as usual. If only a bad row prevents that, read the pool and warn."""
        try:
            return _rows(self.file, self.reader)
        except Exception as error:  # a bad row may raise anything
            try:
                with warnings.catch_warnings(action="ignore"):
                    rows = _rows(self.file, self.reader, by_row=True)
            except SetupError:
                raise error from None
            text = f"{error}\nUntil that is fixed, the site can take part only in private sharing."
            warnings.warn(text, stacklevel=3)
            unreadable = Unreadable(str(error))
        return {"pool": rows["pool"], "train": (unreadable, ()), "batch": unreadable}

    def make_key(self) -> None:
        """Write a new private key that only this user can read, unless there is one already."""
        self.key_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(self.key_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            return
        with os.fdopen(descriptor, "wb") as file:
            file.write(new_private_key())
            file.flush()
            os.fsync(descriptor)

    def replace_key(self) -> Path:
        """Write a new key, and return the file in which the old one is kept.

        The site goes on with the old key for as long as the hub, or its own member list, has that.
        """
        self.private_key()
        kept = next(path for path in self._old_key_paths() if not path.exists())
        owner = self.key_path.stat()
        write_like(kept, self.key_path.read_bytes(), owner)
        write_like(self.key_path.resolve(), new_private_key(), owner)
        return kept

    def _old_key_paths(self) -> Iterator[Path]:
        return (self.key_path.with_name(f"{self.key_path.name}.old-{n}") for n in count(1))

    def all_keys(self) -> list[EllipticCurvePrivateKey]:
        """The site's key, and then those that ``replace_key`` has kept."""
        paths = self.key_path.parent.glob(f"{glob.escape(self.key_path.name)}.old-*")
        readable = [path for path in sorted(paths, reverse=True) if os.access(path, os.R_OK)]
        old = [parse_private_key(path.read_bytes()) for path in readable]
        return [self.private_key(), *filter(None, old)]

    def key_in(self, consortium: Consortium) -> EllipticCurvePrivateKey | None:
        """The key of this site's that a member list has under its name, if any."""
        name = self.file.name
        for key in self.all_keys():
            owner = consortium.names.get(public_text(key.public_key()))
            if owner == name:
                return key
            if owner is not None:
                raise SetupError(
                    f"This site calls itself {name!r}, but {consortium.path} lists its key as that "
                    f"of {owner!r}. A member can only use its own name."
                )
        return None

    def private_key(self) -> EllipticCurvePrivateKey:
        """Read the key that ``make_key`` wrote."""
        if not self.key_path.exists():
            raise SetupError(f"There is no key {self.key_path}. Run: flower-cl keygen {self.path}")
        key = parse_private_key(self.key_path.read_bytes())
        if key is None:
            raise SetupError(
                f"{self.key_path} is not a P-384 key in OpenSSH's format, without a passphrase. "
                "Restore it, or move it away and run flower-cl keygen for a new one."
            )
        return key

    def consortium(self) -> Consortium | None:
        """This site's copy of the consortium file, if it names one."""
        if self.file.consortium is None:
            return None
        return Consortium.read(self.reader.path(self.file.consortium))

    def membership(self) -> Membership | None:
        """The site's key and its peers', or None for a site that names no consortium."""
        consortium = self.consortium()
        if consortium is None:
            return None
        key = self.key_in(consortium)
        if key is not None:
            return Membership(key, consortium.members)
        name = self.file.name
        problem, option = "has no member", "--add"
        if name in consortium.members:
            problem, option = f"lists another key than {self.key_path.name} for", "--replace"
        raise SetupError(
            f"{consortium.path} {problem} {name!r}. Send the coordinator the line from "
            f"flower-cl keygen {self.path}, for flower-cl members {option}. Then, while the site "
            f"is joined, accept the new list: flower-cl members {self.path}"
        )


def _rows(file: SiteFile, reader: Reader, *, by_row: bool = False) -> dict[str, Any]:
    """``Party``'s arguments that hold rows, with None for those that the site has no file for."""
    problems = Problems()
    rows = rows_from_files(file, reader, problems, by_id=None, by_row=by_row)
    with problems.noting():
        reader.check_names()
    problems.raise_if_any()
    return {"train": None, "batch": None} | rows


def is_site(path: Path) -> bool:
    """Whether a TOML file is a site's, and not a scenario."""
    document = read_toml(path)
    return "strategy" not in document and bool(document.keys() & {"name", "state"})
