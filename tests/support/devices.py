"""Where a test's job runs. REINS_TEST_DEVICE=cuda moves it to a GPU, which all its workers then share."""

import os

DEVICE = os.environ.get("REINS_TEST_DEVICE", "cpu")
ON_GPU = DEVICE == "cuda"
SHARING = ("--share-gpus", "++cluster.memory_limit_gib=4") if ON_GPU else ()


def layout(ranks: int, tensor: int = 1, context: int = 1, of: str = "policy") -> list[str]:
    sizes = {"tensor": tensor, "context": context}
    return [f"++cluster.gpus_per_node={ranks}"] + [
        f"++{of}.dtensor_cfg.{k}_parallel_size={v}" for k, v in sizes.items()
    ]


def separate(generators: int, tensor: int) -> list[str]:
    return [
        "++policy.generation.colocated.enabled=false",
        f"++policy.generation.colocated.resources.gpus_per_node={generators}",
        f"++policy.generation.vllm_cfg.tensor_parallel_size={tensor}",
    ]
