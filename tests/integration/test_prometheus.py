"""/metrics, the alert rules and the dashboard, against a real Prometheus."""

import json
import os
import re
import shutil
import signal
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from tests.support.launches import ENDLESS, Launch, wait_until
from tests.support.paths import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")

DEPLOY = ROOT / "deploy"
# Nodes of CPUs have none of these. tests/controller/monitor_test.cpp has a node that does.
GPU_METRICS = {"reins_gpu_memory_bytes", "reins_gpu_memory_used_bytes", "reins_gpu_utilization_ratio"}


def promtool(*arguments, text: str = "") -> None:
    result = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def fetch(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read().decode()


def replaced(text: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    return text


class Prometheus:
    """Runs the files of deploy/prometheus, with seconds for their minutes."""

    def __init__(self, folder: Path, target: str):
        sample = (DEPLOY / "prometheus" / "prometheus.yml").read_text()
        (folder / "prometheus.yml").write_text(replaced(sample, {"127.0.0.1:7461": target, "15s": "500ms"}))
        rules = (DEPLOY / "prometheus" / "alerts.yml").read_text()
        (folder / "alerts.yml").write_text(
            replaced(rules, {"15 * 60": "3", "for: 1m": "for: 1s", "for: 2m": "for: 1s"})
        )
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
        self.launch = Launch(shutil.which("prometheus"), folder, options, {})

    def get(self, path: str, **query):
        self.launch.wait_for(lambda: "ready to receive" in self.launch.stderr, "Prometheus was ready")
        address = re.search(r'"Listening on" address=(\S+)', self.launch.stderr)[1]
        return json.loads(fetch(f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"))["data"]

    def values(self, query: str) -> list[float]:
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]

    def wait_for_alert(self, name: str) -> dict:
        firing = []

        def fires() -> bool:
            alerts = self.get("alerts")["alerts"]
            firing[:] = [
                alert for alert in alerts if (alert["labels"]["alertname"], alert["state"]) == (name, "firing")
            ]
            return bool(firing)

        wait_until(fires, name)
        (alert,) = firing
        return alert


@pytest.fixture
def address(cluster) -> str:
    cluster.start_controller("--heartbeat-timeout", 600)
    return urllib.parse.urlsplit(json.loads(cluster.credentials.read_text())["page"]).netloc


@pytest.fixture
def prometheus(address, tmp_path):
    server = Prometheus(tmp_path, address)
    yield server
    server.launch.clean_up()


def dashboard_queries() -> list[str]:
    dashboard = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
    return [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]


def metrics_in(text: str) -> set[str]:
    return set(re.findall(r"\breins_[a-z_]+", text))


def test_promtool_passes_the_config_and_the_rules():
    promtool("check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    promtool("check", "rules", DEPLOY / "prometheus" / "alerts.yml")
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_prometheus_follows_a_job_until_it_sticks_and_fails(cluster, address, prometheus, tiny_recipe):
    cluster.start_agent("node-a")
    job = cluster.submit(
        tiny_recipe,
        *ENDLESS,
        "--name=private-name",
        "+data.train.split_validation_size=4",
        "grpo.val_period=2",
        "checkpointing.enabled=true",
        "checkpointing.save_period=20",
        "cluster.max_restarts=0",
    )
    cluster.wait_for_job(job, lambda status: status["checkpoint_step"] > 0, "it saved")
    wait_until(lambda: prometheus.values("count_over_time(reins_job_validation_accuracy[1m]) > 1"), "two scrapes")

    text = fetch(f"http://{address}/metrics")
    promtool("check", "metrics", text=text)
    labels = set(re.findall(r'(\w+)="', text))
    assert labels == {"version", "state", "kind", "node", "job_id", "phase"}
    assert "private-name" not in text and "/" not in text
    exported = metrics_in(text) | GPU_METRICS
    assert metrics_in((ROOT / "docs" / "reference" / "prometheus.md").read_text()) == exported
    for file in (DEPLOY / "prometheus" / "alerts.yml", DEPLOY / "grafana" / "dashboard.json"):
        assert metrics_in(file.read_text()) <= exported
    for query in dashboard_queries():
        values = prometheus.values(query.replace("$instance", address).replace("$job_id", ".*"))
        assert values or metrics_in(query) <= GPU_METRICS, query

    # The controller would wait ten minutes for this worker's heartbeat.
    (worker,) = cluster.worker_pids()
    os.kill(worker, signal.SIGSTOP)
    wait_until(
        lambda: prometheus.values("time() - reins_job_last_step_timestamp_seconds > 3"), "the job to stand still"
    )
    alert = prometheus.wait_for_alert("ReinsJobStalled")
    assert alert["labels"]["job_id"] == str(job)
    assert alert["annotations"]["summary"].startswith(f"Job {job} has finished no step for ")
    status = cluster.status(job)
    assert prometheus.values("reins_job_step") == [status["step"]]
    assert prometheus.values("reins_job_loss") == [pytest.approx(status["metrics"]["train/loss"])]
    assert prometheus.values('reins_devices{kind="cpu",state="busy"}') == [1]

    os.kill(worker, signal.SIGKILL)
    prometheus.wait_for_alert("ReinsJobFailed")
    assert prometheus.values('{job_id!="", __name__=~"reins_.*"}') == []
    assert {rule["health"] for group in prometheus.get("rules")["groups"] for rule in group["rules"]} == {"ok"}

    cluster.stop_controller()
    prometheus.wait_for_alert("ReinsControllerDown")
    cluster.agents["node-a"].process.terminate()
