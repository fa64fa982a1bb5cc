"""The commands' output, warnings and errors. Users' text is never treated as markup."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console

from flower_cl.errors import RunError, SetupError

output = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
messages = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


@contextmanager
def reporting() -> Iterator[None]:
    """Print each warning once, and turn an expected error into a message and a non-zero exit."""
    shown: set[str] = set()

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        first_paragraph = str(message).strip().split("\n\n")[0]
        if first_paragraph not in shown:
            shown.add(first_paragraph)
            messages.print(f"Warning: {first_paragraph}", style="yellow")

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except (SetupError, RunError, OSError) as error:
            messages.print(_with_notes(f"Error: {error}", error), style="red")
            raise typer.Exit(1) from None
        except KeyboardInterrupt as stop:
            messages.print(_with_notes("Stopped.", stop))
            raise typer.Exit(130) from None


def pairs(changes: list[str]) -> dict[str, str]:
    """Split each ``--set KEY=VALUE`` into its key and the text of its value."""
    found = {}
    for change in changes:
        key, equals, value = change.partition("=")
        if not equals:
            raise SetupError(f"--set {change} must be KEY=VALUE.")
        found[key.strip()] = value.strip()
    return found


def _with_notes(headline: str, error: BaseException) -> str:
    notes = getattr(error, "__notes__", ())
    return "\n".join([headline, *notes])
