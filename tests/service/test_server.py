"""`offerpilot serve` as a whole: its own Redis, its archive, its pages, starting and stopping."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import offerpilot
from offerpilot import InputError
from offerpilot.ledger.connection import connect
from offerpilot.logs import read_log
from offerpilot.service.runtime import data_folder
from offerpilot.service.runtime.embedded_redis import redis_at
from tests.faults.support import eventually
from tests.processes import command_of
from tests.service.support import PATIENT, Crowd, Replica, command_line_server


def child_named(process, word):
    children = psutil.Process(process.pid).children()
    return next(child for child in children if word in command_of(child))


def posterior(replica):
    with redis_at(None, replica.folder / "state", share=True) as url, connect(url, "") as client:
        return client.hget(replica.keys.state, f"beliefs:{replica.status()['model']}")


def test_a_killed_server_leaves_nothing_running_and_restarts_with_its_books_and_posterior(variant):
    folder = variant(serving=PATIENT)
    with command_line_server(folder, "--workers=2") as (process, replica):
        with Crowd([str(replica.http.base_url)]) as crowd:
            for word in ("sidecar", "redis"):
                crowd.wait_for(150)
                child_named(process, word).kill()
            crowd.wait_for(150)
        crowd.reconcile(replica)
        offer = replica.offer("open")
        eventually(lambda: replica.status()["learned_sessions"] == len(crowd.shown) + 1)
        books, beliefs = replica.books() | {"stream_events": 0}, posterior(replica)
        children = psutil.Process(process.pid).children()
        process.kill()
        eventually(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children))

    with offerpilot.serve(folder) as url:
        replica = Replica(url, folder)
        assert (replica.books() | {"stream_events": 0}, posterior(replica)) == (books, beliefs)
        assert replica.offer("open") == offer
        assert replica.outcome("open", 0).status_code == 200
    archived = read_log(offerpilot.load_model(folder).campaign, folder / "state" / "archive")
    assert (len(archived), archived.quantity.sum()) == (len(crowd.shown) + 1, sum(crowd.bought.values()))


def test_a_campaign_can_start_in_shadow_and_a_restart_keeps_its_later_stage(variant):
    folder = variant(serving=PATIENT)
    with offerpilot.serve(folder, start_at="shadow") as url:
        assert Replica(url, folder).offer("first")["reason"] == "shadow"
        offerpilot.rollout("10%", data_dir=folder / "state")
    with offerpilot.serve(folder, start_at="shadow") as url:
        assert Replica(url, folder).status()["rollout"]["bandit_share"] == 0.1


def test_shutdown_answers_the_requests_in_flight(variant, redis_url):
    with command_line_server(variant(serving=PATIENT), "--redis", redis_url) as (process, replica):
        replica.redis_url = redis_url
        replica.redis("CLIENT", "PAUSE", 1_500, "WRITE")
        with ThreadPoolExecutor() as pool:
            offer = pool.submit(replica.offer, "s")
            eventually(lambda: replica.redis("INFO", "clients")["blocked_clients"] >= 2 and offer.running())
            replica.http.get("/healthz")
            replica.http.get("/healthz")
            process.send_signal(signal.SIGTERM)
            assert offer.result()["reason"] != "fallback"
        assert process.wait() == 0


def test_a_lone_server_takes_up_a_retrained_model_but_does_not_undo_a_rollback(variant, tmp_path):
    first, second = variant("lone"), variant("lone", log={"member": None})
    versions = [offerpilot.load_model(folder).version for folder in (first, second)]

    def served(folder):
        with offerpilot.serve(folder, data_dir=tmp_path) as url:
            return Replica(url, folder).status()["model"]

    assert [served(first), served(second)] == versions
    offerpilot.rollback(data_dir=tmp_path)
    assert served(second) == versions[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host": "0.0.0.0"}, "OFFERPILOT_API_KEY"),
        ({"port": 70_000}, "65535"),
        ({"workers": 0}, "--workers"),
        ({"redis": "localhost"}, "redis://"),
        ({"redis": "unix:///nowhere/redis.sock"}, "cannot use Redis"),
    ],
)
def test_what_cannot_be_served_is_refused_with_its_cause(variant, options, cause):
    with pytest.raises(InputError, match=cause), offerpilot.serve(variant(), **options):
        pass


def test_a_data_folder_takes_one_redis_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(data_folder, "LOCK_SECONDS", 0.1)
    with (
        redis_at(None, tmp_path),
        pytest.raises(InputError, match="another server"),
        redis_at(None, tmp_path),
    ):
        pass


def test_a_machine_with_no_redis_uses_the_bundled_one_and_keeps_to_it(start, tmp_path, monkeypatch):
    with monkeypatch.context() as bare:
        bare.setattr(shutil, "which", lambda _: None)
        with redis_at(None, tmp_path) as url:
            replica = start(redis=url)
            replica.offer("s", member_id="m", eligible=["off40"])
            replica.outcome("s", 1_000)
            eventually(lambda: replica.status()["learned_sessions"])
    with redis_at(None, tmp_path) as url:
        assert start(replica.folder, redis=url).status()["revenue"] == 18


def test_schemathesis_finds_no_server_error(variant, redis_url, tmp_path):
    with offerpilot.serve(variant(constraints={"per": "route"}, serving=PATIENT), redis=redis_url) as url:
        checks = (
            "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        )
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json", "--checks", checks]
        command += ["--seed=1", "--max-examples=30", "--phases=examples,coverage,fuzzing"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0 and "Tested: 8" in run.stdout, run.stdout


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_pages_work_in_a_browser_with_no_outside_assets(variant, redis_url):
    name = "</title><img src=x onerror=alert(1)>"
    folder = variant(name)
    with offerpilot.serve(folder, redis=redis_url, api_key="k") as url, sync_playwright() as playwright:
        replica = Replica(url, folder)
        replica.http.auth = ("", "k")
        for session in "ab":
            replica.offer(session, eligible=["off40"])
            replica.outcome(session, 50_000)
            eventually(lambda: replica.http.get("/history").json())
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests, errors = browser.new_page(http_credentials={"username": "", "password": "k"}), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(url)
        expect(page.locator("#revenue")).to_have_text("1,800")
        expect(page.locator("h1")).to_have_text(name)
        expect(page.locator("polyline")).to_have_count(3)
        page.goto(f"{url}/redoc")
        page.get_by_text("Choose the offer to show").click()
        expect(page.get_by_text("trips_last_year").first).to_be_visible()
        assert not errors and not page.locator("img[src=x]").count()
        assert all(request.startswith((url, "data:")) for request in requests)
