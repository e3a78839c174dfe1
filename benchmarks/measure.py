"""What the benchmarks share: clocks, the real log's place, and Markdown tables."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

STOREFRONT = Path(__file__).resolve().parents[2] / "shared" / "data" / "storefront"
EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "points.toml"

# The peak that `wait4` reports starts from the parent's, so the child reads its own.
_COMMAND = """
import atexit, sys, offerpilot.cli
atexit.register(lambda: open(sys.argv[1], "w").write(open("/proc/self/status").read()))
sys.exit(offerpilot.cli.main(sys.argv[2:]))
"""


def timed(function, repeats=20, budget=2.0):
    """The best time of up to `repeats` runs, stopping once they have taken `budget`, and the answer."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        answer = function()
        times.append(time.perf_counter() - start)
    return min(times), answer


def command(*arguments, repeats=3, budget=6.0):
    """Seconds from process start to exit, and peak megabytes. Linux only."""
    with tempfile.NamedTemporaryFile("r") as status:
        line = [sys.executable, "-c", _COMMAND, status.name, *map(str, arguments)]
        seconds, done = timed(lambda: subprocess.run(line, capture_output=True, text=True), repeats, budget)
        if done.returncode:
            raise SystemExit(done.stderr)
        return seconds, int(status.read().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def markdown(header, rows):
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
