"""A campaign's history, read from a table or the service's archive and checked."""

from offerpilot.logs.log import Log
from offerpilot.logs.reading import read_log

__all__ = ["Log", "read_log"]
