"""What `simulate` says of runs whose figures are given."""

from dataclasses import replace

from offerpilot.simulation.results import Run, Simulation
from offerpilot.simulation.trial import Audit
from offerpilot.simulation.worlds import WORLDS
from tests.browser import read_reports

AUDIT = Audit(10, 10, 0.0165, 0, 0.01, 0, [0.5, 0.3, 0.2], 300)


def simulation(*runs, world="points", rate=None, **figures):
    """Each run is its window_risk, seed and revenue."""
    made = [
        Run(risk, seed, 20, 0, replace(AUDIT, revenue=revenue, **figures)) for risk, seed, revenue in runs
    ]
    return Simulation(WORLDS[world].campaign, "a world", 5_000, None if rate else 50, rate, made)


def words(result):
    return " ".join(str(result).split())


def test_it_says_what_caution_costs_and_how_seeds_differ(tmp_path):
    result = simulation((0.02, 0, 10), (1, 0, 13), (0.02, 1, 12), (1, 1, 13))
    assert result.page().answer.startswith("At window_risk 0.02 the bandit earns 11.00 (10.00 to 12.00)")
    assert "Caution costs 2.00 (1.00 to 3.00) a session" in words(result)
    result.report(tmp_path / "report.html")
    assert "What caution costs" in read_reports(tmp_path / "report.html")[0]
    assert "no clear cost" in words(simulation((0.02, 0, 10), (1, 0, 13), (0.02, 1, 14), (1, 1, 13)))


def test_one_run_is_called_one_and_too_many_breaches_fail():
    result = simulation((0.02, 0, 10), rate=5, breached=0.05)
    assert "This is one run" in words(result) and "5 sessions a second" in words(result)
    [check] = result.page().failed
    assert "5.00% where window_risk allows 2%" in check.text and "floor_window" in check.text
    assert (result.to_dict()["rate"], result.to_dict()["delay"]) == (5, None)


def test_flights_show_their_load_factor_and_no_floor():
    text = words(simulation((0.02, 0, 10), world="cabins", rate=5, load_factor=0.8, shares=[0.2] * 5))
    assert "load factor 80.0%" in text and "windows under" not in text
