"""A controller and agents, driven through the command line."""

import json
import os
import re
import signal
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.clusters import Cluster
from tests.support.hubs import TOKEN
from tests.support.launches import ENDLESS, files_in, read_lines, wait_until
from tests.support.model_hub import NAME
from tests.support.resumes import assert_same_end, write_job
from tests.support.slurms import free_ports

# No node here has one, so such a job stays in the queue.
NEEDS_A_GPU = "cluster.device=cuda"


@pytest.fixture
def served(cluster: Cluster) -> Cluster:
    cluster.start_controller()
    return cluster


def own(name: str) -> tuple[str, ...]:
    """A name, and folders that no other job uses."""
    return ("--name", name, f"++checkpointing.checkpoint_dir={name}/checkpoints", f"++logger.log_dir={name}/logs")


def nodes_of(status: dict) -> list[str]:
    return [share["node"] for share in status["placement"]]


def steps_in(log_folder: str) -> list[int]:
    return [line["step"] for line in read_lines(Path(log_folder) / "metrics.jsonl")]


def end(cluster: Cluster, *jobs: int) -> None:
    for job in jobs:
        cluster.run("cancel", job, "--now")
    for job in jobs:
        cluster.run("wait", job, exit_status=1)


def test_runs_a_job_from_submit_to_its_model(served, tiny_recipe):
    submitted = served.run("submit", tiny_recipe)
    assert submitted.stdout == "1\n"
    queued = served.status(1)
    assert (queued["state"], queued["name"], queued["algorithm"]) == ("queued", "recipe", "grpo")
    assert queued["working_directory"] == str(served.work)
    assert "node" in queued["reason"] and queued["reason"] in submitted.stderr
    assert queued["reason"][:40] in served.run("jobs").stdout

    follower = served.start("logs", 1, "-f")
    served.start_agent("a")
    waited = served.run("wait", 1)
    finished = served.status(1)
    assert (finished["state"], finished["step"], finished["last_step"]) == ("finished", 3, 3)
    assert waited.stdout == "" and finished["model_folder"] in waited.stderr
    assert (Path(finished["model_folder"]) / "model.safetensors").exists()
    assert finished["log_folder"] == str(served.work / "logs" / "exp_001")
    last_line = read_lines(Path(finished["log_folder"]) / "metrics.jsonl")[-1]
    assert finished["metrics"]["train/reward"] == last_line["train/reward"]

    log = served.log(1)
    assert log.count(" s/step") == 3 and follower.finish().stdout == log
    stamped = served.run("logs", 1, "--timestamps").stdout
    assert re.subn(r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d  ", "", stamped) == (log, log.count("\n"))
    assert re.search(r"(?m)^State +finished\n(.*\n)*Step +3/3$", served.run("status", 1).stdout)
    assert served.run("status", 1, "--field", "log_folder").stdout == finished["log_folder"] + "\n"
    assert "log_folder" in served.run("status", 1, "--field", "folder", exit_status=2).stderr
    assert "finished" in served.run("resume", 1, exit_status=2).stderr


def test_a_cancelled_job_resumes_to_the_unbroken_weights(served, tiny_llama, tmp_path):
    served.start_agent("a", devices=2)
    length = ("grpo.max_num_steps=40", "checkpointing.save_period=1000", "grpo.val_period=1000")
    served.submit(write_job(tmp_path / "unbroken", tiny_llama, "grpo", 1), *length)
    job = served.submit(write_job(tmp_path / "broken", tiny_llama, "grpo", 1), *length)
    served.wait_for_step(job, 1)
    served.run("cancel", job)
    assert f"reins resume {job}" in served.run("wait", job, exit_status=1).stderr
    cancelled = served.status(job)
    assert cancelled["state"] == "cancelled" and 0 < cancelled["step"] == cancelled["checkpoint_step"] < 40

    resumed = served.run("resume", job, "--wait")
    assert resumed.stderr.count(" s/step") == 40 - cancelled["step"]
    assert served.log(job).count(" s/step") == 40
    served.run("wait", 1)
    assert_same_end(tmp_path / "broken", tmp_path / "unbroken")


def test_a_job_stops_for_its_deadline_and_resumes(served, tiny_recipe):
    save_by = time.time() + 3
    job = served.submit(tiny_recipe, "--save-by", save_by)
    wait_until(lambda: time.time() > save_by, "the deadline")
    served.start_agent("a")
    assert "deadline" in served.run("wait", job, exit_status=1).stderr
    stopped = served.status(job)
    assert (stopped["state"], stopped["checkpoint_step"]) == ("deadline", 1)

    served.run("resume", job)
    served.run("wait", job)
    assert [steps_in(folder) for folder in served.status(job)["log_folders"]] == [[1], [2, 3]]


def test_starts_jobs_by_priority_and_then_by_age(served, tiny_recipe):
    priorities = {"low": -5, "old": 0, "high": 7, "young": 0, "dropped": 9}
    jobs = {
        name: served.submit(tiny_recipe, "grpo.max_num_steps=1", *own(name), "--priority", priority)
        for name, priority in priorities.items()
    }
    served.run("cancel", jobs.pop("dropped"))
    served.start_agent("a")
    for job in jobs.values():
        served.run("wait", job)
    ran = sorted((job for job in served.jobs().values() if job["attempts"]), key=lambda job: job["started_at"])
    assert [job["name"] for job in ran] == ["high", "old", "young", "low"]


def test_runs_jobs_side_by_side_and_says_why_others_wait(served, tiny_recipe):
    served.start_agent("a", devices=2)
    first = served.submit(tiny_recipe, *ENDLESS, *own("first"))
    twin = served.submit(tiny_recipe, *ENDLESS, *own("first"))
    gpu = served.submit(tiny_recipe, NEEDS_A_GPU, *own("gpu"))
    second = served.submit(tiny_recipe, *ENDLESS, *own("second"))
    third = served.submit(tiny_recipe, *own("third"))
    for job in (first, second):
        served.wait_for_step(job, 1)
    assert {device["job"] for device in served.nodes()["a"]["devices"]} == {first, second}
    assert re.search(rf"(?m)^a +ready .* 2/2 .* {first},{second}$", served.run("nodes").stdout)
    jobs = served.jobs()
    assert [jobs[job]["state"] for job in (twin, gpu, third)] == ["queued"] * 3
    assert f"job {first}" in jobs[twin]["reason"] and "checkpoint" in jobs[twin]["reason"]
    assert "GPU" in jobs[gpu]["reason"]
    assert "other jobs" in jobs[third]["reason"]

    end(served, second)
    served.run("wait", third)
    assert served.status(first)["state"] == "running"
    end(served, twin, first)
    wait_until(lambda: not served.worker_pids(), "the workers to end")


def test_a_job_moves_when_its_node_is_drained_or_leaves(served, tiny_recipe):
    def wait_for_a_step_on(node: str) -> None:
        step = served.wait_for_job(job, lambda status: nodes_of(status) == [node], f"it moved to {node}")["step"]
        served.wait_for_step(job, step + 1)

    served.start_agent("a")
    job = served.submit(tiny_recipe, *ENDLESS, "++checkpointing.save_period=1000000")
    wait_for_a_step_on("a")
    leaver = served.start_agent("b")
    served.run("drain", "a")
    wait_for_a_step_on("b")
    assert served.nodes()["a"]["state"] == "drained"

    leaver.process.send_signal(signal.SIGTERM)
    leaver.finish()
    assert "no node that is ready" in served.wait_for_state(job, "queued")["reason"]
    assert list(served.nodes()) == ["a"]
    assert "ready" in served.run("drain", "a", "--undo").stderr
    wait_for_a_step_on("a")
    end(served, job)

    status = served.status(job)
    assert (status["attempts"], status["restarts"]) == (3, 0)
    steps = [step for folder in status["log_folders"] for step in steps_in(folder)]
    assert steps == list(range(1, len(steps) + 1))
    assert "nowhere" in served.run("drain", "nowhere", exit_status=2).stderr


def test_a_retried_submit_makes_one_job(served, tiny_recipe):
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: served.submit(tiny_recipe, "--key", "nightly"), range(3))) == {1}
    served.restart_controller()
    assert served.submit(tiny_recipe, "--key", "nightly") == 1
    assert "key" in served.run("submit", tiny_recipe, *ENDLESS, "--key", "nightly", exit_status=2).stderr
    assert [served.submit(tiny_recipe) for _ in range(2)] == [2, 3]


def test_submit_refuses_bad_input_and_queues_nothing(served, tiny_recipe):
    tomorrow = time.time() + 86400
    for arguments, named in [
        (["++grpo.max_num_stepz=1"], "max_num_steps"),
        (["policy.model_name=./nowhere"], "nowhere"),
        (["grpo.num_prompts_per_step=400"], "num_prompts_per_step"),
        (["--priority", "1001"], "--priority"),
        (["--priority", "high"], "--priority"),
        (["--save-by", "3600"], "--save-by"),
        (["--save-by", "nan"], "--save-by"),
        (["--save-by", tomorrow, "++checkpointing.enabled=false"], "checkpointing.enabled"),
        (["--env", "HOME"], "HOME"),
        (["--env", "CUDA_VISIBLE_DEVICES"], "CUDA_VISIBLE_DEVICES"),
        (["--env", "NEVER_SET"], "NEVER_SET"),
        (["--env", f"MINE={TOKEN}"], "export MINE"),
        (["--name", "x" * 100_000], "name"),
    ]:
        refused = served.run("submit", tiny_recipe, *arguments, exit_status=2)
        assert refused.stdout == "" and named in refused.stderr and TOKEN not in refused.stderr
    assert served.jobs() == {}
    for command in ("status", "logs", "wait", "cancel", "resume"):
        assert "7" in served.run(command, 7, exit_status=2).stderr
    assert "seven" in served.run("status", "seven", exit_status=2).stderr


def test_a_job_that_fails_on_bad_input_exits_2_and_resumes_once_mended(served, tiny_recipe, tiny_llama):
    served.start_agent("a")
    failed = served.run("submit", tiny_recipe, "policy.model_name=./later", "--config-only", "--wait", exit_status=2)
    assert failed.stdout == "1\n" and "later" in failed.stderr
    assert "reins resume 1" in served.run("wait", 1, exit_status=2).stderr
    assert served.status(1)["attempts"] == 1
    (served.work / "later").symlink_to(tiny_llama)
    served.run("resume", 1, "--wait")


def test_a_job_gets_the_recorded_variables_and_no_others(served, tiny_recipe):
    served.start_agent("a", HOME="/node", NCCL_DEBUG="of the node", NODES_OWN="kept")
    passed = dict.fromkeys(["HF_X", "NCCL_DEBUG", "WANDB_X", "MLFLOW_X", "PYTHONPATH", "ONE", "TWO"], "a=b c")
    passed["PATH"] = os.environ["PATH"] + ":/mine"
    # For the job's downloads. Reins's own connections must not try it.
    passed["https_proxy"] = f"http://127.0.0.1:{free_ports(1)[0]}"
    withheld = dict.fromkeys(["HOME", "CUDA_VISIBLE_DEVICES", "OTHER"], "mine")
    job = served.submit(tiny_recipe, "--env", "ONE", *ENDLESS, "--env", "TWO", **passed, **withheld)
    served.wait_for_step(job, 1)
    (driver,), (worker,) = served.driver_pids(), served.worker_pids()
    for pid in (driver, worker):
        seen = dict(entry.split("=", 1) for entry in Path(f"/proc/{pid}/environ").read_text().split("\0")[:-1])
        assert seen.items() >= (passed | {"HOME": "/node", "NODES_OWN": "kept"}).items()
        assert not seen.items() & withheld.items()
    end(served, job)


def test_the_hub_token_reaches_the_job_and_nothing_that_is_shown_or_saved(served, tiny_recipe, tiny_llama, hub):
    hub.files, hub.gated = files_in(tiny_llama), True
    served.start_agent("a")
    recipe = (tiny_recipe, f"policy.model_name={NAME}", "--config-only", "--wait")
    variables = hub.environment(HF_TOKEN=TOKEN, HF_HUB_CACHE=str(hub.home / "hub"))
    shown = [served.run("submit", *recipe, **variables)]
    # Submit opened no model, so these were the job's.
    assert {request.authorization for request in hub.requests if request.server == "endpoint"} == {f"Bearer {TOKEN}"}

    # An error that quotes the token.
    quoting = ("policy.model_name=./${oc.env:HF_TOKEN}", "--config-only", "--wait")
    shown.append(served.run("submit", tiny_recipe, *quoting, exit_status=2, **variables))
    commands = ["jobs", "jobs --json", "nodes --json"]
    commands += [command.format(job) for job in (1, 2) for command in ("logs {}", "status {}", "status {} --json")]
    shown += [served.run(*command.split()) for command in commands]
    assert not [result.args for result in shown if TOKEN in result.stdout + result.stderr]
    assert not [words for words in served.processes().values() if TOKEN in " ".join(words)]
    holders = [served.folder / name for name, content in files_in(served.folder).items() if TOKEN.encode() in content]
    assert all(path.name.startswith("jobs.sqlite") for path in holders)
    for path in served.state.iterdir():
        assert stat.S_IMODE(path.stat().st_mode) == 0o600, path


def test_fetch_lets_a_job_run_with_no_hub(launch, tiny_recipe, tiny_llama, hub):
    hub.files = files_in(tiny_llama)
    recipe = (tiny_recipe, f"policy.model_name={NAME}", "grpo.max_num_steps=1")
    variables = hub.environment(HF_HUB_CACHE=str(hub.home / "hub"))
    launch("run", *recipe, HF_HUB_OFFLINE="1", **variables).finish(2)
    folder = launch("fetch", *recipe, **variables).finish().stdout.removeprefix("Model: ").strip()
    assert files_in(Path(folder)) == hub.files
    hub.requests.clear()
    launch("run", *recipe, HF_HUB_OFFLINE="1", **variables).finish()
    assert hub.requests == []


def test_commands_need_the_right_credentials(served, tiny_recipe, tmp_path):
    right = json.loads(served.credentials.read_text())
    assert right["address"].startswith("127.0.0.1:")
    wrong = tmp_path / "wrong.json"
    for token in ("0" * 64, right["page_token"]):
        wrong.write_text(json.dumps(right | {"token": token}))
        for command in (["submit", tiny_recipe], ["jobs"], ["wait", 1]):
            assert "credentials" in served.run(*command, "--credentials", wrong, exit_status=2).stderr
    wrong.write_text("{")
    for file in (wrong, tmp_path / "absent.json"):
        assert str(file) in served.run("jobs", REINS_CREDENTIALS=str(file), exit_status=2).stderr
    assert "REINS_CREDENTIALS" in served.run("jobs", REINS_CREDENTIALS="", exit_status=2).stderr
    assert (
        served.run("jobs", "--json", "--credentials", served.credentials, REINS_CREDENTIALS=str(wrong)).stdout == "[]\n"
    )


def test_names_stay_text_in_aligned_tables(served, tiny_recipe):
    names = ["plain", "\x1b[2J\r\n9  forged\u009b\u202e", "模型", os.fsdecode(b"caf\xe9"), "long" * 20]
    for name in names:
        served.submit(tiny_recipe, "--name", name)
    outputs = [served.run(*command).stdout for command in (["jobs"], ["jobs", "--json"], ["status", 2])]
    assert all(line.isprintable() for output in outputs for line in output.split("\n"))
    header, *rows = outputs[0].replace("模型", "wide").splitlines()
    assert [row.index("queued") for row in rows] == [header.index("STATE")] * len(names)
    assert r"\x1b[2J\r\n9" in outputs[0]
    assert [job["name"] for job in served.jobs().values()] == [name.replace("\udce9", "\ufffd") for name in names[::-1]]


def test_lists_the_newest_jobs_and_those_that_run(served, tiny_recipe):
    for _ in range(102):
        served.submit(tiny_recipe, "--config-only", *ENDLESS)
    served.start_agent("a")
    served.wait_for_state(1, "running")
    listed = served.run("jobs")
    assert [int(row.split()[0]) for row in listed.stdout.splitlines()[1:]] == [*range(102, 2, -1), 1]
    assert "--all" in listed.stderr
    everything = served.run("jobs", "--all", "--json")
    assert [job["id"] for job in json.loads(everything.stdout)] == list(range(102, 0, -1))
    assert everything.stderr == ""
