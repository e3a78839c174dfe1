"""A campaign's history, read from a table or the service's archive and checked."""

from offerpilot.logs.joining import read_logs
from offerpilot.logs.log import RETIRED, Log
from offerpilot.logs.reading import read_log

__all__ = ["RETIRED", "Log", "read_log", "read_logs"]
