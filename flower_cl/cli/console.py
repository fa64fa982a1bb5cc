"""How the commands speak. Users' text is always printed as text, never as markup."""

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
    """Say each warning once, and end a failure with its message and a non-zero exit."""
    said: set[str] = set()

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        if (text := str(message).strip().split("\n\n")[0]) not in said:
            said.add(text)
            messages.print(f"Warning: {text}", style="yellow")

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except (SetupError, RunError, OSError) as error:
            messages.print(
                "\n".join([f"Error: {error}", *getattr(error, "__notes__", ())]), style="red"
            )
            raise typer.Exit(1) from None
        except KeyboardInterrupt as stop:
            messages.print("\n".join(["Stopped.", *getattr(stop, "__notes__", ())]))
            raise typer.Exit(130) from None


def pairs(changes: list[str]) -> dict[str, str]:
    if bad := [change for change in changes if "=" not in change]:
        raise SetupError(f"--set {bad[0]} must be KEY=VALUE.")
    return {key.strip(): value.strip() for key, _, value in (x.partition("=") for x in changes)}
