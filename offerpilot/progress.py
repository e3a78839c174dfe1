"""Progress on stderr, for work that turns out to be slow."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0
REDRAW_SECONDS = 0.2
LOG_SECONDS = 10.0


class Progress:
    def __init__(self) -> None:
        self.done: float = 0

    def update(self, n: float = 1) -> None:
        self.done += n


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Progress]:
    """Show a bar once the block has run for a second. A thread draws it, so one long call shows too."""
    counter, finished = Progress(), threading.Event()
    painter = threading.Thread(target=_paint, args=(description, total, counter, finished), daemon=True)
    painter.start()
    try:
        yield counter
    finally:
        finished.set()
        painter.join()


def _paint(description: str, total: float | None, counter: Progress, finished: threading.Event) -> None:
    started = time.monotonic()
    if finished.wait(QUIET_SECONDS):
        return
    from tqdm import tqdm

    def line() -> str:
        layout = "{desc}: {n:,} [{elapsed}]" if counter.done else "{desc} [{elapsed}]"
        if total:
            layout = "{l_bar}{bar}| {n:,.0f}/{total:,.0f} [{elapsed}<{remaining}]"
        elapsed = time.monotonic() - started
        return tqdm.format_meter(
            min(counter.done, total or counter.done), total, elapsed, 79, description, bar_format=layout
        )

    if not sys.stderr.isatty():
        print(line(), file=sys.stderr, flush=True)
        while not finished.wait(LOG_SECONDS):
            print(line(), file=sys.stderr, flush=True)
        return
    with tqdm(desc=line(), bar_format="{desc}", leave=False) as bar:
        while not finished.wait(REDRAW_SECONDS):
            bar.set_description_str(line())
