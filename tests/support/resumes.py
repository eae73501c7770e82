"""Jobs of every algorithm that are launched again and again, to compare with the same job run in one go."""

import contextlib
import json
import os
import random
import signal
import time
from pathlib import Path

from tests.support.devices import DEVICE
from tests.support.launches import NO_RESTARTS, files_in, read_lines

DYNAMIC_SAMPLING = {
    "use_dynamic_sampling": True,
    "dynamic_sampling_max_gen_batches": 99,
    "num_generations_per_prompt": 12,
}
LORA = {"dtensor_cfg": {"lora_cfg": {"enabled": True, "dim": 4, "dropout": 0.2}}}

# A name, to the algorithm and what its own section and the policy's add.
VARIANTS = {
    "grpo": ("grpo", {}, {}),
    "grpo-dynamic-sampling": ("grpo", DYNAMIC_SAMPLING, {}),
    "grpo-lora": ("grpo", {}, LORA),
    "ppo": ("ppo", {"ppo_epochs": 2, "policy_training_start_step": 1}, {}),
    "distillation": ("distillation", {"topk_logits_k": 8}, {}),
    "sft": ("sft", {}, {}),
    "sft-lora": ("sft", {}, LORA),
    "dpo": ("dpo", {}, {}),
    "rm": ("rm", {}, {}),
    "rm-lora": ("rm", {}, LORA),
}

STEPS_PER_EPOCH = 2


def write_job(folder: Path, model: Path, variant: str, steps: int) -> Path:
    """Everything that a resume could lose is in play: shuffling, sampling, a schedule, a reference and validation."""
    algorithm, own, policy = VARIANTS[variant]
    pairs = algorithm in ("dpo", "rm")
    rows = [
        {"prompt": f"Say {d}", "chosen": d, "rejected": "no"} if pairs else {"input": f"Say {d}", "output": d}
        for d in "13579"
    ]
    folder.mkdir(exist_ok=True)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {
        "dataset_name": "BinaryPreferenceDataset" if pairs else "ResponseDataset",
        "data_path": str(folder / "rows.jsonl"),
    }
    trained = {
        "model_name": str(model),
        "train_global_batch_size": 2,
        "optimizer": {"name": "torch.optim.AdamW", "kwargs": {"lr": 1e-3}},
        "scheduler": {"name": "torch.optim.lr_scheduler.LinearLR", "kwargs": {"start_factor": 0.1, "total_iters": 10}},
    }
    recipe = {
        algorithm: {"max_num_steps": steps, "max_num_epochs": 999, "val_period": 2, "val_at_start": True},
        "policy": trained | {"max_total_sequence_length": 64} | policy,
        "data": {"train": data, "validation": data},
        "checkpointing": {"checkpoint_dir": str(folder / "checkpoints"), "save_period": 1, "keep_top_k": 1},
        "logger": {"log_dir": str(folder / "logs")},
        "cluster": {"device": DEVICE},
    }
    if algorithm in ("grpo", "ppo", "distillation"):
        recipe[algorithm] |= {"num_prompts_per_step": 2, "num_generations_per_prompt": 24}
        trained["train_global_batch_size"] = 24
        recipe["policy"] |= {"train_global_batch_size": 24, "generation": {"max_new_tokens": 24}}
        recipe["env"] = {"math": {"math_verify_impl": "last_number"}}
    if algorithm == "ppo":
        recipe["value"] = trained
    if algorithm == "distillation":
        recipe["teacher"] = {"model_name": str(model), "hf_config_overrides": {"rms_norm_eps": 0.01}}
    recipe[algorithm] |= own
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return folder / "recipe.yaml"


def history(folder: Path) -> dict[int, dict]:
    """Every launch's metrics but the timings. A step that was taken twice must have given the same both times."""
    steps = {}
    for path in sorted(folder.glob("logs/exp_*/metrics.jsonl")):
        for line in read_lines(path):
            metrics = {name: value for name, value in line.items() if name.startswith(("train/", "validation"))}
            assert steps.setdefault(line["step"], metrics) == metrics
    return steps


def statuses(folder: Path) -> list[dict]:
    return [json.loads(path.read_text()) for path in sorted(folder.glob("logs/exp_*/status.json"))]


def outcomes(folder: Path) -> list[str]:
    return [status["status"] for status in statuses(folder)]


def assert_same_end(folder: Path, unbroken: Path) -> None:
    assert history(folder) == history(unbroken)

    def state(root):
        files = files_in(root / "checkpoints")
        # These name the folder, the process or the time.
        skipped = (".lock", "latest_checkpoint_status.json", "manifest.json", "config.yaml")
        return {name: hash(content) for name, content in files.items() if Path(name).name not in skipped}

    def model(root):
        status = json.loads((root / "checkpoints" / "latest_checkpoint_status.json").read_text())
        return {name: hash(content) for name, content in files_in(Path(status["model_folder"])).items()}

    assert state(folder) == state(unbroken)
    assert model(folder) == model(unbroken) != {}


def kill_at_a_random_moment(run, folder: Path, chance: random.Random, moment: str) -> bool:
    """Returns whether the kill came before the job's end."""

    def wait_for(condition):
        while not condition() and run.process.poll() is None:
            time.sleep(0.0005)

    if moment == "start":
        time.sleep(chance.uniform(0, 1))
    else:
        steps = chance.randint(1, 4)
        wait_for(lambda: run.stderr.count("s/step") >= steps)
        if moment == "save":
            wait_for(lambda: any(folder.glob("checkpoints/tmp_step_*")))
        time.sleep(chance.uniform(0, 0.01 if moment == "save" else 0.2))
    pids = run.live_pids()
    # The whole job, as a scheduler kills it, or any one of its processes.
    with contextlib.suppress(ProcessLookupError):
        os.kill(chance.choice([-run.process.pid, *sorted(pids)]), signal.SIGKILL)
    exit_status = run.finish(None).process.returncode
    assert exit_status in (0, -signal.SIGKILL) or "killed by SIGKILL" in run.stderr, run.stderr
    return exit_status != 0


def assert_survives_kills(launch, folder: Path, model: Path, variant: str, moments: list[str], seed: int) -> None:
    steps = 12
    chance = random.Random(seed)
    launch("run", write_job(folder / "unbroken", model, variant, steps)).finish()
    moments = moments.copy()
    for attempt in range(20 * len(moments)):
        job = folder / f"killed{attempt}"
        recipe = write_job(job, model, variant, steps)
        while moments and kill_at_a_random_moment(launch("run", recipe, NO_RESTARTS), job, chance, moments[0]):
            del moments[0]
        assert "damaged" not in launch("run", recipe).finish().stderr
        assert_same_end(job, folder / "unbroken")
        if not moments:
            return
    raise AssertionError("the job always ended before it was killed")
