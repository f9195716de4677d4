"""One HTML page that shows a model against labelled frames."""

from atomnn.report.contents import write_report

__all__ = ["write_report"]
