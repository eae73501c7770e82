"""A hub with tiny stand-ins for the models and data sets that the manual names. Any other name is unknown to it."""

import json
import re
import threading
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tests.support.hubs import Files, Hub, parquet
from tests.support.launches import files_in
from tests.support.paths import ROOT

# By the pattern of a real name: the architecture, and the chat template's file in the public data.
MODELS = {
    r"HuggingFaceTB/SmolLM2-(135M|360M|1\.7B)(-Instruct)?": ("LlamaForCausalLM", None),
    r"HuggingFaceTB/SmolVLM2-(256M-Video|500M-Video|2\.2B)-Instruct": ("SmolVLMForConditionalGeneration", None),
    r"Qwen/Qwen2\.5-(0\.5|1\.5|3|7|14|32|72)B(-Instruct)?": ("Qwen2ForCausalLM", "qwen2_5.jinja"),
    r"Qwen/Qwen3-(0\.6|1\.7|4|8|14|32)B": ("Qwen3ForCausalLM", "qwen3.jinja"),
    r"Skywork/Skywork-Reward-V2-Qwen3-0\.6B": ("Qwen3ForSequenceClassification", "qwen3.jinja"),
    r"meta-llama/Llama-3\.(1-8|2-1|2-3)B(-Instruct)?": ("LlamaForCausalLM", None),
}
GATED = "meta-llama/"
# The format of SmolLM2 and Qwen. It also serves where the public data is absent.
CHAT_ML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ROWS = {"train": 400, "test": 32}


def sums(count: int) -> list[tuple[str, int]]:
    return [(f"What is {row // 20} + {row % 20}?", row // 20 + row % 20) for row in range(count)]


def gsm8k(_: Path) -> Files:
    subset = {"config_name": "main", "data_files": [{"split": split, "path": f"main/{split}-*"} for split in ROWS]}
    files = {"README.md": f"---\nconfigs: {json.dumps([subset])}\n---\n".encode()}
    for split, count in ROWS.items():
        rows = [{"question": question, "answer": f"Add them.\n#### {answer}"} for question, answer in sums(count)]
        files[f"main/{split}-00000-of-00001.parquet"] = parquet(rows)
    return files


def clevr(folder: Path) -> Files:
    from tests.support.vision_task import write_pictures

    (folder / "data").mkdir()
    write_pictures(folder / "data/train-00000-of-00001.parquet", rows=32, seed=0)
    return files_in(folder)


DATA_SETS = {
    "openai/gsm8k": gsm8k,
    "MMInstruction/Clevr_CoGenT_TrainA_70K_Complex": clevr,
    "MMInstruction/Clevr_CoGenT_ValA": clevr,
}


def favour_short_numbers(model, tokenizer) -> None:
    """Random weights would write to the length limit, and never be right. These write a few digits, and stop."""
    for table in (model.get_input_embeddings(), model.get_output_embeddings()):
        if table is not None:
            column = table.weight.data[:, 0].fill_(1)
            column[tokenizer.convert_tokens_to_ids(list("0123456789"))] = 3
            column[tokenizer.eos_token_id] = 3.3


@dataclass
class StandInHub(Hub):
    folder: Path
    templates: Path
    made: dict[object, Files] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def model(self, name: str) -> Files | None:
        kind = next((kind for pattern, kind in MODELS.items() if re.fullmatch(pattern, name)), None)
        return kind and self._once(kind, lambda folder: self._make_model(folder, *kind))

    def dataset(self, name: str) -> dict[str, Files] | None:
        return {"main": self._once(name, DATA_SETS[name])} if name in DATA_SETS else None

    def is_gated(self, name: str) -> bool:
        return name.startswith(GATED)

    def _once(self, key, make) -> Files:
        with self.lock:
            if key not in self.made:
                folder = self.folder / str(len(self.made))
                folder.mkdir(exist_ok=True)
                self.made[key] = make(folder)
            return self.made[key]

    @cached_property
    def _vocabulary(self):
        """It knows the recipes' prompts and common words, so that they fit the recipes' limits as real ones do."""
        from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=2048,
            special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        files = [*ROOT.glob("configs/prompts/*"), *ROOT.glob("examples/*.txt"), *self.templates.glob("qwen2_5.jinja")]
        texts = [file.read_text() for file in sorted(files)] + [CHAT_ML, "What is"]
        tokenizer.train_from_iterator([*texts * 20, (ROOT / "LICENSE").read_text()], trainer)
        return tokenizer

    def _make_model(self, folder: Path, architecture: str, template: str | None) -> Files:
        import torch
        import transformers

        model_class = getattr(transformers, architecture)
        if architecture.startswith("SmolVLM"):
            from tests.support.vision_task import describe_tiny_vlm

            config = describe_tiny_vlm(folder)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        else:
            published = template and self.templates / template
            tokenizer = transformers.PreTrainedTokenizerFast(
                tokenizer_object=self._vocabulary,
                eos_token="<|im_end|>",
                pad_token="<|endoftext|>",
                chat_template=published.read_text() if published and published.exists() else CHAT_ML,
            )
            tokenizer.save_pretrained(folder)
            config = model_class.config_class(
                vocab_size=len(tokenizer),
                hidden_size=32,
                intermediate_size=32,
                num_hidden_layers=1,
                num_attention_heads=2,
                num_key_value_heads=2,
                head_dim=16,
                max_position_embeddings=32768,
                tie_word_embeddings=True,
                bos_token_id=None,
                eos_token_id=tokenizer.eos_token_id,
                pad_token_id=tokenizer.pad_token_id,
                num_labels=1,
            )
        torch.manual_seed(0)
        model = model_class(config)
        favour_short_numbers(model, tokenizer)
        model.save_pretrained(folder)
        return files_in(folder)
