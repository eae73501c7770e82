"""`reins check`, through the command line."""

import json
import re
import subprocess

import pytest

from tests.support.paths import ROOT

RECIPE = """
grpo: {num_prompts_per_step: 2, num_generations_per_prompt: 4}
policy:
  model_name: model
  train_micro_batch_size: 4
  tokenizer: {name: "${policy.model_name}", chat_template: null}
data:
  train: {dataset_name: ResponseDataset, data_path: rows.jsonl, split_validation_size: 3}
"""
PAIRS = ["data.train={dataset_name:BinaryPreferenceDataset,prompt_key:input,chosen_key:output,rejected_key:wrong}"]


@pytest.fixture
def check(build_dir):
    def run(*arguments):
        return subprocess.run([build_dir / "bin/reins", "check", *arguments], capture_output=True, text=True, cwd=ROOT)

    return run


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    return tmp_path / "recipe.yaml"


@pytest.fixture
def job(recipe):
    """The recipe with its data, and a model that has no weights."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({character: i for i, character in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    model = recipe.parent / "model"
    model.mkdir()
    tokenizer.save(str(model / "tokenizer.json"))
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    (model / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 256, **sizes}))
    rows = (json.dumps({"input": f"{i} + 1?", "output": str(i + 1), "wrong": str(i)}) for i in range(10))
    (recipe.parent / "rows.jsonl").write_text("\n".join(rows))
    return recipe


def test_config_only_opens_no_model_and_lists_idle_keys_once(check, recipe):
    result = check(recipe, "--config-only")
    assert result.returncode == 0, result.stderr
    assert (result.stdout + result.stderr).count("policy.train_micro_batch_size") == 1


def test_json_is_the_resolved_config_alone(check, recipe):
    result = check(recipe, "policy.model_name=other", "policy.optimizer.kwargs.lr=1e-6", "--json")
    assert result.returncode == 0, result.stderr
    policy = json.loads(result.stdout)["policy"]
    assert policy["tokenizer"]["name"] == "other"
    assert policy["optimizer"]["kwargs"]["lr"] == 1e-6


def test_json_shows_a_refused_recipe_too(check, recipe):
    result = check(recipe, "++policy.draft.enabled=true", "--json")
    assert result.returncode == 2
    assert json.loads(result.stdout)["policy"]["draft"]["enabled"] is True
    assert "policy.draft.enabled=false" in result.stderr


def test_a_job_is_described_without_its_weights(check, job):
    result = check(job)
    assert result.returncode == 0, result.stderr
    for fact in ["7 training rows and 3 validation rows", "Steps: 3", "80 GB H100", "bfloat16", "an estimate"]:
        assert fact in result.stdout

    on_cpu = check(job, "cluster.device=cpu").stdout
    assert "float32" in on_cpu
    assert "H100" not in on_cpu


@pytest.mark.parametrize(
    ("overrides", "facts"),
    [
        (["ppo={num_prompts_per_step:2}"], ["Value model:", "each of 2 prompts x 16 responses"]),
        (["distillation={num_prompts_per_step:2}", "teacher.model_name=${policy.model_name}"], ["Teacher:"]),
        (["sft={}", "policy.dtensor_cfg.lora_cfg.enabled=true"], ["LoRA trains", "2 conversations", "(generation 0,"]),
        (["dpo={}", *PAIRS], ["each of 2 pairs", "(generation 0,"]),
        (["rm={}", *PAIRS], ["each of 2 pairs", "scoring 0,"]),
    ],
)
def test_every_training_algorithm_is_described(check, job, overrides, facts):
    result = check(job, "~grpo", "policy={train_global_batch_size:2,max_total_sequence_length:64}", *overrides)
    assert result.returncode == 0, result.stderr
    for fact in ["7 training rows and 3 validation rows", "Step time", *facts]:
        assert fact in result.stdout


def test_an_evaluation_is_described(check, job):
    job.write_text("""
eval: {num_tests_per_prompt: 3}
generation: {model_name: model, temperature: 1}
tokenizer: {chat_template: null}
data: {dataset_name: rows.jsonl, problem_key: input, solution_key: output}
""")
    result = check(job)
    assert result.returncode == 0, result.stderr
    for fact in ["10 prompts x 3 responses", "Time for 10 prompts", "training 0)"]:
        assert fact in result.stdout


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("data.train.input_key=question", "rows.jsonl:1"),
        ("checkpointing.metric_name=val:acuracy", "val:accuracy"),
        ("policy.hf_config_overrides.hidden_act=gelu", "gelu"),
        ("policy.hf_config_overrides={intermediate_size:1000000,num_hidden_layers:80}", "GiB"),
    ],
)
def test_a_job_that_cannot_run_exits_with_2(check, job, override, cause):
    result = check(job, override)
    assert result.returncode == 2
    assert cause in result.stderr
    assert "is valid" not in result.stdout


@pytest.mark.parametrize(("name", "floor"), [("short", 4.28), ("long", 19.6), ("context", 1.36)])
def test_the_benchmarks_fit_an_h100(check, name, floor):
    result = check(f"configs/bench/{name}.yaml")
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"at least (\S+) s", result.stdout)[1]) == floor


def figure_after(words, text):
    return float(re.search(rf"{words} +(\S+)", text)[1])


@pytest.mark.parametrize(("name", "seconds", "gib"), [("short", 6.04, 57), ("long", 26.9, 60), ("context", 2.26, 72)])
def test_the_estimates_agree_with_the_measured_benchmarks(check, name, seconds, gib):
    text = check(f"configs/bench/{name}.yaml").stdout
    assert figure_after("an estimate: about", text) == pytest.approx(seconds, rel=0.1)
    assert figure_after("likely peak", text) == pytest.approx(gib, rel=0.05)


def test_separate_generators_have_a_plan_of_their_own(check):
    placement = "policy.generation.colocated={enabled:false,resources:{num_nodes:1}}"
    arguments = ("configs/bench/long.yaml", "cluster={num_nodes:3,gpus_per_node:4}", placement)
    result = check(*arguments, "grpo.async_grpo.enabled=true")
    assert result.returncode == 0, result.stderr
    assert "Layout: policy tensor 1 x data 8; separate generators tensor 1 x data 4\n" in result.stdout
    for fact in ["Memory of each trainer", "Memory of each generator", "sending weights", "beside the rest", "GB/s"]:
        assert fact in result.stdout


def test_the_median_response_can_be_given(check, job):
    assert "responses of median 77 " in check(job, "--median-response", "77").stdout
    for wrong in ["0", "many"]:
        result = check(job, "--config-only", "--median-response", wrong)
        assert result.returncode == 2
        assert "--median-response" in result.stderr


def test_a_job_that_does_not_fit_passes_with_the_overrides_that_it_is_given(check):
    arguments = ("configs/bench/short.yaml", "bench.model={hidden_size:6144,num_attention_heads:48}")
    refused = check(*arguments)
    assert refused.returncode == 2
    assert check(*arguments, *refused.stderr.partition("It fits if you add:")[2].split()).returncode == 0


@pytest.mark.parametrize(
    ("name", "model", "layout"),
    [
        ("ppo-qwen2.5-1.5b-gsm8k-1n8g-megatron", "qwen2.5-1.5b", "2 x context 2 x data 2; value tensor 2 x data 4"),
        ("ppo-dsr1-7b-math-8n8g-megatron", "qwen2.5-7b", "4 x context 2 x data 8; value tensor 2 x data 32"),
    ],
)
def test_the_flagship_recipes_fit_with_their_own_sizes(check, job, public_data, name, model, layout):
    folder = job.parent / "model"
    (folder / "config.json").write_bytes((public_data / "models" / model / "config.json").read_bytes())
    examples = public_data / "nemo-configs/examples"
    result = check(
        examples / f"configs/recipes/llm/{name}.yaml",
        *(f"{role}={{model_name:{folder},tokenizer:{{name:{folder}}}}}" for role in ["policy", "value"]),
        *(
            f"data.{part}={{dataset_name:gsm8k,data_path:{public_data}/gsm8k/{split}.jsonl}}"
            for part, split in [("train", "train"), ("validation", "test")]
        ),
        *("policy.tokenizer.chat_template=null", "data.default.system_prompt_file=null"),
    )
    assert result.returncode == 0, result.stderr
    assert f"Layout: policy tensor {layout}" in result.stdout
    assert "a colocated generator reads the policy's own weights" in result.stdout


def test_every_shipped_recipe_is_valid_and_has_no_idle_key(check):
    for file in (ROOT / "configs").rglob("*.yaml"):
        assert check(file, "--config-only").stdout == f"{file} is valid.\n"


def test_a_recipe_that_names_a_hub_data_set_is_valid_without_its_data(check, job, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    arguments = (job, "~data.train.data_path", "data.train.dataset_name=DeepScaler")
    config_only, whole = check(*arguments, "--config-only"), check(*arguments)
    assert (config_only.returncode, whole.returncode) == (0, 2)
    assert "agentica-org/DeepScaleR-Preview-Dataset" in whole.stderr and "reins fetch" in whole.stderr
