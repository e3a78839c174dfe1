import json
from pathlib import Path

import pytest

from offerpilot import evaluate
from offerpilot.cli import main
from offerpilot.tables import write_table
from tests.browser import read_reports
from tests.evaluate.logs import plain_campaign

CAMPAIGN = str(Path(__file__).resolve().parents[2] / "examples/points.toml")


@pytest.fixture(scope="module")
def log(points, tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "points.csv"
    write_table(path, points[1])
    return str(path)


@pytest.mark.parametrize("policy", ["bandit", "logged", "uniform", "always:off45"])
def test_json_holds_the_baseline_the_estimates_and_the_verdict(log, policy, capsys):
    assert main(["evaluate", CAMPAIGN, log, "--policy", policy, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert set(found["estimates"]) == {
        "rejection_sampling",
        "doubly_robust",
        "model_conditional",
        "ips",
        "snips",
    }
    for estimate in (found["baseline"], found["ppp"], *found["estimates"].values()):
        assert estimate["low"] <= estimate["value"] <= estimate["high"]
    assert found["verdict"] in ("better", "worse", "inconclusive")
    assert found["sessions"] == 900


def test_the_dict_is_plain_json(bandit):
    assert json.loads(json.dumps(bandit.to_dict(), allow_nan=False)) == bandit.to_dict()


def test_text_says_when_a_policy_breaks_the_floor(log, capsys):
    main(["evaluate", CAMPAIGN, log, "--policy", "always:off50"])
    assert "PPP, 0.015, is under the floor of 0.016" in capsys.readouterr().out


def test_a_bad_policy_is_named_before_the_log_is_read(capsys):
    assert main(["evaluate", CAMPAIGN, "absent.csv", "--policy", "always:off99"]) == 2
    assert "unknown offer 'off99'" in capsys.readouterr().err


def test_the_reports_open_with_the_answer_and_read_well_in_a_browser(log, bandit, tmp_path):
    paths = [tmp_path / f"{name}.html" for name in ("evaluation", "sweep", "names")]
    main(["evaluate", CAMPAIGN, log, "--report", str(paths[0])])
    main(["sweep", CAMPAIGN, log, "--window-risk", "0.1,1", "--seed", "4", "--report", str(paths[1])])
    names = ["<b>bold</b>", "$5 off, $x^$", *(f"{'spring_sale_' * 4}{n}{'_members' * 4}" for n in (1, 2))]
    odd = {"offer": names * 10, "quantity": [0, 0, 1, 2, 0] * 8}
    evaluate(plain_campaign(names), odd, holdout=1, policy=f"always:{names[0]}").write_report(paths[2])
    evaluation, swept, named = read_reports(*paths)
    assert evaluation.index(bandit.explanation) < evaluation.index("the latest 900 of 3,000 sessions")
    assert "Keep the current settings" in swept and "window_risk 0.1" in swept and "seed 4" not in swept
    assert all(name in named for name in names) and "Sample size: FAILED" in named


def test_a_report_cannot_replace_the_log(log, capsys):
    before = Path(log).read_bytes()
    assert [main([command, CAMPAIGN, log, "--report", log]) for command in ("evaluate", "sweep")] == [2, 2]
    assert Path(log).read_bytes() == before


def test_results_become_frames(bandit):
    frame = bandit.to_pandas().set_index("estimate")
    assert frame.loc["doubly_robust", "high"] == bandit.estimates["doubly_robust"].high
