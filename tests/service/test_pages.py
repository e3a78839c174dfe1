"""What /status, /live and /docs tell their readers."""

import json
import re
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

import offerpilot
from offerpilot.campaign import load_campaign
from offerpilot.service import problems
from offerpilot.service.recent import gained, marked
from tests.browser import WIDTHS
from tests.faults.support import eventually
from tests.service.support import FUNDED, PATIENT, POINTS

PAGE = "http://127.0.0.1/live"  # never dialled: the replica in this process answers for it
UNREADABLE = """() => [...document.querySelectorAll("body *")].filter(node => {
  const box = node.getBoundingClientRect(), card = node.closest("section")?.getBoundingClientRect();
  const small = parseFloat(getComputedStyle(node).fontSize) < 11;
  return box.width && (small || box.right > (card?.right ?? innerWidth) + 1);
}).map(node => node.outerHTML.slice(0, 80))"""


def found(replica):
    return {problem["name"]: problem["text"] for problem in replica.status()["problems"]}


def sell(replica, sessions, quantity=1_000, **more):
    for session in sessions:
        replica.offer(session, **more)
        assert replica.outcome(session, quantity).status_code == 200


@pytest.fixture(autouse=True)
def no_archiver_is_expected(monkeypatch):
    monkeypatch.setattr(problems, "ARCHIVER_SECONDS", 1e9)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def watch(browser):
    """Opens a replica's live page."""
    page = browser.new_page()
    expect.set_options(timeout=30_000)

    def open_page(replica):
        def answer(route):
            reply = replica.http.get(urlsplit(route.request.url).path)
            route.fulfill(status=reply.status_code, headers=dict(reply.headers), body=reply.content)

        page.route("**", answer)
        page.goto(PAGE)
        expect(page.locator("#updated")).to_contain_text("Updated")
        for width in WIDTHS:
            page.set_viewport_size({"width": width, "height": 800})
            page.wait_for_function(f"() => !({UNREADABLE})().length")
        return page

    yield open_page
    page.close()


def test_the_page_follows_a_rollout(start, watch):
    replica = start(serving=PATIENT)
    offerpilot.rollout("shadow", **replica.place)
    sell(replica, range(20))
    page = watch(replica)
    expect(page.locator("#headline")).to_have_text("All is well")
    expect(page.locator("#stage")).to_contain_text("everyone sees the baseline")
    expect(page.locator("#revenue")).to_have_text("360")

    offerpilot.rollout("50%", **replica.place)
    sell(replica, range(20, 60))
    bandit = replica.status()["sessions"]
    expect(page.locator("#groups thead th")).to_have_text(["", "Bandit", "Control", "Shadow"])
    expect(page.locator("#groups tbody tr").first.locator("td")).to_have_text(
        [f"{bandit}", f"{40 - bandit}", "20"]
    )

    offerpilot.rollout("off", **replica.place)
    expect(page.locator("#stage")).to_contain_text("Off: everyone sees off40")
    expect(page.locator(".bar")).to_have_count(0)

    page.route("**/history", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    expect(page.locator("#headline")).to_have_text(re.compile("Not updating since .* answered 502"))
    page.route("**/history", lambda route: None)
    expect(page.locator("#headline")).to_have_text(re.compile("Not updating since .* does not answer"))


def test_a_route_under_its_floor_is_named_and_listed_first(start, watch):
    replica, route = start(constraints={"per": "route"}, serving=PATIENT), "<b>LHR-JFK</b>"
    sell(replica, "ab", 50_000, route="AMS-LIS", eligible=["off40"])
    replica.offer("c", route=route)
    replica.outcome("c", 1_000, revenue=10)
    assert found(replica) == {"segments_under_floor": f"Under the floor: route {route} (short by 6)."}
    assert replica.metric("problem") == replica.metric("problem", kind="segments_under_floor") == 1
    page = watch(replica)
    expect(page.locator("#problems")).to_contain_text(route)
    expect(page.locator("#segments tbody th")).to_have_text([route, "AMS-LIS"])


def test_a_stalled_archiver_late_purchases_and_a_starved_offer_are_named(start, monkeypatch):
    serving = PATIENT | {"offer_seconds": 0.05, "grace_seconds": 0}
    replica = start(constraints=FUNDED | {"window": 20}, serving=serving)
    assert found(replica) == {}
    for session in range(25):
        replica.offer(session, eligible=["off40", "off50"])
    eventually(lambda: not replica.status()["open_offers"])
    for session in range(4):
        replica.outcome(session, 1)
    monkeypatch.setattr(problems, "ARCHIVER_SECONDS", 0.01)
    texts = found(replica)
    assert list(texts) == ["archiver_stalled", "late_outcomes", "offers_starved"]
    assert "4 of 4" in texts["late_outcomes"] and "off45 (0.0%)" in texts["offers_starved"]


def test_what_happened_over_an_hour_ago_is_no_longer_recent():
    marks = []
    for minute in range(300):
        marks = marked(marks, {"late": minute}, 60 * minute)
    assert len(marks) <= 8 and 60 <= gained(marks, {"late": 299}, 60 * 299)["late"] <= 70
    assert gained(marks, {"late": 299}, 60 * 370) == {"late": 0}


def test_every_field_is_described(start):
    replica = start(constraints={"per": "route"})
    schemas = replica.http.get("/openapi.json").json()["components"]["schemas"]
    assert all(field["description"] for schema in schemas.values() for field in schema["properties"].values())
    assert schemas["Status"]["properties"].keys() == replica.status().keys()


@pytest.mark.parametrize("world", ["points", "cabins"])
def test_the_examples_work_twice_and_name_a_real_segment(start, world, tmp_path):
    campaign = load_campaign(POINTS.with_stem(world)).changed(
        name=f"examples-{world}", per="market", **PATIENT
    )
    log = offerpilot.sample_log(world, 1_000)
    offerpilot.train(campaign, log | {"market": ["UK"] * 1_000}, tmp_path)
    replica = start(tmp_path)
    paths = replica.http.get("/openapi.json").json()["paths"]
    for path in ("/offer", "/outcome", "/accept", "/refund") * 2:
        example = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        assert replica.http.post(path, json=example).status_code == 200
    with_stock = json.loads(paths["/offer"]["post"]["description"].partition("\n")[2])
    assert replica.http.post("/offer", json=with_stock).json()["offer_id"]
    status = replica.status()
    assert (list(status["segments"]), status["revenue"], status["stocks"]["count"]) == (["UK"], 0, 1)


def test_a_browser_with_the_wrong_password_is_told_what_to_type(start):
    reply = start(api_key="k").http.get("/live", auth=("me", "wrong"), headers={"accept": "text/html"})
    assert reply.status_code == 401 and "API key as the password" in reply.text
