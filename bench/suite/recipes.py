"""Recipes for `reins run`, on random weights and synthetic rows. None has a memory setting."""

from collections.abc import Iterable
from typing import Any

from bench.suite.session import POLICY, Session
from bench.suite.synthetic import FIRST_WORD_ID, Row, write_rows
from bench.suite.workloads import Workload

Recipe = dict[str, Any]

WHOLE_LENGTH = {"ignore_eos": True}


def stop_by_chance(session: Session, workload: Workload) -> Recipe:
    """Random weights draw all tokens about equally often, so a share of the vocabulary is a chance of stopping."""
    count = round(workload.stop_chance * session.shape(POLICY)["vocab_size"])
    return {"stop_token_ids": list(range(FIRST_WORD_ID, FIRST_WORD_ID + count))}


def supervised(session: Session, algorithm: str, workload: Workload, steps: int, rows: Iterable[Row]) -> Recipe:
    limit = workload.longest_sample + 1  # A conversation as long as the limit is masked.
    positions = max(limit, session.shape(POLICY)["max_position_embeddings"])
    return {
        algorithm: {"max_num_steps": steps},
        "policy": {
            "model_name": session.weights(POLICY),
            "hf_config_overrides": {"max_position_embeddings": positions},
            "train_global_batch_size": workload.prompts,
            "max_total_sequence_length": limit,
        },
        "data": {
            "shuffle": False,
            "add_generation_prompt": True,
            "train": {
                "dataset_name": "ResponseDataset" if algorithm == "sft" else "BinaryPreferenceDataset",
                "data_path": write_rows(session.folder / "rows.jsonl", rows),
            },
        },
    }


def generating(
    session: Session,
    algorithm: str,
    model: str,
    workload: Workload,
    steps: int,
    stops: Recipe,
    prompt_lengths: Iterable[int] | None = None,
) -> Recipe:
    rows = session.writer().questions(prompt_lengths or [workload.prompt_tokens] * workload.prompts * steps)
    return {
        algorithm: {
            "max_num_steps": steps,
            "num_prompts_per_step": workload.prompts,
            "num_generations_per_prompt": workload.generations,
        },
        "policy": {
            "model_name": session.weights(model),
            "max_total_sequence_length": workload.longest_sample,
            "generation": {"max_new_tokens": workload.cap, **stops},
        },
        "data": {
            "train": {
                "dataset_name": "ResponseDataset",
                "data_path": write_rows(session.folder / "rows.jsonl", rows),
                "input_key": "prompt",
                "output_key": "answer",
            }
        },
    }
