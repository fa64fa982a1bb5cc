"""Writing a site's own report when a run ends there."""

import importlib.util
from pathlib import Path


def write_site_report_if_possible(run_folder: Path) -> Path | None:
    """If the report extra is installed. Of that, only Jinja is imported, which is small."""
    if importlib.util.find_spec("jinja2") is None:
        return None
    from flower_cl.evaluation.report.own_page import write_own_report

    return write_own_report(run_folder)
