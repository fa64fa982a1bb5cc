"""Runs Flower's programs in a scratch folder, without outside calls, and leaves none behind."""

import os
import secrets
import socket
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then binds 127.0.0.1, on any system
}


@dataclass(frozen=True)
class Sandbox:
    """A scratch folder, and the environment for the processes that run in it."""

    folder: Path
    env: dict[str, str]

    def start(self, log: str, *command: object) -> "subprocess.Popen[bytes]":
        """Start a command, with its output in the log of this name."""
        with (self.folder / f"{log}.log").open("ab") as output:
            return subprocess.Popen(
                [str(part) for part in command],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that Ctrl-C reaches only the caller
            )

    def tail(self, log: str, lines: int = 25) -> str:
        """Return the last lines of a log."""
        text = (self.folder / f"{log}.log").read_text(encoding="utf-8", errors="replace")
        return "\n".join(text.splitlines()[-lines:])


@contextmanager
def sandbox() -> Iterator[Sandbox]:
    """Yield a sandbox. Its processes and folder go when the block, or this process, ends."""
    from flower_cl.runtime.flower import reaper  # it needs psutil, which is optional

    folder = Path(tempfile.mkdtemp(prefix="flower-cl-"))
    tag = secrets.token_hex(8)
    # Unless this file is in its home, Ray asks the cloud metadata addresses who hosts it.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    package_root = str(Path(__file__).parents[3])
    python_path = [str(Path(entry).absolute()) for entry in sys.path]
    env = {
        **os.environ,
        **QUIET,
        "HOME": str(folder),
        "USERPROFILE": str(folder),  # the home that Python expands on Windows
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "FLWR_HOME": str(folder / "flwr"),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        "PYTHONPATH": os.pathsep.join([*python_path, package_root]),
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "RAY_ADDRESS": "local",  # a Ray of its own, even beside a running cluster
        # Ray would start a spare worker for each core, and Flower's actors can't use those.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "SPT_NOENV": "1",  # Ray's workers would write their titles over the tag
        reaper.TAG_VARIABLE: tag,
    }
    command = [sys.executable, "-P", reaper.__file__, tag, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield Sandbox(folder, env)


def free_port() -> int:
    """Return a port on loopback that nothing uses at the moment."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
