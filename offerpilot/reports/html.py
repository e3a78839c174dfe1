"""A page as HTML."""

from jinja2 import Environment, PackageLoader

from offerpilot.reports.page import Page
from offerpilot.reports.svg import drawings
from offerpilot.text import cell


def render(page: Page, *, embedded: bool = False) -> str:
    """A whole document, or with `embedded` a part of a notebook's, whose styles touch nothing around it."""
    templates = Environment(loader=PackageLoader("offerpilot"), autoescape=True, trim_blocks=True)
    templates.filters.update(cell=cell, drawings=drawings)
    return templates.get_template("report.html").render(page=page, embedded=embedded)
