import re
import signal
import subprocess
import sys
from contextlib import suppress

import orjson
import psutil


def test_help_loads_no_heavy_library():
    script = (
        "import sys, contextlib, offerpilot.cli\n"
        "with contextlib.suppress(SystemExit): offerpilot.cli.main(['--help'])\n"
        "assert not {'numpy', 'pydantic', 'duckdb', 'redis'} & set(sys.modules)"
    )
    assert (
        "demo"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


def test_the_demo_holds_the_floor_and_its_curl_line_works():
    command = [sys.executable, "-m", "offerpilot", "demo", "--world=seats", "--sessions=400", "--stay"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            shown = ""
            while "Ctrl-C" not in shown and (line := demo.stdout.readline()):
                shown += line
            assert float(re.search(r"PPP ([\d.]+) against a floor of 250", shown)[1]) >= 250
            answer = subprocess.run(
                re.search("curl .*", shown)[0], shell=True, capture_output=True, check=True
            )
            assert orjson.loads(answer.stdout)["price"] in (320, 270, 220)
            started = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.send_signal(signal.SIGTERM)
        assert demo.wait(60) == 0
    for process in started:
        with suppress(psutil.NoSuchProcess):
            assert process.status() == psutil.STATUS_ZOMBIE


def test_the_demo_sells_the_seats_of_flights():
    command = [sys.executable, "-m", "offerpilot", "demo", "--sessions=400", "--no-stay"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ppp, floor = map(float, re.search(r"PPP ([\d.]+) against a floor of ([\d.]+)", shown).groups())
    seats, sold = (int(re.search(rf"(\d+) {what}", shown)[1]) for what in ("seats to sell", "purchases,"))
    assert ppp >= floor and "seats flown empty" in shown
    assert re.search(rf"the bandit +[\d,]+ +{sold / seats:.1%} +{seats - sold}\n", shown)
