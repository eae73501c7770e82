"""Fills model folders that hold only a config.json with random bfloat16 weights and the synthetic tokenizer."""

import argparse
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from bench.suite import synthetic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("folders", type=Path, nargs="+")
    arguments = parser.parse_args()
    end, pad = (synthetic.SPECIAL_TOKENS.index(token) for token in (synthetic.END, synthetic.PAD))
    torch.manual_seed(0)
    for folder in arguments.folders:
        config = AutoConfig.from_pretrained(folder, bos_token_id=None, eos_token_id=end, pad_token_id=pad)
        with torch.device(arguments.device):
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(folder)
        synthetic.write_tokenizer(folder, config.vocab_size)


if __name__ == "__main__":
    main()
