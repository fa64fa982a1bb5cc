"""The coordinator's side of a run folder: settings, metrics as they come, and the checkpoint."""

import importlib.metadata
import os
import platform
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from flower_cl.data.identity import differences
from flower_cl.errors import SetupError
from flower_cl.storage.files import (
    Files,
    from_json,
    read_archive,
    read_json,
    to_csv,
    to_json,
    write_archive,
    write_atomically,
    write_json,
)

COLUMNS = (
    *("round", "party", "steps", "labels", "validation", "test", "alone"),
    *("bytes_sent", "bytes_received", "left_out"),
)
OUR_FILES = ("run.json", "summary.json", "metrics.csv", "labels.json", "report.html")
PACKAGES = ("flower-cl", "flwr", "numpy", "pandas", "scikit-learn", "torch", "xgboost")


class Journal:
    """With no folder, it writes nothing."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.run = folder, secrets.token_hex(6)
        self._about: dict[str, Any] = {}
        self._trained = False

    @contextmanager
    def held(self, settings: dict[str, Any], *, resume: bool) -> Iterator[None]:
        """Take the folder for one run, or say why it can't be had."""
        if self.folder is None:
            if resume:
                raise SetupError("To resume, say which run: give its folder as out.")
            yield
            return
        with exclusive(self.folder):
            if resume and (self.folder / "run.json").exists():
                self._about = check_unchanged(self.folder, settings)
                self.run = self._about["run"]
            else:
                check_unused(self.folder)
                self._note(run=self.run, settings=settings, versions=_versions())
            for draft in self.folder.glob(".*.part"):
                draft.unlink()
            try:
                yield
            except Exception:
                if not (self._trained or resume):  # so that the mended run can have this folder
                    for name in ("run.json", "resolved.toml", "metrics.csv"):
                        (self.folder / name).unlink(missing_ok=True)
                raise

    def begin(self, rounds: int, scenario: Mapping[str, Any] | None) -> None:
        self._note(rounds=rounds)
        if self.folder and scenario:
            write_atomically(self.folder / "resolved.toml", tomli_w.dumps(scenario).encode())

    def _note(self, **facts: Any) -> None:
        self._about |= facts
        if self.folder:
            write_json(self.folder / "run.json", self._about)

    def rewind(self) -> Files | None:
        """The checkpoint, if there is one. Metrics that were written after it are dropped."""
        if self.folder is None:
            return None
        if not (self.folder / "checkpoint.zip").exists():
            write_atomically(self.folder / "metrics.csv", to_csv([COLUMNS]).encode())
            return None
        files = read_archive(self.folder / "checkpoint.zip")
        with (self.folder / "metrics.csv").open("ab") as metrics:
            metrics.truncate(min(from_json(files["journal.json"])["metrics_bytes"], metrics.tell()))
        return files

    def record(self, rows: Iterable[Mapping[str, Any]]) -> None:
        self._trained = True
        if self.folder:
            with (self.folder / "metrics.csv").open("ab") as metrics:
                metrics.write(to_csv([row.get(key) for key in COLUMNS] for row in rows).encode())

    def checkpoint(self, files: Files) -> None:
        if self.folder:
            with (self.folder / "metrics.csv").open("ab") as metrics:
                os.fsync(metrics.fileno())
                mark = to_json({"metrics_bytes": metrics.tell()})
            write_archive(self.folder / "checkpoint.zip", {"journal.json": mark, **files})

    def summary(self) -> dict[str, Any] | None:
        """How the run ended, if it has."""
        if self.folder and (self.folder / "summary.json").exists():
            return read_json(self.folder / "summary.json")
        return None

    def finish(self, summary: Mapping[str, Any]) -> None:
        if self.folder:
            write_json(self.folder / "summary.json", summary)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """The operating system frees this lock when its holder dies, however it dies."""
    if folder.is_file():
        raise SetupError(f"{folder} is a file, so it can't be the run's folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise SetupError(f"{folder} is held by a run that is still going.") from None
    try:
        yield
    finally:
        lock.release()


def check_unused(folder: Path) -> None:
    if found := [name for name in OUR_FILES if (folder / name).exists()]:
        raise SetupError(
            f"{folder} already holds a run ({found[0]}). Resume it, or choose another folder."
        )


def check_unchanged(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    about = read_json(folder / "run.json")
    if changes := list(differences(about["settings"], settings)):
        raise SetupError(
            f"The run in {folder} can't be resumed, because its scenario has changed: "
            f"{'; '.join(changes[:5])}. Put that back, or start a new run in another folder."
        )
    return about


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
