"""What results share: their methods, their page and their plots.

Importing this is cheap. Matplotlib is loaded only when a plot is drawn.
"""

from offerpilot.reports.page import Check, Page, Section
from offerpilot.reports.result import Result

__all__ = ["Check", "Page", "Result", "Section"]
