"""The shipped Prometheus settings, dashboard and load test, against the real service and sidecar."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx2
import pytest
import yaml

import offerpilot
from offerpilot.campaign import load_campaign
from offerpilot.ledger.connection import connect
from offerpilot.service.runtime.embedded_redis import redis_at
from tests.deploy.conftest import KEY, ROOT, run, tool
from tests.sidecar.conftest import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def prometheus_command(folder, port, targets):
    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "500ms"
    config["rule_files"] = [str(ROOT / "deploy/prometheus" / name) for name in config["rule_files"]]
    (folder / "key").write_text(KEY)
    config["scrape_configs"][0]["authorization"]["credentials_file"] = "key"
    for job, target in zip(config["scrape_configs"], targets, strict=True):
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    return [tool("prometheus"), *options, f"--web.listen-address=127.0.0.1:{port}"]


def check_in(url, sessions):
    with httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, trust_env=False) as client:
        for i in sessions:
            context = {
                "balance": 50 * i,
                "trips_last_year": i % 7,
                "days_since_purchase": None,
                "tier": "new",
            }
            stock = {"id": "allowance", "left": 10**9 if i else 0, "to_come": 0}
            offer = client.post("/offer", json={"session_id": i, "context": context, "stock": stock})
            if not offer.raise_for_status().json()["offer_id"]:
                continue
            client.post(
                "/outcome", json={"session_id": i, "quantity": 30_000 * (i % 3 == 0)}
            ).raise_for_status()


def test_every_panel_and_alert_finds_its_series(tmp_path):
    campaign, model = load_campaign(ROOT / "examples/points.toml"), tmp_path / "model"
    offerpilot.train(
        campaign.changed(budget={"discount": 1e7}), offerpilot.sample_log("points", 1000), out=model
    )
    port, sidecar_port = free_port(), free_port()
    with ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), cwd=tmp_path))
            stack.callback(process.terminate)

        redis = stack.enter_context(redis_at(None, tmp_path / "redis"))
        stack.enter_context(connect(redis, "")).config_set("maxmemory", "1gb")
        url = stack.enter_context(offerpilot.serve(model, redis=redis, api_key=KEY))
        start(*prometheus_command(tmp_path, port, [url.removeprefix("http://"), f"127.0.0.1:{sidecar_port}"]))
        check_in(url, range(600))
        options = ["--redis", redis, "--archive", "archive", "--port", sidecar_port, "--every", 1]
        start(sys.executable, "-m", "offerpilot", "sidecar", model, *options)
        api = stack.enter_context(httpx2.Client(base_url=f"http://127.0.0.1:{port}/api/v1", trust_env=False))

        def query(expression):
            with suppress(httpx2.ConnectError):
                expression = expression.replace("$campaign", "points").replace("$__rate_interval", "5m")
                reply = api.get("/query", params={"query": expression})
                assert reply.status_code != 400, reply.text
                series = reply.json()["data"]["result"] if reply.is_success else []
                return [one for one in series if one["value"][1] != "NaN"]

        wait_for(lambda: query("offerpilot_windows_total"))
        check_in(url, range(600, 700))
        wait_for(lambda: query("offerpilot_evaluation_sessions"))
        wait_for(lambda: query('offerpilot_sessions_total{arm="bandit"} == 700'))
        wait_for(lambda: query("rate(offerpilot_windows_total[5m]) > 0"))

        dashboard = json.loads((ROOT / "deploy/grafana/dashboards/offerpilot.json").read_text())
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
        alerted = re.findall(r"offerpilot_\w+", (ROOT / "deploy/prometheus/alerts.yml").read_text())
        assert len(queries) > 30
        assert [expression for expression in queries + alerted if not query(expression)] == []


@pytest.mark.parametrize("flags", [[], ["--stock", "--accept", "--refunds", 0.5]])
def test_the_load_test_reconciles_with_status(model, tmp_path, flags):
    with offerpilot.serve(model, data_dir=tmp_path, api_key=KEY) as url:
        offerpilot.rollout("50%", data_dir=tmp_path)
        options = ["--headless", "--host", url, "-u", 100, "-r", 100, "-t", 4, "--outcome-seconds", 1]
        locust = [tool("locust"), "-f", ROOT / "loadtest/locustfile.py", *options, *flags]
        assert "books agree" in run(*locust, env=os.environ | {"OFFERPILOT_API_KEY": KEY})
