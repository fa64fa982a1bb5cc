"""Writes a site's statement over all its runs."""

from pathlib import Path

from flower_cl.core.limits import Limits
from flower_cl.errors import SetupError
from flower_cl.evaluation.report.own_page import shown_of
from flower_cl.evaluation.report.templates import body_of, write_page
from flower_cl.evaluation.statement import Statement
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.storage.files import make_folder


def write_statement(
    home: Path,
    out: Path | None = None,
    disclosure: Disclosure | None = None,
    limits: Limits | None = None,
    annex: Path | None = None,
) -> Path:
    """Write the statement about a site's folder, by default into it.

    ``disclosure`` and ``limits`` are the site's at present, if those are known. ``annex`` is a
    run's folder, whose report then follows the statement.
    """
    statement = Statement.read(home, disclosure, limits)
    try:
        report = "" if annex is None else body_of("own", **shown_of(annex, disclosure))
    except SetupError as damage:  # the statement must not depend on one run's files
        report = f"It can't be made. {damage}"
    if out is None:
        make_folder(home, mode=0o700)  # as the site would, since it will hold the keys of runs
    return write_page(
        out or home / "statement.html", "statement", statement=statement, annex=report
    )
