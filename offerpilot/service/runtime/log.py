"""The log of a process that runs for long."""

import logging
import time


def start_log() -> None:
    """Write to standard error, each line with its time in UTC and its process."""
    lines = logging.Formatter(
        "%(asctime)s.%(msecs)03dZ %(levelname)s [%(process)d] %(message)s", "%Y-%m-%dT%H:%M:%S"
    )
    lines.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(lines)
    logging.basicConfig(handlers=[handler])
    logging.getLogger("offerpilot").setLevel(logging.INFO)
