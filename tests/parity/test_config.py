"""Recipes against OmegaConf and Hydra, schedules against torch, and model shapes against transformers."""

import json
import math
import random
import re
import runpy
import shlex
import subprocess
from pathlib import Path
from statistics import NormalDist

import pytest
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from tests.support.paths import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:In the sequence")  # OmegaConf's, on an empty argument.

HERE = Path(__file__).resolve().parent
SHORT_RECIPE = {"grpo": {}, "policy": {"model_name": "m"}, "data": {"train": {"dataset_name": "arithmetic"}}}
RESOLVERS = {"add": lambda a, b: a + b, "mul": lambda a, b: a * b, "div": lambda a, b: a / b, "max": max}

# Short names for nemo_refusals.txt, and the words of the message that each stands for.
REASONS = {
    "fp8": "FP8",
    "nvfp4": "NVFP4 and other quantization",
    "experts": "mixtures of experts",
    "cross-tokenizer": "cross-tokenizer distillation",
    "audio": "audio is not implemented",
    "video": "video is not implemented",
    "async_rl": "asynchronous training is set by",
    "processor": "other processors are not implemented",
}

# Where a default is not the exemplar's value, as docs/config.md says.
OWN_DEFAULTS = {
    *("value_loss_fn.scale", "value_loss_fn.cliprange", "env.math.math_verify_impl"),  # NeMo RL's, for an absent key.
    *("policy.precision", "generation.vllm_cfg.precision", "generation.top_k", "data.max_input_seq_length"),
    *("policy.tokenizer.chat_template", "logger.tensorboard_enabled", "logger.num_val_samples_to_print"),
    *("cluster.gpus_per_node", "data.validation.repeat"),
}


class Refused(Exception):
    pass


@pytest.fixture(scope="module")
def probe(build_dir):
    program = build_dir / "tests/bin/config_probe"
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(question, file, *overrides):
            print(json.dumps([question, str(file), *overrides]), file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
            if "error" in reply:
                raise Refused(reply["error"])
            return reply["answer"]

        yield ask


@pytest.fixture(scope="module")
def nemo_recipes(public_data):
    files = sorted((public_data / "nemo-configs").rglob("*.yaml*"))
    assert len(files) > 80
    return files


@pytest.fixture
def write(tmp_path):
    def write(content, name="recipe.yaml"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return write


def inherit(file):
    own = OmegaConf.load(file)
    parents = own.pop("defaults", [])
    merged = OmegaConf.create()
    for parent in [parents] if isinstance(parents, str) else parents:
        merged = OmegaConf.merge(merged, inherit(file.parent / parent))
    for name, section in own.items_ex(resolve=False):
        if OmegaConf.is_dict(section) and section.pop("_override_", False):
            merged.pop(name, None)
    return OmegaConf.merge(merged, own)


def oracle(file, *overrides):
    for name, resolver in RESOLVERS.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)
    config = inherit(file)
    ConfigLoaderImpl._apply_overrides_to_config(OverridesParser.create().parse_overrides(list(overrides)), config)
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def typed(tree):
    """Text that tells 1, 1.0 and True apart."""
    return json.dumps(tree, sort_keys=True, indent=1)


def agrees(probe, file, *overrides):
    """Whether the oracle took the input. Reins must then give its result, and otherwise refuse too."""
    try:
        expected = oracle(file, *overrides)
    except Exception:
        with pytest.raises(Refused):
            print(overrides, file.read_text(), probe("recipe", file, *overrides))
        return False
    assert typed(probe("recipe", file, *overrides)) == typed(expected), (overrides, file.read_text())
    return True


def test_every_nemo_recipe_resolves_as_in_omegaconf(probe, nemo_recipes):
    for file in nemo_recipes:
        assert agrees(probe, file), file


def test_nemo_recipes_are_refused_for_these_reasons_only_and_accepted_without_them(probe, nemo_recipes, write):
    expected = dict(line.split(maxsplit=1) for line in (HERE / "nemo_refusals.txt").read_text().splitlines()[1:])
    assert set(expected) < {file.name for file in nemo_recipes}
    for file in nemo_recipes:
        refusal = ""
        try:
            probe("job", file)
        except Refused as error:
            refusal = str(error)
        problems, _, cures = refusal.partition(", add: ")
        problems = [line.strip() for line in problems.splitlines() if not line.startswith(("the config has", "To "))]
        reasons = {next((name for name, words in REASONS.items() if words in line), line) for line in problems}
        assert sorted(reasons) == expected.get(file.name, "").split(), file.name

        overrides = shlex.split(cures) + local_data(problems, probe("recipe", file))
        if "cross-tokenizer" in reasons:
            overrides.append("teacher.model_name=teacher")
        job = probe("job", file, *overrides)
        assert typed(yaml.safe_load(job["yaml"])) == typed(json.loads(job["json"]))
        assert probe("job", write(job["yaml"]))["json"] == job["json"], file.name
        assert len(set(job["without_effect"])) == len(job["without_effect"])


def local_data(problems, recipe):
    """Overrides that put a file in the place of each data set that is refused, and change nothing else."""
    name = "PreferenceDataset" if "dpo" in recipe or "rm" in recipe else "ResponseDataset"
    entries = [line.partition(".dataset_name")[0] for line in problems if line.split()[0].endswith(".dataset_name")]
    return [f"{entry}={{dataset_name:{name},data_path:rows.jsonl}}" for entry in entries]


@pytest.mark.parametrize("name", ["ppo_math_1B", "sft", "dpo", "rm", "distillation_math", "evals/eval"])
def test_defaults_are_the_exemplars(probe, public_data, write, name):
    exemplar = oracle(public_data / f"nemo-configs/examples/configs/{name}.yaml")
    algorithm = name.split("/")[-1].split("_")[0]
    rows = {"dataset_name": "PreferenceDataset" if algorithm in ("dpo", "rm") else "gsm8k", "data_path": "rows"}
    short = {"policy": {"model_name": "m"}, "data": {"train": rows, "validation": rows}}
    if algorithm == "eval":
        short = {"generation": {"model_name": "m"}, "data": rows}
    if algorithm == "distillation":
        short["teacher"] = {"model_name": "t"}
    taken = flatten(json.loads(probe("job", write({algorithm: {}} | short))["json"]))
    theirs = flatten(exemplar)
    shared = {key for key in taken.keys() & theirs.keys() if not re.search("model_name|dataset_name|_dir$", key)}
    assert len(shared) > 15
    own = OWN_DEFAULTS | ({"policy.train_global_batch_size"} if algorithm == "distillation" else set())
    assert {key for key in shared if taken[key] != theirs[key]} <= own


def flatten(tree, prefix=""):
    if not isinstance(tree, dict):
        return {prefix[:-1]: tree}
    return {key: leaf for name, child in tree.items() for key, leaf in flatten(child, f"{prefix}{name}.").items()}


def test_the_base_recipe_loses_no_key_that_changes_the_maths(probe, public_data):
    base = public_data / "nemo-configs/examples/configs/grpo_math_1B.yaml"
    listed = probe("job", base, "data.train.dataset_name=gsm8k", "data.train.data_path=rows.jsonl")["without_effect"]
    assert {"policy.megatron_cfg", "policy.sequence_packing", "data_plane"} <= set(listed)
    of_maths = [key for key in listed if key.startswith(("loss_fn", "policy.optimizer", "policy.scheduler"))]
    assert of_maths == ["loss_fn.positive_example_nll_weight"]  # Only PPO reads it, in NeMo RL too.
    assert not [key for key in listed if "val_" in key or "normalize" in key or "leave_one_out" in key]


def random_words(rng, pieces, count, longest):
    return sorted({"".join(rng.choices(pieces, k=rng.randint(1, longest))) for _ in range(count)})


NUMBER_PIECES = [*"0011789._-+eE:", "0x", "0b", "f"]
WORDS = ["null", "Null", "nULL", "None", "true", "True", "tRue", "yes", "No", "ON", "off", "y", "2024-01-02", "1e-8"]


def test_scalars_have_omegaconfs_types(probe, write):
    checked = 0
    for word in [*WORDS, "~", "'null'", '"1"', "!!str 1", *random_words(random.Random(1), NUMBER_PIECES, 3000, 6)]:
        file = write(f"a: {word}\n")
        try:
            expected = oracle(file)
        except (yaml.YAMLError, ValueError):
            continue
        if expected["a"] not in (math.inf, -math.inf):
            assert typed(probe("recipe", file)) == typed(expected), word
            checked += 1
    assert checked > 1500


@pytest.mark.parametrize(
    "text",
    [
        "a: &a {x: 1, y: {z: 1}}\nb: {<<: *a, y: {w: 2}}\nc: *a",
        "a: &a {x: 1}\nb: &b {x: 2, y: 2}\nc:\n  y: 3\n  <<: [*a, *b]",
        "a: &n 5\nb: [*n, *n]\nc: {'<<': 1}\nd:\ne: &e\nf: *e",
        "a: \"tab\\t \\u00e9 \\xe9 \\U0001F600 \\\n  joined\"\nb: >-\n  folded\n  text\nc: |+\n  kept\n\nd: 'it''s'",
        "---\na: b # c\nd: e#f\ng: http://h:1/i\n...\n",
        "a: {b: {c: '${..d}', e: '${.c}', f: '${...g}'}, d: 1}\ng: [1, '${.0}', '${..a.d}']",
        "a: {x: 1, y: '${b.x}'}\nb: ${a}\nc: ${a[x]} ${b.y}\nk: x\nd: ${a.${k}}",
        "a: 1e-8\nb: true\nc: null\nd: 100000.0\ne: ${a} ${b} ${c} ${d} ${div:4,2}",
        "a: ${max:1,1.0}\nb: ${max:2.0,3}\nc: ${mul:${add:1, 2}, 0.5}\nd: ${ a }",
        "a: ${oc.env:PATH}\nb: ${oc.env:REINS_NO,8}\nc: ${oc.env:REINS_NO,null}\nd: ${oc.env:REINS_NO,'x,${b}'}",
        "a: ${oc.env:REINS_NO,/a/b c}\nb: ${oc.env:REINS_NO,}\nc: \\${a} \\\\${a} \\ $ {x} $",
    ],
)
def test_syntax(probe, write, text):
    assert agrees(probe, write(text))


def test_generated_interpolations(probe, write):
    pieces = ["${a}", "${b.c}", "${", "}", "a", "b.c", "\\", "$", " ", "'", "${oc.env:REINS_NO,", "${add:1,", "2", ","]
    taken = 0
    for text in random_words(random.Random(2), pieces, 1000, 5):
        file = write({"a": 1.5, "b": {"c": "x"}, "d": text})
        try:
            expected = oracle(file)
        except Exception:
            continue
        assert typed(probe("recipe", file)) == typed(expected), text
        taken += 1
    assert taken > 200


def test_generated_inheritance(probe, write):
    rng = random.Random(3)

    def tree(depth):
        if depth < 3 and rng.random() < 1 - 0.3 * depth:
            return {name: tree(depth + 1) for name in rng.sample("abc", rng.randint(0, 3))}
        return rng.choice([1, 2.5, "text", None, True, "${n}", "${add:${n},1}", "n is ${n}", "${shared}"])

    for _ in range(100):
        for index in range(4):
            content = tree(0) | {"n": rng.randint(0, 9), "shared": {"a": index}}
            content["defaults"] = [f"{parent}.yaml" for parent in rng.sample(range(index), min(index, 2))]
            if isinstance(content.get("a"), dict) and rng.random() < 0.3:
                content["a"]["_override_"] = True
            file = write(content, f"{index}.yaml")
        assert agrees(probe, file, "n=10")


def test_overrides(probe, write):
    file = write("a: {b: 1, c: null, d: [{x: 1}, 2], e: '${.b}'}\nf: '???'")
    for overrides in [
        *("a.b=", "a.b=x y", "a.b=' x, '", r"a.b='it\'s \\ \n\\'", r"a.b=x\,y\ \=", "a.b=-1_000", "a.b=http://h:1/p"),
        *("a.d=[]", "a.d=[1, [x, 'y'], {k: null}]", "a={b: 2, d: [3]}", "a.c={k: {l: 1}}", "a.d.0.x=5", "a.d.1=[1]"),
        *("+a.g.h=1", "+a.c=1", "+a={z: 1}", "++a.b=2", "++z=2", "~a.e", "~a.e=1", "~a.d=[{x: 1}, 2]", "a=null"),
        *("a.c=${a.b}", "a.c=${add:1,2}", "a.c='${mul:${a.b},2}'", "a.c=x${a.b}y", "a.b=1;a.b=2;~a.d;+a.d=3"),
        *(f"a.b={word}" for word in WORDS + random_words(random.Random(4), NUMBER_PIECES, 400, 5)),
    ]:
        assert agrees(probe, file, "f=1", *overrides.split(";")), overrides
    for override in ["+a.b=2", "~a.z", "~a.e=2", "a.d.2=1", "a.b=[1", "a.b='x", "a.b", "a..b=1", "~a.b", "f=???"]:
        assert not agrees(probe, file, "f=1", override), override


def test_schedules_match_torch(probe, write):
    import torch

    rng = random.Random(5)
    kinds = {
        "LinearLR": lambda: {
            "start_factor": rng.uniform(0.01, 1),
            "end_factor": rng.random(),
            "total_iters": rng.randint(1, 30),
        },
        "ConstantLR": lambda: {"factor": rng.uniform(0.01, 1), "total_iters": rng.choice([1, 3, 10**10])},
        "CosineAnnealingLR": lambda: {"T_max": rng.randint(1, 50), "eta_min": rng.uniform(0, 1e-4)},
    }
    for _ in range(100):
        names = rng.choices(list(kinds), k=rng.randint(1, 3))
        phases = [(name, {} if name != "CosineAnnealingLR" and rng.random() < 0.2 else kinds[name]()) for name in names]
        milestones = sorted(rng.sample(range(1, 35), len(phases) - 1))
        optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)], lr=1e-3)
        parts = [getattr(torch.optim.lr_scheduler, name)(optimizer, **kwargs) for name, kwargs in phases]
        scheduler = torch.optim.lr_scheduler.SequentialLR(optimizer, parts, milestones) if milestones else parts[0]
        expected = []
        for _ in range(40):
            expected.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            scheduler.step()

        entries = [{"name": f"torch.optim.lr_scheduler.{name}", "kwargs": kwargs} for name, kwargs in phases]
        policy = {"model_name": "m", "scheduler": [*entries, {"milestones": milestones}] if milestones else entries[0]}
        file = write(SHORT_RECIPE | {"policy": policy})
        rates = probe("rates", file, "grpo.max_num_steps=40", "policy.optimizer.kwargs.lr=1e-3")
        assert rates == pytest.approx(expected, rel=1e-9), entries


def assert_shape_as_in_transformers(shape, fields):
    from transformers import AutoConfig

    config = AutoConfig.for_model(**json.loads(json.dumps(fields)))
    expected = {"head_dim": config.hidden_size // config.num_attention_heads} | config.to_dict()
    expected["rope_parameters"].pop("type", None)
    assert shape == {name: expected[name] for name in shape}


@pytest.mark.parametrize("model_type", ["llama", "qwen2", "qwen3"])
def test_model_defaults_match_transformers(probe, write, model_type):
    llama3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    for fields in [
        {},
        {"hidden_size": 512, "num_attention_heads": 64},
        {"num_attention_heads": 8, "num_key_value_heads": None, "head_dim": 32},
        {"rope_theta": 5.0, "rope_scaling": llama3},
        {"rope_theta": 5.0, "rope_scaling": {"type": "default"}, "rope_parameters": llama3},
        {"rope_theta": 5.0, "rope_parameters": llama3 | {"rope_theta": 7.0, "original_max_position_embeddings": 64}},
    ]:
        config = {"model_type": model_type} | fields
        assert_shape_as_in_transformers(probe("shape", write(config, "config.json")), config)


def test_yarn_settings_give_transformers_frequencies(probe, write):
    import torch
    from transformers import Qwen3Config
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    def rotation(fields):
        return ROPE_INIT_FUNCTIONS["yarn"](Qwen3Config(**json.loads(json.dumps(fields))), "cpu")

    rng = random.Random(7)
    options = {
        "original_max_position_embeddings": [64, 512],
        "attention_factor": [None, 1.3],
        "mscale": [None, 0, 0.7, 1],
        "mscale_all_dim": [0, 0.9],
        "beta_fast": [None, 0, 16],
        "beta_slow": [0, 2],
        "truncate": [True, False, None],
        "rope_theta": [1e6],
    }
    for _ in range(200):
        rope = {rng.choice(["type", "rope_type"]): "yarn", "factor": rng.choice([None, 1.0, 3.2, 4])}
        rope |= {name: rng.choice(values) for name, values in options.items() if rng.random() < 0.6}
        fields = {"max_position_embeddings": 2048, rng.choice(["rope_scaling", "rope_parameters"]): rope}
        explicit = probe("yarn", write({"model_type": "qwen3"} | fields, "config.json"))
        torch.testing.assert_close(rotation({"rope_parameters": explicit}), rotation(fields), msg=str(fields))


def test_real_models_match_transformers(probe, public_data):
    files = sorted(public_data.glob("models/*/config.json"))
    assert files
    for file in files:
        config = json.loads(file.read_text())
        if config["model_type"] == "qwen3_moe":
            with pytest.raises(Refused, match="qwen3_moe"):
                probe("shape", file)
        else:
            assert_shape_as_in_transformers(probe("shape", file), config)


def test_response_lengths_are_log_normal_quantiles(probe):
    rng = random.Random(6)
    for _ in range(50):
        sizes = {"prompts": rng.randint(1, 40), "generations": rng.randint(1, 20), "median": rng.randint(1, 3000)}
        sizes |= {"sigma": rng.choice([0, rng.uniform(0, 2)]), "cap": rng.randint(1, 9000)}
        count = sizes["prompts"] * sizes["generations"]
        logs = NormalDist(math.log(sizes["median"]), sizes["sigma"] or 1e-12)
        quantiles = [round(math.exp(logs.inv_cdf((rank + 0.5) / count))) for rank in range(count)]
        answer = probe("bench", ROOT / "configs/bench/short.yaml", *(f"bench.{k}={v}" for k, v in sizes.items()))
        assert answer["lengths"] == [min(max(quantiles[i * 197 % count], 8), sizes["cap"]) for i in range(count)]


@pytest.mark.parametrize("name", ["short", "long", "context"])
def test_benchmarks_are_the_reference_workloads(probe, public_data, name):
    script = public_data.parent / "bench/workloads.py"
    if not script.exists():
        pytest.skip(f"no {script}")
    reference = runpy.run_path(str(script))
    workload = reference["WORKLOADS"][name]
    answer = probe("bench", ROOT / f"configs/bench/{name}.yaml")
    assert answer["lengths"] == workload.lengths()
    assert answer["floor"] == pytest.approx(reference["floor_seconds"](workload), rel=1e-9)
    assert_shape_as_in_transformers(answer["shape"], workload.config())
