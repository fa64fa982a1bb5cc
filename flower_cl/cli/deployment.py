"""flower-cl keygen, serve and join: the commands of a consortium's hub and its sites."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from types import FrameType

import tomli_w

from flower_cl.cli.console import messages, output
from flower_cl.cli.lean import lean_imports
from flower_cl.cli.printing import as_text
from flower_cl.exchange.members import public_text


class Stopped(BaseException):
    """Raised on a signal to stop. Some models would catch ``KeyboardInterrupt`` and go on."""


def print_member_line(path: Path, *, replace: bool = False) -> None:
    """Make the site's key if there is none, and print the site's line, alone, on stdout.

    With ``replace`` it makes a new key in any case, and keeps the old one.
    """
    from flower_cl.scenario.site import Site  # it imports scikit-learn, which a hub has no use for

    site = Site.read(path)
    old = site.replace_key() if replace and site.key_path.exists() else None
    site.make_key()
    line = tomli_w.dumps({site.file.name: public_text(site.private_key().public_key())})
    output.print(line.strip())
    option = "--replace" if replace else "--add"
    messages.print(
        f"Send that line to the coordinator, for flower-cl members {option}. "
        f"Keep {site.key_path} secret."
    )
    if old is not None:
        messages.print(
            f"The site uses its old key, now {old.name}, until the hub has the new one and you "
            f"have accepted the new list with flower-cl members {path}. Then delete the old key."
        )


def log(text: str) -> None:
    """Print an entry of a hub's or a site's log, with the time in UTC.

    Its further lines are indented, so that no text from another machine can pass for an entry.
    """
    output.print(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {as_text(text, indent=4)}")


def serve_consortium(path: Path, host: str | None) -> None:
    """Run the consortium's hub until it is stopped."""
    from flower_cl.runtime.deployment.hub import serve

    with _until_stopped():
        serve(path, host, log)


def join_consortium(path: Path) -> None:
    """Run the site until it is stopped."""
    with lean_imports():
        from flower_cl.runtime.deployment.joining import join

    with _until_stopped():
        join(path, log)


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Let Ctrl-C and SIGTERM end the block cleanly, and the command with status 0."""

    def stop(number: int, frame: FrameType | None) -> None:
        raise Stopped

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with suppress(Stopped):
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    log("Stopped.")
