"""W&B in its offline mode and an MLflow server on loopback, fed by `reins run`; and secrets, which reach neither."""

import contextlib
import json
import math
import os
import runpy
import signal
import socket
import subprocess
import urllib.parse
import urllib.request
import uuid
from pathlib import Path

import pytest
import yaml

from tests.support.clusters import MARK, Cluster, kill_marked, marked_processes
from tests.support.launches import ENDLESS, Launch, read_lines, wait_until
from tests.support.paths import ROOT

CLIENTS = Path(os.environ.get("REINS_DEPS", Path.home() / ".cache/reins")) / "trackers/bin"
WANDB = ("logger.wandb_enabled=true", "logger.wandb.mode=offline")
BOTH = ("logger.wandb_enabled=true", "logger.mlflow_enabled=true")
IMPATIENT = "cluster.stall_timeout_seconds=16"  # The trackers get half.


@contextlib.contextmanager
def closed_port():
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    """Variables with which the clients are found, are logged in nowhere, and reach nothing beyond loopback."""
    if not (CLIENTS / "wandb").exists():
        pytest.fail(f"{CLIENTS} has no clients: run scripts/install-deps.sh test", pytrace=False)
    with closed_port() as port, pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("WANDB_", "MLFLOW_", "DATABRICKS_", "XDG_", "NETRC", "PYTHONPATH")):
                patch.delenv(name)
        nowhere = f"http://127.0.0.1:{port}"
        proxies = {"http_proxy": nowhere, "https_proxy": nowhere, "all_proxy": nowhere, "no_proxy": "127.0.0.1"}
        yield {
            "PATH": f"{CLIENTS}:/usr/bin:/bin",
            "HOME": str(tmp_path_factory.mktemp("home")),
            "WANDB_BASE_URL": nowhere,
            "WANDB_ERROR_REPORTING": "false",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "DO_NOT_TRACK": "true",
            **proxies,
            **{name.upper(): value for name, value in proxies.items()},
        }


@pytest.fixture
def variables(sealed):
    """Those, and a mark by which every process of the test is found. None may be left."""
    mark = uuid.uuid4().hex
    yield sealed | {MARK: mark}
    left = marked_processes(mark)
    kill_marked(mark)
    assert not left


class MlflowServer:
    def __init__(self, folder, environment, port):
        self.uri = f"http://127.0.0.1:{port}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        store = f"sqlite:///{folder}/mlflow.db"
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [CLIENTS / "mlflow", "server", "--backend-store-uri", store, "--port", str(port), "--workers", "1"],
                cwd=folder,
                env=environment | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(lambda: self.process.poll() is not None or self._answers(), "the MLflow server")
        assert self.process.poll() is None, (folder / "log").read_text()

    def _answers(self):
        with contextlib.suppress(OSError), self._opener.open(f"{self.uri}/health"):
            return True
        return False

    def ask(self, path, body=None, **query):
        url = f"{self.uri}/api/2.0/mlflow/{path}?{urllib.parse.urlencode(query)}"
        request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
        with self._opener.open(request) as reply:
            return json.load(reply)

    def runs(self, experiment):
        found = self.ask("experiments/search", {"max_results": 9, "filter": f"name = '{experiment}'"})
        ids = [one["experiment_id"] for one in found.get("experiments", [])]
        runs = self.ask("runs/search", {"experiment_ids": ids, "max_results": 9}).get("runs", [])
        return [
            run["info"] | {kind: {item["key"]: item["value"] for item in items} for kind, items in run["data"].items()}
            for run in runs
        ]

    def history(self, run, name):
        points = self.ask("metrics/get-history", run_id=run["run_id"], metric_key=name, max_results=25000)
        return {point["step"]: point["value"] for point in points.get("metrics", [])}

    def stop(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory, sealed):
    with closed_port() as port:
        server = MlflowServer(tmp_path_factory.mktemp("mlflow"), sealed, port)
    yield server
    server.stop()


def to_mlflow(uri, experiment):
    return "logger.mlflow_enabled=true", f"logger.mlflow={{tracking_uri:'{uri}',experiment_name:{experiment}}}"


def wandb_records(log_folder, environment):
    """What W&B's own reader finds in the folder's last offline run, by the kind of record."""
    file = max(log_folder.glob("wandb/offline-run-*/*.wandb"))
    command = [CLIENTS / "wandb", "leet", "inspect", "--json", file]
    lines = subprocess.run(command, env=environment | {"WANDB_MODE": "offline"}, capture_output=True, check=True).stdout
    records = {}
    for record in map(json.loads, lines.splitlines()):
        records.setdefault(record["type"], []).append(record[record["type"]])
    records["rows"] = [
        {name: value for name, value in history["item"].items() if not name.startswith("_")}
        for history in records.get("history", [])
    ]
    return records


def series(lines, name="train/loss"):
    return {line["step"]: line[name] for line in lines if name in line}


def notices(run):
    return [line for line in run.stderr.splitlines() if "Training is not affected" in line]


def tracker_pids(variables):
    processes = marked_processes(variables[MARK])
    return {pid for pid, words in processes.items() if words and Path(words[0]).name in ("python3", "wandb-core")}


def test_both_get_every_metric_and_the_config_but_no_secret(
    build_dir, launch, tiny_recipe, mlflow, variables, tmp_path
):
    for name in ("wandb", "mlflow", "json"):  # They must not be imported.
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    overrides = (
        *WANDB,
        "logger.wandb={project:proj,name:first,tags:[a,b],notes:'by ${oc.env:MY_TOKEN}',settings:{api_key:s3cr3t-1}}",
        *to_mlflow(mlflow.uri.replace("//", "//me:s3cr3t-2@"), "all"),
        "logger.mlflow.run_name=first",
        "policy.dtensor_cfg.env_vars={HF_TOKEN:s3cr3t-3,ODD$NAME:1}",
        "grpo.val_at_start=true",
        "data.train.split_validation_size=4",
    )
    variables |= {"MY_TOKEN": "s3cr3t-4", "PYTHONPATH": "."}
    shown = launch("check", tiny_recipe, *overrides, "--json", **variables).finish()
    run = Launch(build_dir / "bin/reins", tmp_path, ("run", tiny_recipe, *overrides), variables)
    try:
        run.finish()
    finally:
        run.clean_up()
    assert not notices(run)
    config = yaml.safe_load((run.log_folder / "config.yaml").read_text())

    records = wandb_records(run.log_folder, variables)
    assert records["rows"] == run.metrics
    assert [row["step"] for row in records["rows"]] == [0, 1, 2, 3]
    started = records["run"][0]
    assert (started["project"], started["display_name"], started["tags"]) == ("proj", "first", ["a", "b"])
    assert records["config"][0]["update"] == config
    assert records["exit"][0]["exit_code"] == 0

    (tracked,) = mlflow.runs("all")
    assert (tracked["run_name"], tracked["status"]) == ("first", "FINISHED")
    assert tracked["metrics"].keys() == {name for line in run.metrics for name in line} - {"step"}
    for name in ("train/loss", "train/reward", "validation/accuracy"):
        assert mlflow.history(tracked, name) == series(run.metrics, name)
    assert tracked["params"]["policy.optimizer.kwargs.lr"] == "0.003"
    assert tracked["params"]["policy.dtensor_cfg.env_vars.ODD_NAME"] == "1"
    assert tracked["params"]["logger.wandb.notes"] == "by <hidden>"
    assert tracked["run_id"] in run.stderr

    assert "s3cr3t" not in shown.stdout + json.dumps(tracked)
    launch("export", tmp_path / "results/grpo/step_3", tmp_path / "exported").finish()
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not [file for file in files if b"s3cr3t" in file.read_bytes()]


@pytest.mark.parametrize("to_all", [False, True], ids=["ctrl-c", "sigterm-to-every-process"])
def test_a_stop_sends_the_last_step_and_a_resume_goes_on_with_the_run(
    launch, tiny_recipe, mlflow, variables, tmp_path, to_all
):
    experiment = f"resumed{to_all}"
    command = ("run", tiny_recipe, *WANDB, *to_mlflow(mlflow.uri, experiment))
    command += (f"checkpointing.checkpoint_dir={tmp_path}", "policy.generation.max_new_tokens=2")
    first = launch(*command, *ENDLESS, **variables)
    first.wait_for(lambda: "W&B: " in first.stderr and "MLflow: " in first.stderr, "both had started")
    first.wait_for_steps(2)
    if to_all:
        for pid in marked_processes(variables[MARK]):
            os.kill(pid, signal.SIGTERM)
    else:
        first.signal_group(signal.SIGINT)
    first.finish(exit_status=None)
    assert first.status["status"] == "stopped"
    assert not notices(first)
    before = wandb_records(first.log_folder, variables)
    assert before["rows"][-1] == first.metrics[-1]
    (tracked,) = mlflow.runs(experiment)
    assert (tracked["status"], tracked["tags"]["reins.status"]) == ("KILLED", "stopped")
    assert mlflow.history(tracked, "train/loss") == series(first.metrics)
    if to_all:
        return

    steps = first.status["steps"] + 2
    second = launch(*command, *ENDLESS, f"grpo.max_num_steps={steps}", **variables).finish()
    assert not notices(second)
    after = wandb_records(second.log_folder, variables)
    assert after["run"][0]["run_id"] == before["run"][0]["run_id"]
    assert after["rows"] == second.metrics
    (tracked,) = mlflow.runs(experiment)
    assert tracked["status"] == "FINISHED"
    assert mlflow.history(tracked, "train/loss") == series(first.metrics + second.metrics)
    assert tracked["tags"]["changed.grpo.max_num_steps"] == str(steps)

    for checkpoint in tmp_path.glob("step_*"):
        checkpoint.rename(checkpoint.with_name(f"old_{checkpoint.name}"))
    afresh = launch(*command, **variables).finish()
    assert wandb_records(afresh.log_folder, variables)["run"][0]["run_id"] != before["run"][0]["run_id"]
    assert len(mlflow.runs(experiment)) == 2


def test_a_submitted_job_that_restarts_with_no_checkpoint_keeps_its_run(
    build_dir, tiny_recipe, mlflow, sealed, tmp_path
):
    cluster = Cluster(build_dir / "bin/reins", tmp_path)
    try:
        cluster.start_controller()
        cluster.start_agent("node", **sealed)
        uri = mlflow.uri.replace("//", "//me:s3cr3t@")
        overrides = (*ENDLESS, "checkpointing.enabled=false", *to_mlflow(uri, "restarted"))
        job = cluster.submit(tiny_recipe, *overrides, **sealed)
        wait_until(lambda: any("metrics" in run for run in mlflow.runs("restarted")), "a step in MLflow")
        (worker,) = cluster.worker_pids()
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: cluster.log(job).count("MLflow: ") == 2, "the second attempt")
        cluster.run("cancel", job)
        cluster.run("wait", job, exit_status=None)
        said = cluster.log(job) + json.dumps(cluster.status(job)) + cluster.run("status", job).stdout
        cluster.shut_down()
    finally:
        cluster.clean_up()
    assert "Training is not affected" not in said
    assert "s3cr3t" not in said
    (tracked,) = mlflow.runs("restarted")
    lines = [line for file in cluster.work.glob("logs/*/metrics.jsonl") for line in read_lines(file)]
    assert mlflow.history(tracked, "train/loss") == series(lines)


def test_a_failed_job_is_a_failed_run(launch, tiny_recipe, mlflow, variables):
    overrides = ("policy.optimizer.kwargs.lr=1e30", "grpo.max_num_steps=20", *WANDB, *to_mlflow(mlflow.uri, "failed"))
    run = launch("run", tiny_recipe, *overrides, **variables).finish(exit_status=1)
    assert run.status["status"] == "failed"
    assert wandb_records(run.log_folder, variables)["exit"][0]["exit_code"] == 1
    assert [tracked["status"] for tracked in mlflow.runs("failed")] == ["FAILED"]


@pytest.mark.parametrize(
    ("python", "cause"),
    [
        (None, "there is no python3 on the PATH"),
        ('exec /usr/bin/python3 -S "$@"', "python3 has no package"),
        ("echo noise; exit 3", "python3 exited with status 3"),
    ],
)
def test_without_a_client_each_service_costs_one_line(launch, tiny_recipe, variables, tmp_path, python, cause):
    if python:
        (tmp_path / "python3").write_text(f"#!/bin/sh\n{python}\n")
        (tmp_path / "python3").chmod(0o755)
    run = launch("run", tiny_recipe, *BOTH, **variables | {"PATH": str(tmp_path)}).finish()
    assert run.status["status"] == "finished"
    assert sorted(line.split()[1] for line in notices(run)) == ["MLflow", "W&B"]
    assert all(cause in line for line in notices(run))
    assert "noise" not in run.stderr + run.stdout


def test_a_service_that_fails_leaves_the_other_alone(launch, tiny_recipe, mlflow, variables):
    run = launch("run", tiny_recipe, *BOTH, *to_mlflow(mlflow.uri, "alone"), **variables).finish()
    (notice,) = notices(run)
    assert "wandb login" in notice
    assert mlflow.history(mlflow.runs("alone")[0], "train/loss") == series(run.metrics)


def test_servers_that_cannot_be_reached_cost_one_line_each(launch, tiny_recipe, variables):
    uri = variables["WANDB_BASE_URL"].replace("//", "//me:s3cr3t@")
    variables |= {"WANDB_API_KEY": "s3cr3t".ljust(40, "0"), "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    run = launch("run", tiny_recipe, *BOTH, *to_mlflow(uri, "none"), IMPATIENT, **variables).finish()
    assert run.status["status"] == "finished"
    assert sorted(line.split()[1] for line in notices(run)) == ["MLflow", "W&B"]
    assert "s3cr3t" not in run.stderr


def test_a_server_that_comes_up_late_gets_every_step(launch, tiny_recipe, sealed, variables, tmp_path):
    with closed_port() as port:
        overrides = (*to_mlflow(f"http://127.0.0.1:{port}", "late"), *ENDLESS, "checkpointing.enabled=false")
        run = launch("run", tiny_recipe, *overrides, **variables | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"})
        run.wait_for(lambda: notices(run), "the notice")
        run.wait_for_steps(2)
        server = MlflowServer(tmp_path, sealed, port)
    try:
        run.signal_group(signal.SIGINT)
        run.finish(exit_status=None)
        assert len(notices(run)) == 1
        assert server.history(server.runs("late")[0], "train/loss") == series(run.metrics)
    finally:
        server.stop()


def start_with_wandb(launch, tiny_recipe, variables):
    run = launch("run", tiny_recipe, *WANDB, *ENDLESS, IMPATIENT, "checkpointing.enabled=false", **variables)
    run.wait_for(lambda: "W&B: " in run.stderr, "W&B had started")
    keeper, sender, core = sorted(tracker_pids(variables), key=depth)
    return run, {"keeper": keeper, "sender": sender, "core": core}


def depth(pid):
    parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return 0 if parent == 0 else 1 + depth(parent)


@pytest.mark.parametrize(
    ("victim", "number"),
    [("sender", signal.SIGSTOP), ("sender", signal.SIGKILL), ("core", signal.SIGKILL), ("keeper", signal.SIGKILL)],
)
def test_training_outlives_a_client_that_hangs_or_dies(launch, tiny_recipe, variables, victim, number):
    run, pids = start_with_wandb(launch, tiny_recipe, variables)
    os.kill(pids[victim], number)
    run.wait_for(lambda: notices(run), "the notice")
    run.wait_for_steps(len(run.metrics) + 2)
    run.signal_group(signal.SIGINT)
    run.process.wait()
    assert run.status["status"] == "stopped"
    assert len(notices(run)) == 1
    wait_until(lambda: not marked_processes(variables[MARK]), "every process to end")


def test_killing_reins_ends_even_a_frozen_client(launch, tiny_recipe, variables):
    run, pids = start_with_wandb(launch, tiny_recipe, variables)
    descriptors = [str(link.readlink()) for link in Path(f"/proc/{pids['keeper']}/fd").iterdir()]
    assert all(name.startswith(("socket:", "/dev/null", "/proc/")) for name in descriptors), descriptors
    assert sum(name.startswith("socket:") for name in descriptors) == 2
    os.kill(pids["sender"], signal.SIGSTOP)
    os.kill(pids["core"], signal.SIGSTOP)
    run.signal_group(signal.SIGKILL)
    wait_until(lambda: not marked_processes(variables[MARK]), "every process to end")
    assert not list(run.temporary.glob("tmp*"))


def test_a_line_that_is_unfinished_or_grows_is_sent_once(tmp_path):
    script = runpy.run_path(str(ROOT / "algorithms/logs/tracker.py"))
    file = tmp_path / "metrics.jsonl"
    tail = script["MetricsTail"](file, 0)
    first = '{"step":1,"a":1}\n'
    for text, rows in [
        ("", []),
        (first + '{"step":2,"a', [(1, {"a": 1})]),
        (first + '{"step":2,"a":2}\n', [(2, {"a": 2})]),
        (first + '{"step":2,"a":2}\n', []),
        (first + '{"step":2,"a":2,"b":null}\n{"step":3,"a":3}\n', [(2, {"b": math.nan}), (3, {"a": 3})]),
    ]:
        file.write_text(text)
        assert repr(tail.read()) == repr(rows)
