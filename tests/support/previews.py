"""Rows of data as `reins preview` shows them, for a model whose template writes all that it is given."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

TEMPLATE = "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}\n{{ m | tojson }}{% endfor %}"


@dataclass
class Previews:
    reins: Path
    folder: Path
    model: Path
    variables: dict[str, str] = field(default_factory=lambda: {"HF_HUB_OFFLINE": "1"})
    template: str = TEMPLATE

    def run(self, entry, algorithm="grpo", command=("preview", "--json", "--count=999"), **sections):
        """`entry` may be only its data_path."""
        entry = entry if isinstance(entry, dict) else {"data_path": entry}
        policy = {"model_name": self.model, "max_total_sequence_length": 64}
        recipe = {
            algorithm: {"val_period": 0, "val_at_start": False},
            "policy": policy | {"tokenizer": {"chat_template": self.template}},
            "data": {"train": {"dataset_name": "ResponseDataset"} | entry},
        }
        (self.folder / "job.yaml").write_text(json.dumps(recipe | sections, default=str))
        variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        variables |= {"HF_HOME": str(self.folder / "home")} | self.variables
        arguments = [self.reins, command[0], "job.yaml", *command[1:]]
        return subprocess.run(arguments, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=60)

    def rows(self, *arguments, **sections) -> list[dict]:
        """Without their places in the files."""
        result = self.run(*arguments, **sections)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) | {"data_location": None} for line in result.stdout.encode().splitlines()]

    def truths(self, *arguments, **sections) -> list[str]:
        return [row["ground_truth"] for row in self.rows(*arguments, **sections)]

    def refusal(self, *arguments, **sections) -> str:
        result = self.run(*arguments, **sections)
        assert result.returncode == 2, result.stderr
        return result.stderr


def numbered(*answers) -> list[dict]:
    return [{"input": f"Q{answer}", "output": str(answer)} for answer in answers]


def as_lines(rows) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()
