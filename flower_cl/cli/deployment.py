"""flower-cl keygen, serve and join: the commands of a consortium's hub and its sites."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

import tomli_w

from flower_cl.cli.console import messages, output
from flower_cl.exchange.members import public_text


class Stopped(BaseException):
    """Raised on a signal to stop. Some models would catch ``KeyboardInterrupt`` and go on."""


def print_member_line(path: Path) -> None:
    """Make the site's key if there is none, and print the site's line, alone, on stdout."""
    from flower_cl.scenario.site import Site  # it imports scikit-learn, which a hub has no use for

    site = Site.read(path)
    site.make_key()
    line = tomli_w.dumps({site.file.name: public_text(site.private_key().public_key())})
    output.print(line.strip())
    messages.print(
        f"Send that line to the coordinator, for [members]. Keep {site.key_path} secret."
    )


def serve_consortium(path: Path, host: str | None) -> None:
    """Run the consortium's hub until it is stopped."""
    from flower_cl.runtime.deployment.hub import serve

    with _until_stopped():
        serve(path, host, output.print)


def join_consortium(path: Path) -> None:
    """Run the site until it is stopped."""
    from flower_cl.runtime.deployment.joining import join

    with _until_stopped():
        join(path, output.print)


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
    output.print("Stopped.")
