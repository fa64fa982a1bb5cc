"""A Flower app that holds no code, and only names apps that are installed."""

from collections.abc import Mapping
from typing import Any

import tomli_w

PUBLISHER = "flower-cl"
NAME = "flower-cl-run"
VERSION = "1.0.0"


def project_file(server_app: str, client_app: str, config: Mapping[str, Any]) -> bytes:
    """The app's pyproject.toml."""
    app = {
        "publisher": PUBLISHER,
        "components": {"serverapp": server_app, "clientapp": client_app},
        "config": dict(config),
    }
    project = {"name": NAME, "version": VERSION, "description": "", "dependencies": []}
    return tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}}).encode()
