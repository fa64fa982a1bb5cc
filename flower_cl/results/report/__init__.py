"""report.html: one file, with no script and nothing to fetch."""

from flower_cl.results.report.own_page import write_own_report
from flower_cl.results.report.page import write_report

__all__ = ["write_own_report", "write_report"]
