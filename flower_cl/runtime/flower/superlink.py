"""Runs Flower's own SuperLink on loopback, and submits installed apps to it."""

import socket
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from flower_cl.errors import RunError
from flower_cl.runtime.flower.sandbox import Sandbox, free_port

APP_PUBLISHER = "flower-cl"
APP_NAME = "flower-cl-run"
APP_VERSION = "1.0.0"

HOST = "127.0.0.1"
CONNECTION = "private"
START_SECONDS = 120


def project_file(server_app: str, client_app: str, config: Mapping[str, Any]) -> bytes:
    """Return the pyproject.toml of a Flower app that holds no code, and names installed apps."""
    app = {
        "publisher": APP_PUBLISHER,
        "components": {"serverapp": server_app, "clientapp": client_app},
        "config": dict(config),
    }
    project = {"name": APP_NAME, "version": APP_VERSION, "description": "", "dependencies": []}
    return tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}}).encode()


class SuperLinkProcess:
    """Starts ``flower-superlink`` with ``options``, and waits until it listens.

    ``authority`` is the file of the certificate that signed its own. Without one, it has no TLS.
    """

    def __init__(self, box: Sandbox, *options: object, authority: Path | None = None) -> None:
        self._box = box
        self.port = free_port()
        connection: dict[str, Any] = {"address": f"{HOST}:{self.port}"}
        if authority is None:
            connection["insecure"] = True
            options = ("--insecure", *options)
        else:
            connection["root-certificates"] = str(authority)
        config = Path(box.env["FLWR_HOME"], "config.toml")
        config.parent.mkdir(exist_ok=True)
        settings = {"superlink": {"default": CONNECTION, CONNECTION: connection}}
        config.write_text(tomli_w.dumps(settings), encoding="utf-8")
        command = ["flower-superlink", "--host", HOST, "--port", self.port, *options]
        self.process = box.start("superlink", *command)
        self._wait_until_listening()

    def submit(
        self, server_app: str, client_app: str, config: Mapping[str, Any], *options: str
    ) -> "subprocess.Popen[bytes]":
        """Start ``flwr run`` on installed apps. It exits with 0 even if the run has failed."""
        project = self._box.folder / "app"
        project.mkdir(exist_ok=True)
        (project / "pyproject.toml").write_bytes(project_file(server_app, client_app, config))
        return self._box.start("run", "flwr", "run", project, CONNECTION, "--stream", *options)

    def _wait_until_listening(self) -> None:
        give_up = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < give_up:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.port)) == 0:
                    return
            time.sleep(0.1)
        raise RunError(f"Flower's SuperLink did not start:\n{self._box.tail('superlink')}")
