"""Giving simulated parties what a real site would still have of an earlier run."""

from pathlib import Path

from flower_cl.storage.files import folder_name, party_run_folder, write_archive, write_atomically
from flower_cl.storage.provenance import Provenance
from flower_cl.storage.run_folder import RunFolder

TALLY = "tally.zip"


def hand_over(earlier: RunFolder, names: list[str], folder: Path) -> None:
    """Copy these parties' models and tallies into a new run's folder. A deployment has none."""
    for name in set(names).intersection(earlier.names):
        model = earlier.archive(name, "model")
        if model is None:
            continue
        home = folder / "parties" / folder_name(name)
        home.mkdir(mode=0o700, parents=True, exist_ok=True)  # as a site makes it
        described = (earlier.about["settings"].get("about") or {}).get("parties", {})
        if Provenance.find(model) is None and name in described:
            exchange = earlier.summary.get("exchange", "open")
            model = model | Provenance(earlier.summary["family"], exchange, described[name]).dump()
        write_archive(party_run_folder(home.parent, name, earlier.id) / "model.zip", model)

        tally = earlier.path / "parties" / home.name / TALLY
        if tally.exists():
            write_atomically(home / TALLY, tally.read_bytes())
