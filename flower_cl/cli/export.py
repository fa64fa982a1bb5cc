"""flower-cl export"""

from pathlib import Path

from flower_cl.cli.console import messages
from flower_cl.cli.trained import open_trained
from flower_cl.core.importing import extend_path


def export_model(source: Path, party: str | None, out: Path) -> None:
    """The model is the one that ``flower-cl predict`` would use."""
    extend_path([str(Path.cwd())])
    trained = open_trained(source, party)
    names = ", ".join(path.name for path in trained.model.export(out))
    messages.print(f"Wrote the model of {trained.party} to {out}: {names}")
