"""What results share: their methods, their page and their plots.

Importing this is cheap. Matplotlib comes with `offerpilot.reports.plots`, which only a report needs.
"""

from offerpilot.reports.page import Check, Page, Section
from offerpilot.reports.result import Result

__all__ = ["Check", "Page", "Result", "Section"]
