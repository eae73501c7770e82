"""Holds the key tables of docs/config.md to the config readers, in both directions.

A table headed "Key" has a row for one or more keys, with {a, b} for alternatives. A line "Under `a` or `b`:" above it
gives their sections. A default is YAML, another key that it follows, or one of PHRASES. It may go on with
"; VALUE in `ppo`" or "; VALUE with `sibling`". "Varies" leaves the default to another row.
"""

import itertools
import json
import re
from dataclasses import dataclass, replace
from os.path import commonprefix
from pathlib import Path

import pytest
import yaml

from tests.support.paths import ROOT
from tests.support.probes import ask

PAGE = ROOT / "docs/config.md"
RL = ("grpo", "ppo")
ROLLOUTS = (*RL, "distillation")
TRAINING = (*ROLLOUTS, "sft", "dpo", "rm")
ALGORITHMS = (*TRAINING, "eval")
ABSENT = object()
JUNK = [[]]  # No reader takes this for anything.
# A reader that skips an absent key records no default. For these, a test sets the key and sees that nothing changes.
NEUTRAL = (None, False, [], {}, "auto")
UNSTATED = ("Required", "Varies")
LENGTHS = ("policy.max_total_sequence_length", r"generation\.\w+\.(max_model_len|context_length)")
PHRASES = {
    "A step's samples": lambda job: (
        job.find(r"\w+\.num_prompts_per_step") * job.find(r"\w+\.num_generations_per_prompt")
    ),
    "The sequence limit": lambda job: job.find("|".join(LENGTHS)),
    "The model": lambda job: job.find(r"(policy|generation)\.model_name"),
    "Either usual name": lambda job: "",
}


def expand(pattern):
    parts = re.split(r"\{(.*?)\}", pattern)
    choices = [part.split(", ") if index % 2 else [part] for index, part in enumerate(parts)]
    return ["".join(words).replace("<name>", "mine") for words in itertools.product(*choices)]


def quoted(text):
    return [name for pattern in re.findall("`(.+?)`", text) for name in expand(pattern)]


@dataclass(frozen=True)
class Row:
    """What the page says of one key's default."""

    key: str
    name: str  # As the row has it, with its table: one of the keys that share it must show the default.
    default: str
    exceptions: tuple = ()  # Each is (algorithms, a sibling key that is set, the default then).
    algorithms: tuple = ALGORITHMS

    def default_in(self, job):
        for algorithms, sibling, default in self.exceptions:
            if job.algorithm in algorithms or f"{self.key.rpartition('.')[0]}.{sibling}" in job.recipe:
                return default
        return self.default


def rows_of(names, cell, sections, table, algorithms=ALGORITHMS):
    def value(text, index):
        values = re.findall(r"`[^`]+`|[^, ][^,]*", text)
        assert len(values) in (1, len(names)), (names, cell)
        return values[index % len(values)]

    usual, *others = cell.replace("†", "").split("; ")
    clauses = [re.fullmatch(r"(.+?) (?:in (`.+`)|with `(\w+)`)", other).groups("") for other in others]
    for index, name in enumerate(names):
        exceptions = tuple((tuple(quoted(where)), sibling, value(text, index)) for text, where, sibling in clauses)
        for section in sections:
            key = (section + name).replace("<algorithm>", algorithms[0])
            yield Row(key, f"{name} of {table}", value(usual, index), exceptions, algorithms)


def read_page(text):
    rows, backends = [], []
    for above, table in re.findall(r"([^\n]*)\n\n(?=((?:\|.*\n)+))", text):
        header, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        under = re.match(r"Under (.*?)(, where .*)?:$", above)
        sections = [f"{section}." for section in quoted(under[1])] if under else [""]
        if header[0] == "`backend`":
            backends = [quoted(" ".join(cells[1:])) for cells in body]
        elif header[:2] == ["Key", "Default"]:
            rows += [row for keys, cell, _ in body for row in rows_of(quoted(keys), cell, sections, sections)]
        elif header[0] == "Key":
            for (keys, *cells), column in itertools.product(body, range(len(header) - 1)):
                algorithm = tuple(quoted(header[column + 1]))
                rows += rows_of(quoted(keys), cells[column], sections, algorithm, algorithm) if cells[column] else []
    (usual_section, *usual_keys), *others = backends
    for row in list(rows):
        for section, *keys in others:
            for usual, key in zip(usual_keys, keys, strict=True):
                if row.key.endswith(ending := f"generation.{usual_section}.{usual}"):
                    rows.append(replace(row, key=f"{row.key.removesuffix(ending)}generation.{section}.{key}"))
    return rows


def each(pattern, value):
    return dict.fromkeys(expand(pattern), value)


# Between them, these jobs take every branch of the readers. A key that an algorithm lacks is left out of its job.
BASE = {
    **each("{policy, generation, teacher}.model_name", "model"),
    **each("data.{train, validation}", {}),
    "data.default.data_path": "rows",
    "data.default.dataset_name": "ResponseDataset",
}
MEGATRON = each("{policy, value, teacher}.megatron_cfg.enabled", True)
FIELDS = each("data.default.{input_key, output_key}", "field")
REWARD_MODEL = {"data.train.env_name": "reward_model", "env.reward_model.model_name": "judge"}
SEPARATE = {"policy.generation.colocated.enabled": False, "cluster.gpus_per_node": 2}
VARIANTS = [
    (ALGORITHMS, {}),
    (TRAINING, MEGATRON | each("{policy, value}.megatron_cfg.peft.enabled", True)),
    (
        ("ppo",),
        MEGATRON
        | each("{policy, value}.megatron_cfg.scheduler.lr_warmup_iters", 1)
        | each("{policy, value}.megatron_cfg.scheduler.lr_decay_style", "cosine")
        | each("{policy, value}.{max_grad_norm, megatron_cfg.optimizer.weight_decay}", 0.25),
    ),
    (("ppo",), each("{policy, value}.dtensor_cfg.lora_cfg.enabled", True)),
    (
        ALGORITHMS,  # With other values for the keys that some defaults follow.
        each("policy.generation.{temperature, top_p}", 0.5)
        | each("grpo.{normalize_rewards, use_leave_one_out_baseline}", False)
        | each("{<algorithm>.seed, policy.generation.top_k, policy.train_global_batch_size}", 8)
        | each("{policy.max_total_sequence_length, generation.vllm_cfg.max_model_len}", 300)
        | {"policy.tokenizer.name": "other", "policy.hf_config_overrides": {"rope_theta": 5}}
        | {"ppo.adv_estimator.gae_lambda": 0.5, "dpo.preference_average_log_probs": True},
    ),
    (RL, each("<algorithm>.{reward_scaling.enabled, reward_shaping.enabled, use_dynamic_sampling}", True)),
    (ROLLOUTS, {"<algorithm>.stop_at_validation_metric": "accuracy", "<algorithm>.stop_at_validation_threshold": 1}),
    (
        RL,
        SEPARATE
        | {"policy.generation.colocated.resources.gpus_per_node": 1, "ppo.policy_training_start_step": 1}
        | each("{<algorithm>.async_<algorithm>.enabled, loss_fn.use_importance_sampling_correction}", True)
        | {"loss_fn.truncated_importance_sampling_type": "tis", "loss_fn.truncated_importance_sampling_ratio": 2},
    ),
    (("grpo",), {"grpo.adv_estimator.name": "reinforce_plus_plus"}),
    (("grpo",), {"grpo.adv_estimator.name": "gdpo", "data.train.env_name": "math_multi_reward"}),
    *((("grpo", "eval"), each("{policy., }generation.backend", name)) for name in ("sglang", "trtllm", "megatron")),
    (("grpo", "eval"), {"data.default.dataset_name": "arithmetic", "data.default.data_path": ABSENT}),
    *(
        (("grpo", "eval"), FIELDS | {"data.default.dataset_name": name})
        for name in ("gsm8k", "NuminaMath-1.5", "refcoco")
    ),
    (("sft",), {"data.default.dataset_name": "openai_format"}),
    *((("grpo",), {"data.train.env_name": name}) for name in ("code", "sliding_puzzle_game")),
    (("grpo",), REWARD_MODEL),
    (("grpo",), REWARD_MODEL | {"env.reward_model.megatron_cfg.enabled": True}),
    (("grpo",), {"data.train.env_name": "mine", "env.mine.python": "reward.py:score"}),
    (("grpo",), {"data.train.env_name": "mine", "env.mine.address": "grader.invalid:1"}),
    (("grpo",), each("logger.{wandb, mlflow}_enabled", True)),
    (("grpo",), {"bench": {}, "bench.model": {"model_type": "llama"}}),
]


def flatten(tree, prefix=""):
    """Every node, by its dotted key."""
    nodes = {}
    for name, child in tree.items():
        nodes[prefix + name] = child
        nodes |= flatten(child, f"{prefix}{name}.") if isinstance(child, dict) else {}
    return nodes


def within(key, sections):
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


@dataclass
class Job:
    algorithm: str
    recipe: dict  # By dotted key.
    obeyed: set
    known: set  # Also the keys that are held to a choice of values.
    recorded: dict = None  # The resolved config.
    values: dict = None  # Also the defaults that it leaves out.

    def find(self, pattern):
        return next(value for key, value in self.recorded.items() if re.fullmatch(pattern, key))

    def rows(self, rows):
        """Those whose defaults this job takes. A benchmark has defaults of its own in the other sections."""
        rows = [row for row in rows if row.key.startswith("bench.") == ("bench.model" in self.recipe)]
        return [row for row in rows if self.algorithm in row.algorithms and row.key in self.known - self.recipe.keys()]


@pytest.fixture(scope="module")
def probe(build_dir, tmp_path_factory):
    """Answers one question of each recipe, with its `error` for one that is refused."""
    folder = tmp_path_factory.mktemp("recipes")

    def answers(question, recipes):
        for index, recipe in enumerate(recipes):
            tree = {}
            for key, value in recipe.items():
                *sections, name = key.split(".")
                node = tree
                for section in sections:
                    node[section] = node = dict(node.get(section, {}))
                node[name] = value
            (folder / f"{index}.yaml").write_text(json.dumps(tree))
        replies = ask(build_dir, "config_probe", [[question, f"{folder}/{i}.yaml"] for i in range(len(recipes))])
        return [reply.get("answer", reply) for reply in replies]

    return answers


def recipe_for(algorithm, variant):
    pairs = {"data.default.dataset_name": "BinaryPreferenceDataset"} if algorithm in ("dpo", "rm") else {}
    recipe = {algorithm: {}} | {k.replace("<algorithm>", algorithm): v for k, v in (BASE | pairs | variant).items()}
    lacks = {*ALGORITHMS, "value", "teacher", "generation"}
    lacks -= {algorithm, {"ppo": "value", "distillation": "teacher", "eval": "generation"}.get(algorithm)}
    if algorithm == "eval":
        lacks |= {"policy", "data.train", "data.validation"}
        recipe = {key.replace("data.default.", "data."): value for key, value in recipe.items()}
    return {key: value for key, value in recipe.items() if value is not ABSENT and not within(key, lacks)}


@pytest.fixture(scope="module")
def jobs(probe):
    recipes = [recipe_for(algorithm, variant) for algorithms, variant in VARIANTS for algorithm in algorithms]
    jobs = []
    for recipe, job, keys, unrecorded in zip(
        recipes, *(probe(question, recipes) for question in ("job", "keys", "unrecorded")), strict=True
    ):
        assert "error" not in job, job["error"]
        recorded = flatten(json.loads(job["json"]))
        obeyed = {re.sub(r"^((policy|value)\.scheduler)\..*", r"\1", key) for key in keys["obeyed"]}  # It is one value.
        jobs.append(
            Job(next(iter(recipe)), recipe, obeyed, obeyed | set(keys["chosen"]), recorded, unrecorded | recorded)
        )
    return jobs


@pytest.fixture(scope="module")
def rows():
    return read_page(PAGE.read_text())


def test_every_documented_key_has_an_effect(probe, jobs, rows):
    documented = {row.key for row in rows}
    assert documented - {key for job in jobs for key in job.known} == set()

    def likeliest(key):
        """To save time, first the jobs that set a key most like it."""
        takers = [job for job in jobs if key in job.known]
        return sorted(takers, key=lambda job: -max(len(commonprefix([key, other])) for other in job.recipe))

    # A key whose default is recorded was read. Any other is read if some job refuses junk in it, or finds that of use.
    recorded = {key for job in jobs for key in job.recorded.keys() - job.recipe.keys()}
    untried = {key: likeliest(key) for key in sorted(documented - recorded)}
    while untried:
        assert [key for key, takers in untried.items() if not takers] == []
        answers = probe("job", [takers.pop(0).recipe | {key: JUNK} for key, takers in untried.items()])
        untried = {
            key: takers
            for (key, takers), answer in zip(untried.items(), answers, strict=True)
            if within(key, answer.get("without_effect", []))
        }


def test_every_key_that_has_an_effect_is_documented(probe, jobs, rows):
    documented = {row.key for row in rows}
    obeyed = {key for job in jobs for key in job.obeyed}
    # The others may only be copies of a documented key into a section that has no use for it, such as a teacher's
    # lr, or the milestones of its schedule.
    assert {key.split(".")[-1] for key in obeyed} - {key.split(".")[-1] for key in documented} == {"milestones"}
    assert {key for job in jobs for key in job.known & job.recorded.keys()} - documented == set()

    answers = probe("job", [job.recipe | dict.fromkeys(job.obeyed - documented, JUNK) for job in jobs])
    for job, answer in zip(jobs, answers, strict=True):
        assert "error" not in answer, answer["error"]
        assert {key for key in job.obeyed - documented if not within(key, answer["without_effect"])} == set()


def stated_default(row, job, documented):
    text = row.default_in(job).replace("<algorithm>", job.algorithm)
    if text in PHRASES:
        return PHRASES[text](job)
    text = text.strip("`")
    path = row.key.split(".")
    for followed in (".".join([*path[:depth], text]) for depth in reversed(range(len(path)))):
        if followed in documented:
            return job.values.get(followed, ABSENT)
    if row.key.endswith("_dir") and text != "null":
        return str(Path(text).absolute())
    return float(text) if re.fullmatch(r"\de-\d+", text) else yaml.safe_load(text)


def same(one, other):
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def test_every_documented_default_is_the_real_one(probe, jobs, rows):
    documented = {row.key for row in rows}
    stated = [
        {row: stated_default(row, job, documented) for row in job.rows(rows) if row.default not in UNSTATED}
        for job in jobs
    ]
    checked = set()
    for job, defaults in zip(jobs, stated, strict=True):
        assert {row.key for row in job.rows(rows) if row.default == "Varies"} & job.values.keys() <= {
            row.key for row in defaults
        }
        for row in (row for row in defaults if row.key in job.values):
            assert same(job.values[row.key], defaults[row]), f"{row.key} in {job.algorithm}"
            checked.add(row.name)

    unseen = [
        {
            row: value
            for row, value in defaults.items()
            if row.name not in checked and any(same(value, v) for v in NEUTRAL)
        }
        for defaults in stated
    ]
    recipes = [job.recipe | {row.key: v for row, v in extra.items()} for job, extra in zip(jobs, unseen, strict=True)]
    for job, recipe, answer in zip(jobs, recipes, probe("job", recipes), strict=True):
        assert "error" not in answer, answer["error"]
        for key, value in flatten(json.loads(answer["json"])).items():
            assert key in recipe or isinstance(value, dict) or value == job.recorded.get(key, ABSENT), key
    checked |= {row.name for extra in unseen for row in extra}
    assert {row.name for row in rows if row.default not in UNSTATED} - checked == set()


def test_every_required_key_is_required(probe, jobs, rows):
    for name, group in itertools.groupby((row for row in rows if row.default == "Required"), lambda row: row.name):
        keys = {row.key for row in group}
        job = next(job for job in jobs if keys & job.recipe.keys())
        (answer,) = probe("job", [{key: value for key, value in job.recipe.items() if key not in keys}])
        assert f"{name.split()[0].split('.')[-1]} is not set" in answer.get("error", ""), name
