"""Fixtures that several parity tests share."""

from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def smollm2_text() -> Path:
    """A folder with SmolLM2's real tokenizer and chat template. Skips the test where they cannot be had."""
    from huggingface_hub import hf_hub_download

    try:
        names = ["config.json", "tokenizer.json", "tokenizer_config.json"]
        paths = [hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name) for name in names]
    except OSError as error:
        pytest.skip(f"cannot download SmolLM2's tokenizer: {error}")
    return Path(paths[0]).parent
