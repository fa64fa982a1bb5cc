"""Refuses, before any label is bought, a run of label sharing that would not fit in memory."""

from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.core.memory import spare_memory
from flower_cl.errors import SetupError
from flower_cl.methods.label_sharing.messages import LabelConfig

BYTES_PER_CLASS = 12
"""For each row, a party has up to three voices, of 32 bits."""
COPIES_IN_PASSING = 3
"""The coordinator holds a voice as it came, as it was read, and as it goes on."""
MEGABYTE = 10**6


def check_messages(rows: int, classes: int, most_heard: int) -> None:
    """A party gets all that it hears in one message."""
    if rows * classes * BYTES_PER_CLASS * most_heard > MAX_MESSAGE_BYTES:
        raise SetupError(
            f"{most_heard} parties' predictions for {rows:,} rows pass the limit of "
            f"{MAX_MESSAGE_BYTES:,} bytes a message. Use a smaller pool, or a sparser graph."
        )


def check_memory(
    config: LabelConfig, rows: int, classes: int, parties: int, *, parties_are_here: bool
) -> None:
    """This counts the predictions, and not the parties' own models, which only they know."""
    voices = 4 if config.level_two == "stack" else 2  # with level 2
    sizes = {"float32": 4 * classes, "float16": 2 * classes, "8-bit": classes, "labels": 1}
    row_bytes = COPIES_IN_PASSING * sizes[config.precision]
    if parties_are_here:
        row_bytes += sizes["float32"]
    needed = parties * voices * rows * row_bytes
    spare = spare_memory()
    if spare is not None and needed > spare:
        raise SetupError(
            f"{parties} parties' predictions for {rows:,} rows and {classes} classes need about "
            f"{needed / MEGABYTE:,.0f} MB of memory, and {spare / MEGABYTE:,.0f} MB is free. "
            'Use a smaller pool, fewer parties, or a lower precision, such as "8-bit".'
        )
