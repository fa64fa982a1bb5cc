"""The coordinator's side of a run folder: settings, metrics as they come, and the checkpoint.

The checkpoint holds copies of run.json and metrics.csv, so that a resume can put either back.
"""

import importlib.metadata
import os
import platform
import secrets
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from flower_cl.errors import Damaged, SetupError
from flower_cl.storage.files import (
    Files,
    from_json,
    make_folder,
    read_archive,
    read_json,
    to_csv,
    to_json,
    write_archive,
    write_atomically,
    write_json,
)
from flower_cl.storage.run_folder import ABOUT_KEYS, read_metrics

COLUMNS = (
    *("round", "party", "steps", "labels", "validation", "test", "alone"),
    *("bytes_sent", "bytes_received", "left_out"),
)
RUN_COPY = ".run-copy.json"
OUR_FILES = (
    *("run.json", RUN_COPY, "summary.json", "metrics.csv", "checkpoint.zip"),
    *("labels.json", "labels.csv", "report.html"),
)
BEFORE_ROUND_0 = (
    *("run.json", "resolved.toml", "metrics.csv"),
    *("labels.json", "labels.csv", ".labels-bought.json"),  # so far only copies of first labels
)
PACKAGES = ("flower-cl", "flwr", "numpy", "pandas", "scikit-learn", "torch", "xgboost")
CHECKPOINT_PARTS = {"journal.json", "history.json"}


class Journal:
    """Writes a run's folder. With no folder it writes nothing.

    A ``temporary`` folder stays only if the run must be resumed.

    Attributes
    ----------
    about : run.json. It has only the run's id until a run begins, or is resumed.
    latest_rows : those of the round that was recorded last.
    """

    def __init__(self, folder: Path | None, *, temporary: bool = False) -> None:
        self.folder = folder
        self._temporary = temporary
        self.about: dict[str, Any] = {"run": secrets.token_hex(6)}
        self.latest_rows: list[dict[str, Any]] = []
        self._metrics = bytearray(to_csv([COLUMNS]).encode())
        self._trained = False

    @property
    def run(self) -> str:
        """The run's id."""
        return str(self.about["run"])

    @contextmanager
    def held(self, *, resume: bool) -> Iterator[None]:
        """Lock the folder for one run, or raise an error that says why it can't be used."""
        folder = self.folder
        if folder is None:
            if resume:
                raise SetupError("To resume, say which run: give its folder as out.")
            yield
            return
        with self._removing_if_temporary(folder), exclusive(folder):
            self.about = stored_run(folder, resume=resume) or self.about
            for draft in folder.glob(".*.part"):
                draft.unlink()
            try:
                yield
            except Exception:
                if not (self._trained or resume):  # so that the mended run can have this folder
                    for name in BEFORE_ROUND_0:
                        (folder / name).unlink(missing_ok=True)
                raise

    def open(self, settings: dict[str, Any]) -> None:
        """Write the files with which a new run begins."""
        self.note(started=now(), settings=settings, versions=dict(_versions()))

    def note(self, **facts: Any) -> None:
        """Add to run.json."""
        self.about |= facts
        if self.folder:
            write_json(self.folder / "run.json", self.about)

    def commit(self, **facts: Any) -> None:
        """Add to run.json, before the parties spend budget that only this run's id can use.

        From now on no failure clears the folder. There is no checkpoint yet, so run.json is copied.
        """
        self._trained = True
        self.note(**facts)
        if self.folder:
            write_json(self.folder / RUN_COPY, self.about)

    def keep_scenario(self, scenario: Mapping[str, Any]) -> None:
        """Write resolved.toml."""
        if self.folder:
            write_atomically(self.folder / "resolved.toml", tomli_w.dumps(scenario).encode())

    def saved(self) -> Files | None:
        """Read the checkpoint, if there is a sound one."""
        if self.folder is None:
            return None
        try:
            return _read_checkpoint(self.folder)
        except Damaged as damage:
            self._set_aside("checkpoint.zip")
            again = "The run starts again from its first round, with any labels that it has bought."
            warnings.warn(f"{damage} {again}", stacklevel=2)
            return None

    def last_round_recorded(self) -> int:
        """The latest round in metrics.csv, which may be ahead of the checkpoint. -1 if none."""
        starts = [line.partition(b",")[0] for line in self._metrics_on_disk().splitlines()]
        return max((int(start) for start in starts if start.isdigit()), default=-1)

    def rewind(self, saved: Files | None) -> None:
        """Put metrics.csv back to what it was at the checkpoint."""
        if saved and "metrics.csv" in saved:
            self._metrics = bytearray(saved["metrics.csv"])
        elif saved:
            self._take_up_metrics(from_json(saved["journal.json"])["metrics_bytes"])
        if self.folder:
            write_atomically(self.folder / "metrics.csv", bytes(self._metrics))

    def record(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Add a round's rows to metrics.csv."""
        self._trained = True
        self.latest_rows = [{key: row.get(key) for key in COLUMNS} for row in rows]
        if self.folder is None:
            return
        lines = to_csv(list(row.values()) for row in self.latest_rows).encode()
        self._metrics += lines
        with (self.folder / "metrics.csv").open("ab") as metrics:
            metrics.write(lines)

    def rows(self) -> list[dict[Any, Any]]:
        """The sound rows of metrics.csv."""
        if self.folder is None:
            return []
        table = read_metrics(self.folder / "metrics.csv", self.about["settings"]["parties"])
        sound = table.dropna(subset=["round", "party"])
        return sound.astype({"round": "int64"}).to_dict("records")

    def checkpoint(self, files: Files) -> None:
        """Save the run's state."""
        if self.folder is None:
            return
        own = {
            "journal.json": to_json({"metrics_bytes": len(self._metrics)}),
            "run.json": to_json(self.about),
            "metrics.csv": bytes(self._metrics),
        }
        write_archive(self.folder / "checkpoint.zip", own | files)

    def summary(self) -> dict[str, Any] | None:
        """Read a finished run's summary.json. A run with damaged results counts as unfinished."""
        if self.folder is None or not (self.folder / "summary.json").exists():
            return None
        try:
            summary = read_json(self.folder / "summary.json")
        except Damaged:
            summary = {}
        if {"metrics", "parties", "rounds"} <= summary.keys() and self._has_all(summary):
            return summary
        self._set_aside("summary.json")
        warnings.warn(
            f"summary.json or metrics.csv in {self.folder} is damaged, "
            "so the run is finished again from its checkpoint.",
            stacklevel=2,
        )
        return None

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Write summary.json, which shows that the run has finished."""
        if self.folder is None:
            return
        with (self.folder / "metrics.csv").open("ab") as metrics:
            os.fsync(metrics.fileno())
        write_json(self.folder / "summary.json", summary)

    @contextmanager
    def _removing_if_temporary(self, folder: Path) -> Iterator[None]:
        keep = not self._temporary
        try:
            yield
        except BaseException as error:
            if self._temporary and self._trained:
                keep = True
                again = f"start it again with out={str(folder)!r} and resume=True"
                error.add_note(f"To finish the run at no further cost, {again}.")
            raise
        finally:
            if not keep:
                shutil.rmtree(folder, ignore_errors=True)

    def _metrics_on_disk(self) -> bytes:
        if self.folder is None or not (self.folder / "metrics.csv").exists():
            return b""
        return (self.folder / "metrics.csv").read_bytes()

    def _take_up_metrics(self, length: int) -> None:
        """Read ``length`` bytes of metrics.csv, for a checkpoint that holds no copy of it."""
        found = self._metrics_on_disk()[:length]
        whole_lines = found[: found.rfind(b"\n") + 1]
        if whole_lines.startswith(self._metrics):
            self._metrics = bytearray(whole_lines)
        if len(self._metrics) < length:
            warnings.warn(
                f"metrics.csv in {self.folder} has lost rows, so the learning curves will have "
                "gaps. The scores and the models are not affected.",
                stacklevel=2,
            )

    def _has_all(self, summary: Mapping[str, Any]) -> bool:
        """Whether metrics.csv has its header, and a line for each party and round."""
        lines = 1 + len(summary["parties"]) * (summary["rounds"] + 1)
        found = self._metrics_on_disk()
        return found.startswith(self._metrics) and found.count(b"\n") == lines

    def _set_aside(self, name: str) -> None:
        assert self.folder is not None
        (self.folder / name).replace(self.folder / f"{name}.damaged")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Lock a run's folder. The operating system frees the lock when its holder dies."""
    if folder.is_file():
        raise SetupError(f"{folder} is a file, so it can't be the run's folder.")
    make_folder(folder)
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise SetupError(f"{folder} is held by a run that is still going.") from None
    try:
        yield
    finally:
        lock.release()


def now() -> str:
    """The time in UTC, as a run's files hold it."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def holds_run(folder: Path) -> bool:
    """Whether a run has begun in the folder."""
    return any((folder / name).exists() for name in OUR_FILES)


def check_unused(folder: Path) -> None:
    """Refuse a folder in which a new run would overwrite another."""
    for name in OUR_FILES:
        if (folder / name).exists():
            raise SetupError(
                f"{folder} already holds a run ({name}). Resume it, or choose another folder."
            )


def stored_run(folder: Path, *, resume: bool) -> dict[str, Any] | None:
    """Read run.json of the run to be resumed, or return None if a new one is to begin there."""
    if not resume:
        check_unused(folder)
        return None
    if not holds_run(folder):
        warnings.warn(
            f"There is no run in {folder} to resume, so a new one begins there. "
            "If that is not the folder that you meant, stop now.",
            stacklevel=2,
        )
        return None

    path = folder / "run.json"
    with suppress(Damaged, FileNotFoundError):
        about = read_json(path)
        if {"run", "settings", "versions"} <= about.keys():
            return about
    with suppress(Damaged):
        saved = _read_checkpoint(folder) or {}
        if "run.json" in saved:
            write_atomically(path, saved["run.json"])
            warnings.warn(f"{path} was put back from the checkpoint's copy.", stacklevel=2)
            return read_json(path)
    with suppress(Damaged):
        about = read_json(folder / RUN_COPY, needs=ABOUT_KEYS)
        write_json(path, about)
        warnings.warn(f"{path} was put back from its copy.", stacklevel=2)
        return about
    raise Damaged(
        f"{path} is missing or damaged, and the checkpoint has no copy of it. Restore it from a "
        "backup, or start a new run in another folder. Any bought labels are still in labels.csv."
    )


def _read_checkpoint(folder: Path) -> Files | None:
    path = folder / "checkpoint.zip"
    if not path.exists():
        return None
    files = read_archive(path)
    if not files.keys() >= CHECKPOINT_PARTS:
        raise Damaged(f"{path} is damaged: a part of it is missing.")
    return files


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
