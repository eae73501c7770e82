"""What a job costs besides its steps: starting, saving, and memory that grows."""

import itertools
import random
import statistics
import subprocess

from bench.suite import recipes
from bench.suite.process import CaseError
from bench.suite.session import POLICY, STEP_SECONDS, STUDENT, TIMING, Figures, Session, require
from bench.suite.synthetic import TEMPLATE_TOKENS_IN_PROMPT
from bench.suite.workloads import SHORT, Workload, fixed_lengths

LAUNCHES = 3
SAVE_PERIOD = 40
PAUSE = TIMING + "checkpointing"
MEMORY_STEPS = (10, 50, 100, 150, 200)
SETTLED_STEP = 50


def launch(session: Session) -> Figures:
    """From launch until every response of the first step has two tokens, which is later than its first token.

    That moment is when the step is logged, less the phases that follow generation.
    """
    workload = session.sized(SHORT)
    recipe = recipes.generating(session, "grpo", POLICY, workload, 1, {"max_new_tokens": 2})
    seconds = []
    for _ in range(LAUNCHES):
        job = session.train(recipe)
        with job.process:
            step = next(job.steps())
            rest = step[STEP_SECONDS] - step[TIMING + "generation"] - step[TIMING + "data_processing"]
            seconds.append(job.seconds_since_launch() - rest)
    return {"first_token_seconds": statistics.median(seconds), "each_launch_seconds": seconds}


def checkpoint(session: Session) -> Figures:
    """The pauses for a job's first save, and for one that follows once the first is on disk.

    Short rows bring the first save soon, and long ones then leave the disk its time. A stop asks for the second.
    """
    early, late = (session.sized(fixed_lengths(64, 4, tokens)) for tokens in (124, 1020))
    writer = session.writer()
    rows = itertools.chain(writer.chats(early, SAVE_PERIOD), writer.chats(late, SAVE_PERIOD))
    recipe = recipes.supervised(session, "sft", late, 2 * SAVE_PERIOD, rows)
    first = session.folder / "checkpoints" / f"step_{SAVE_PERIOD}"
    recipe["checkpointing"] = {"checkpoint_dir": first.parent, "save_period": SAVE_PERIOD, "keep_top_k": 1}
    figures: Figures = {}
    job = session.train(recipe)
    with job.process:
        for step in job.steps():
            if step["step"] == SAVE_PERIOD:
                figures["first_pause_seconds"], paused = step[PAUSE], job.seconds_since_launch()
            elif PAUSE in step:
                longest = max(figures["first_pause_seconds"], step[PAUSE])
                return figures | {"later_pause_seconds": step[PAUSE], "longest_pause_seconds": longest}
            elif figures and "write_seconds" not in figures and first.exists():
                figures["write_seconds"] = job.seconds_since_launch() - paused
                figures["checkpoint_bytes"] = sum(file.stat().st_size for file in first.rglob("*.safetensors"))
                job.process.ask_to_stop()
    raise CaseError("the job ended without a second save")


def memory(session: Session, workload: Workload) -> Figures:
    """Prompts have any length up to the workload's, and responses end by chance, so no two steps are alike."""
    workload = session.sized(workload)
    steps = 2 * MEMORY_STEPS[-1]  # So that the job is still there at the last reading.
    lengths = range(TEMPLATE_TOKENS_IN_PROMPT + 1, workload.prompt_tokens + 1)
    prompts = random.Random(0).choices(lengths, k=steps * workload.prompts)
    stops = recipes.stop_by_chance(session, workload)
    job = session.train(recipes.generating(session, "grpo", STUDENT, workload, steps, stops, prompts))
    readings: dict[str, list[float]] = {"host": [], "device": []}
    sizes = set()
    with job.process:
        for step in itertools.islice(job.steps(), MEMORY_STEPS[-1]):
            sizes.add(step["train/total_num_tokens"])
            if step["step"] in MEMORY_STEPS:
                readings["host"].append(job.process.resident_bytes())
                readings["device"].append(step["engine/peak_memory_bytes"] if session.options.tiny else _gpu_bytes())
    require(len(readings["host"]) == len(MEMORY_STEPS) and all(readings["host"]), "the job ended too soon")
    settled = MEMORY_STEPS.index(SETTLED_STEP)
    growth = {kind: 100 * (max(values[settled:]) / values[settled] - 1) for kind, values in readings.items()}
    return {
        "at_steps": MEMORY_STEPS,
        "settled_step": SETTLED_STEP,
        "bytes": readings,
        "growth_percent": growth,
        "largest_growth_percent": max(growth.values()),
        "different_step_sizes": len(sizes),
    }


def _gpu_bytes() -> int:
    """As the driver sees it, which counts graphs and libraries' plans as well as tensors."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.run(query, capture_output=True, check=True, timeout=30).stdout.split())) << 20
