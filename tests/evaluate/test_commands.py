import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from offerpilot import evaluate
from offerpilot.cli import main
from offerpilot.tables import write_table
from tests.evaluate.logs import plain_campaign

CAMPAIGN = str(Path(__file__).resolve().parents[2] / "examples/points.toml")


@pytest.fixture(scope="module")
def log(points, tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "points.csv"
    write_table(path, points[1])
    return str(path)


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 420, "height": 800}
        )


def visit(page, path):
    """Open a report, which must fetch nothing, log nothing and fit a narrow screen."""
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(path.as_uri())
    assert events == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= 420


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


def test_the_report_shows_the_result_in_a_browser(log, bandit, page, tmp_path):
    main(["evaluate", CAMPAIGN, log, "--report", str(tmp_path / "report.html")])
    visit(page, tmp_path / "report.html")
    assert bandit.explanation in page.inner_text("main")
    for heading in ("Estimates", "PPP over time", "Offer mix", "Calibration", "Overlap"):
        assert page.get_by_role("img", name=heading).locator("svg:visible").bounding_box()["height"] > 50


def test_the_sweep_report_lists_each_setting(log, page, tmp_path):
    main(["sweep", CAMPAIGN, log, "--window", "100", "--seed", "4", "--report", str(tmp_path / "sweep.html")])
    visit(page, tmp_path / "sweep.html")
    assert page.locator("tbody th").all_inner_texts() == ["as written", "window 100", "seed 4"] * 2


def test_offer_names_stay_text_in_the_report(page, tmp_path):
    names = ["<b>bold</b>", "$5 off, $x^$"]
    log = {"offer": names * 20, "quantity": [0, 0, 1, 2] * 10}
    evaluate(plain_campaign(names), log, holdout=1, policy=f"always:{names[0]}").write_report(
        tmp_path / "r.html"
    )
    visit(page, tmp_path / "r.html")
    assert page.locator("b").count() == 0
    assert all(name in page.get_by_role("img", name="Offer mix").text_content() for name in names)
