"""Filling in a template. Whatever a user wrote is escaped."""

import json
from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2

from flower_cl.evaluation import changes
from flower_cl.evaluation.report.templates import TEMPLATES
from flower_cl.metrics.builtin import is_loss, title
from flower_cl.storage.files import write_atomically

DASH = "\N{EN DASH}"


def write_page(path: Path, template: str, **shown: Any) -> Path:
    """Write one of the ``TEMPLATES``."""
    write_atomically(path, _environment().get_template(template).render(**shown).encode())
    return path


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.DictLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "number": partial(changes.written, gap=DASH),
        "percent": _percent,
        "count": "{:,}".format,
        "json": _json,
        "metric_title": title,
        "is_loss": is_loss,
        "change": changes.change_of,
        "places": changes.places_of,
        "decimals": changes.decimals_for,
    }
    environment.globals["interval"] = partial(changes.written_interval, gap="")
    return environment


def _percent(share: float | None) -> str:
    if share is None:
        return DASH
    if 0 < share < 0.01:
        return f"{100 * share:.2g}%" if share >= 1e-5 else "<0.001%"
    return f"{share:.1%}"


def _json(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)
