"""A private SuperLink on loopback: for the Simulation Runtime, or for real SuperNodes."""

import socket
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from flower_cl.errors import RunError
from flower_cl.runtime.flower.credentials import write_certificate, write_node_key
from flower_cl.runtime.flower.processes import Sandbox, free_port

HOST, CONNECTION = "127.0.0.1", "private"
START_SECONDS = 120


class SuperLink:
    """For a deployment it has TLS and node authentication, as a real one should."""

    def __init__(self, box: Sandbox, *, simulation: bool) -> None:
        self._box, self._port = box, free_port()
        connection: dict[str, Any] = {"address": f"{HOST}:{self._port}"}
        self._options: list[object] = ["--insecure", "--simulation"]
        if simulation:
            connection["insecure"] = True
        else:
            self._certificate, key = write_certificate(box.folder)
            connection["root-certificates"] = str(self._certificate)
            self._options = [
                *("--ssl-ca-certfile", self._certificate, "--ssl-certfile", self._certificate),
                *("--ssl-keyfile", key, "--enable-supernode-auth"),
                *("--database", box.folder / "superlink.db"),
            ]
        config = Path(box.env["FLWR_HOME"], "config.toml")
        config.parent.mkdir(exist_ok=True)
        config.write_text(
            tomli_w.dumps({"superlink": {"default": CONNECTION, CONNECTION: connection}})
        )

    def start(self) -> None:
        address = (
            "--host",
            HOST,
            "--port",
            self._port,
            "--control-api-address",
            f"{HOST}:{free_port()}",
        )
        self.process = self._box.start("superlink", "flower-superlink", *address, *self._options)
        give_up = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < give_up:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self._port)) == 0:
                    return
            time.sleep(0.1)
        raise RunError(f"Flower's SuperLink did not start:\n{self._box.tail('superlink')}")

    def register(self, label: str) -> None:
        """Make a key for a node, and admit it."""
        public = write_node_key(self._box.folder / f"{label}.key")
        command = "flwr", "supernode", "register", public, CONNECTION
        if self._box.start("register", *command).wait():
            raise RunError(f"Flower did not register a node:\n{self._box.tail('register')}")

    def start_node(self, label: str, site: Path) -> "subprocess.Popen[bytes]":
        config = self._box.folder / f"{label}.node.toml"
        config.write_text(tomli_w.dumps({"site": str(site)}), encoding="utf-8")
        return self._box.start(
            label,
            *("flower-supernode", "--superlink", f"{HOST}:{self._port}"),
            *("--root-certificates", self._certificate, "--node-config", config),
            *("--auth-supernode-private-key", self._box.folder / f"{label}.key"),
            *("--host", HOST, "--port", free_port()),
        )

    def submit(
        self, server_app: str, client_app: str, config: Mapping[str, Any], *options: str
    ) -> "subprocess.Popen[bytes]":
        """Run installed apps. The process ends with the run, with 0 even if that failed."""
        project = self._box.folder / "app"
        project.mkdir(exist_ok=True)
        app = {
            "publisher": "flower-cl",
            "components": {"serverapp": server_app, "clientapp": client_app},
            "config": dict(config),
        }
        about = {"name": "flower-cl-run", "version": "1.0.0", "description": "", "dependencies": []}
        text = tomli_w.dumps({"project": about, "tool": {"flwr": {"app": app}}})
        (project / "pyproject.toml").write_text(text, encoding="utf-8")
        return self._box.start("run", "flwr", "run", project, CONNECTION, "--stream", *options)
