from contextlib import suppress

import psutil


def command_of(process):
    with suppress(psutil.NoSuchProcess):  # it may have just ended
        return " ".join(process.cmdline())
    return ""
