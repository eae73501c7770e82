"""A newcomer's usual mistakes. Each gives one message that says what to do, and loses nothing."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.hubs import FINE_GRAINED_TOKEN, STRANGERS_TOKEN, TOKEN, Files, Hub, python
from tests.support.launches import ENDLESS, Launch, files_in

PROGRESS = re.compile(r"Training on |Logging to |Resuming from |Waiting for |step \d+|\S+ \[[#-]+\] ")
KIB = 1024
LORA = "policy.dtensor_cfg.lora_cfg.enabled=true"
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
QWEN_7B = dict(zip(SIZES, (3584, 18944, 28, 28, 4), strict=True), vocab_size=152064)
QWEN_72B = dict(zip(SIZES, (8192, 29568, 80, 64, 8), strict=True), vocab_size=152064)
# Before training there is nothing to wait for, so a second Ctrl-C changes nothing.
ONCE_OR_TWICE = [1, pytest.param(2, marks=pytest.mark.soak)]


def messages(run: Launch) -> list[str]:
    """All that it said besides its progress. A line that is indented, or gives the usage, belongs to the one before."""
    said = re.split(r"\n(?! |Usage: )", run.stderr.strip())
    return [message for message in said if message and not PROGRESS.match(message)]


def assert_says(run: Launch, exit_status: int, *advice: str) -> str:
    said = messages(run.finish(exit_status))
    assert len(said) == 1 and said[0].startswith("error: "), run.stderr
    for words in advice:
        assert words in said[0]
    return said[0]


def assert_refused(run: Launch, *advice: str) -> str:
    message = assert_says(run, 2, *advice)
    assert run.stdout == "" and not run.log_folder.exists()
    return message


def edit_json(file: Path, **changes) -> None:
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def newest_step(checkpoints: Path) -> int:
    return max((int(folder.name.removeprefix("step_")) for folder in checkpoints.glob("step_*")), default=0)


def assert_resumes(launch, recipe: Path, checkpoints: Path, *overrides: str) -> None:
    step = newest_step(checkpoints)
    again = launch("run", recipe, *ENDLESS, *overrides, f"grpo.max_num_steps={step + 1}").finish()
    assert f"Resuming from {checkpoints}/step_{step}" in again.stderr
    assert newest_step(checkpoints) == step + 1


@pytest.fixture
def model(tiny_llama, tmp_path) -> Path:
    """A copy, to spoil."""
    return shutil.copytree(tiny_llama, tmp_path / "model")


@pytest.fixture(scope="module")
def finished(build_dir, tiny_recipe, tmp_path_factory) -> Path:
    """The checkpoint folder of a run that has finished."""
    run = Launch(build_dir / "bin/reins", tmp_path_factory.mktemp("finished"), ["run", tiny_recipe], {})
    run.finish().clean_up()
    return run.folder / "results/grpo"


# The command line.


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("rnu quickstart", "did you mean `reins run`?"),
        ("train quickstart", "did you mean `reins run`?"),
        ("help chek", "did you mean `reins check`?"),
        ("recipe.yaml", "did you mean `reins run recipe.yaml`?"),
        ("frobnicate", "there is no command frobnicate; `reins --help` lists the commands"),
        ("run", "CONFIG is missing. A recipe: a YAML file, or a name from `reins recipes`"),
        ("export results", "Usage: reins export CHECKPOINT DIR"),
        ("export a b c", "c is an argument too many"),
        ("controller", "--state-dir DIR is missing"),
        ("check quickstart --jsno", "did you mean --json?"),
        ("preview quickstart --count", "`reins help preview` says more"),
        ("preview quickstart --count many", "--count is many; give a whole number from 1"),
        ("run quickstart --heartbeat-timeout=soon", "give a number of seconds"),
        ("run --config=quickstart", "give the recipe without it"),
        ("run quickstart --grpo.max_num_steps=5", "without dashes, as grpo.max_num_steps=VALUE"),
        ("run quickstart --grpo.max_num_steps 5", "without dashes, as grpo.max_num_steps=VALUE"),
        ("run quickstart --learning_rate 1e-5", "write key=value"),
        ("run quickstart grpo.max_num_steps 5", "write it as key=value with no spaces"),
        ("run absent.yaml", "there is no recipe absent.yaml"),
        ("run .", "name a YAML file"),
        ("bench quickstart", "use `reins run` for it"),
    ],
)
def test_bad_usage(launch, words, advice):
    assert_refused(launch(*words.split(), HF_HUB_OFFLINE="1"), advice)


# The recipe and the data.


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("grpo.max_num_stps=1", "grpo.max_num_stps is an unknown key; the nearest is grpo.max_num_steps"),
        ("lr=1e-5", "the nearest is policy.optimizer.kwargs.lr"),
        ("learning_rate=1e-5", "it is TRL's name for policy.optimizer.kwargs.lr"),
        ("actor_rollout_ref.rollout.n=4", "it is veRL's name for grpo.num_generations_per_prompt"),
        ("policy.optimizer.kwargs.lr=fast", 'policy.optimizer.kwargs.lr is "fast"; use a number'),
        ("checkpointing.metric_name=train", "use null, train:<metric> or val:<metric>"),
        ("~data.train.dataset_name", "for a file of your own, use ResponseDataset"),
        ("data.train.data_path=absent.jsonl", "there is no file absent.jsonl; name a file"),
        ("data.train.input_key=question", '"input", "output". Add it, or name the right one in data.train.input_key'),
        ("data.train.output_key=answer", "name the right one in data.train.output_key"),
        ("grpo.num_prompts_per_step=64", "the training data has only 16; lower it, or add rows"),
        ("policy.model_name=/absent/model", 'there is no folder "/absent/model"'),
        ("cluster.memory_limit_gib=0.01", "raise cluster.memory_limit_gib"),
    ],
)
def test_a_wrong_key_or_value(launch, tiny_recipe, override, advice):
    assert_refused(launch("run", tiny_recipe, override), advice)


@pytest.mark.parametrize(("recipe", "kind"), [("quickstart", "ResponseDataset"), ("dpo", "BinaryPreferenceDataset")])
def test_a_file_for_a_recipe_that_makes_its_own_rows(launch, recipe, kind):
    words = "check", recipe, "--config-only", "data.train.data_path=rows.jsonl"
    cure = assert_refused(launch(*words), f"add data.train.dataset_name={kind}").split()[-1]
    launch(*words, cure).finish()


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("grpo:\n  max_num_step: 3\n", "r.yaml) is an unknown key; the nearest is grpo.max_num_steps"),
        ("grpo:\n\tmax_num_steps: 3\n\tseed: 1\n", "Indent with spaces, not tabs"),
        ("policy:\n  model_name: m\n\tprecision: auto\n", "Indent with spaces, not tabs"),
        ("grpo:\n  max_num_steps:3\n  seed: 1\n", "Write each key as `key: value`"),
        ("grpo:\n  max_num_steps=3\n  seed: 1\n", "Write each key as `key: value`"),
        ("grpo:\n    max_num_steps: 3\n  seed: 1\n", "Check the indentation"),
    ],
)
def test_a_slip_in_the_file(launch, tmp_path, text, advice):
    (tmp_path / "r.yaml").write_text(text)
    assert_refused(launch("run", tmp_path / "r.yaml"), "r.yaml", advice)


TRL_RECIPE = """{model_name_or_path: m, dataset_name: d, output_dir: o, learning_rate: 1.0e-6, max_steps: 1,
  num_train_epochs: 1, num_generations: 8, max_completion_length: 9, max_length: 9, beta: 0, epsilon: 0.2,
  epsilon_high: 0.3, save_steps: 1, eval_steps: 1, use_peft: true, lora_r: 8, lora_alpha: 8, bf16: true}"""
VERL_RECIPE = """
defaults: [{actor@actor_rollout_ref.actor: dp_actor}, _self_]
data: {train_files: a, val_files: b, train_batch_size: 8, max_prompt_length: 9, max_response_length: 9}
actor_rollout_ref: {model: {path: m}, actor: {optim: {lr: 1.0e-6}}, rollout: {n: '${oc.select:n,4}'}}
trainer: {total_epochs: 1, save_freq: 1, nnodes: 1, n_gpus_per_node: 8}
"""


@pytest.mark.parametrize(("system", "text", "keys"), [("TRL", TRL_RECIPE, 17), ("veRL", VERL_RECIPE, 12)])
def test_the_config_of_another_system(launch, tiny_recipe, tmp_path, system, text, keys):
    (tmp_path / "r.yaml").write_text(text)
    message = assert_refused(launch("run", tmp_path / "r.yaml"), f"has {system}'s keys", "`reins recipes DIR`")

    ours = re.findall(r" -> (\S+)", message)
    assert len(ours) == keys
    tried = launch("check", tiny_recipe, "--config-only", *(f"{key}=1" for key in ours)).finish(None)
    assert "unknown key" not in tried.stderr


def test_rewards_that_are_all_zero(launch, tiny_recipe, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"input": "Say it", "output": "123456789"}\n' * 16)
    stops = "policy.generation.stop_strings=[a,b,c,d,e,f,g,h]"  # So that not all are cut off.
    run = launch("run", tiny_recipe, f"data.train.data_path={tmp_path}/rows.jsonl", stops, "grpo.max_num_steps=4")
    (warning,) = (message for message in messages(run.finish()) if message.startswith("warning: "))
    assert "taught nothing" in warning and "`reins grade`" in warning


def test_responses_that_are_all_cut_off(launch, tiny_recipe):
    run = launch("run", tiny_recipe, "policy.generation.ignore_eos=true", "grpo.max_num_steps=4")
    (warning,) = (message for message in messages(run.finish()) if message.startswith("warning: "))
    assert "raise policy.generation.max_new_tokens" in warning


# The model.


def cut_weights(model: Path) -> None:
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda model: (model / "chat_template.jinja").unlink(), "has no chat template. Set this to null"),
        (lambda model: (model / "config.json").rename(model / "q4.gguf"), "In place of a GGUF file or a PEFT adapter"),
        (lambda model: (model / "model.safetensors").rename(model / "pytorch_model.bin"), "save_pretrained writes"),
        (
            lambda model: edit_json(model / "config.json", quantization_config={"bits": 4, "quant_method": "gptq"}),
            '"gptq"; Reins cannot train quantized weights, so name the model that these were made from',
        ),
        (lambda model: edit_json(model / "config.json", quantization={"bits": 4}), "cannot train quantized weights"),
        (lambda model: edit_json(model / "config.json", model_type="gemma2"), "so name a model of those"),
        (cut_weights, "Copy or download it again"),
    ],
)
def test_a_model_that_cannot_be_trained(launch, tiny_recipe, model, spoil, advice):
    spoil(model)
    assert_refused(launch("run", tiny_recipe, f"policy.model_name={model}"), advice)


def test_a_gguf_file_or_a_checkpoint_as_the_model(launch, tiny_recipe, finished):
    assert_refused(launch("run", tiny_recipe, "policy.model_name=q4.gguf"), "name the model that it was made from")
    for folder in (finished, finished / "step_3"):
        assert_refused(launch("run", tiny_recipe, f"policy.model_name={folder}"), f"`reins export {folder} DIR`")


# The hub.

ON_HUB = "policy.model_name=acme/tiny"


@dataclass
class TinyHub(Hub):
    files: Files
    home: Path
    stalls: bool = False

    def model(self, name: str) -> Files | None:
        return {"acme/tiny": self.files, "acme/tiny-GGUF": {"q4.gguf": b"GGUF"}}.get(name)

    def next_fault(self, weights_file: str) -> str | None:
        return "stall" if self.stalls else None

    def variables(self, **others) -> dict[str, str]:
        home = {"HF_HOME": self.home, "HF_HUB_CACHE": "", "HF_TOKEN": "", "HF_HUB_OFFLINE": ""}
        return {name: str(value) for name, value in (home | {"HF_ENDPOINT": self.endpoint} | others).items()}

    def downloads(self) -> list[str | None]:
        """The range of each request for weights."""
        return [request.range for request in self.requests if request.server == "store"]


@pytest.fixture
def hub(tiny_llama, tmp_path):
    with TinyHub(files_in(tiny_llama), tmp_path / "home").serving() as hub:
        yield hub


@pytest.mark.parametrize(
    ("token", "advice"),
    [
        ("", "is gated. Ask for access at https://huggingface.co/acme/tiny, then set HF_TOKEN"),
        ("hf_expired", "the hub rejects the access token in HF_TOKEN. Replace it"),
        (STRANGERS_TOKEN, "has no access yet. Ask for it at https://huggingface.co/acme/tiny"),
        (FINE_GRAINED_TOKEN, "may not read gated repositories. Give it that permission"),
    ],
)
def test_a_gated_model(launch, tiny_recipe, hub, token, advice):
    hub.gated = True
    message = assert_refused(launch("run", tiny_recipe, ON_HUB, **hub.variables(HF_TOKEN=token)), advice)
    assert not token or token not in message
    launch("check", tiny_recipe, ON_HUB, **hub.variables(HF_TOKEN=TOKEN)).finish()


def test_huggingface_hub_takes_those_answers_for_a_gated_model_too(hub):
    hub.gated = True
    code = f"""for token in (False, "hf_expired", "{STRANGERS_TOKEN}"):
        try: hf.hf_hub_download("acme/tiny", "config.json", token=token)
        except hf.errors.GatedRepoError as error: print(error.response.status_code)"""
    assert python({"HF_HOME": str(hub.home), "HF_ENDPOINT": hub.endpoint}, code).split() == ["401", "401", "403"]


@pytest.mark.parametrize(("name", "advice"), [("acme/tinny", "Check the spelling"), ("acme/tiny-GGUF", "a GGUF file")])
def test_a_name_that_is_no_model(launch, tiny_recipe, hub, name, advice):
    assert_refused(launch("run", tiny_recipe, f"policy.model_name={name}", **hub.variables()), name, advice)


def test_no_internet(launch, tiny_recipe, hub):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        variables = hub.variables(HF_ENDPOINT=nowhere)
        for override in (ON_HUB, f"data.train.data_path={nowhere}/rows.jsonl"):
            assert_says(launch("run", tiny_recipe, override, **variables), 1, "Check the network", "`reins fetch`")


def test_too_large_a_model_is_not_downloaded_and_what_is_advised_fits(launch, tiny_recipe, hub):
    def resize(**sizes):
        hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | sizes).encode()
        shutil.rmtree(hub.home, ignore_errors=True)

    def offers(message):
        return [line.rpartition(": ")[2].split() for line in message.splitlines()[1:]]

    resize(**QWEN_72B)
    message = assert_refused(launch("run", tiny_recipe, ON_HUB, **hub.variables()), "Use a smaller model", "GPUs of 80")
    assert hub.downloads() == []
    launch("check", tiny_recipe, ON_HUB, *offers(message)[-1], **hub.variables()).finish()

    resize(**QWEN_7B)
    on_a_gpu = "check", tiny_recipe, ON_HUB, "cluster.device=cuda"
    message = assert_says(launch(*on_a_gpu, **hub.variables()), 2, f"with LoRA: {LORA}", "cluster.gpus_per_node=")
    for overrides in offers(message):
        launch(*on_a_gpu, *overrides, **hub.variables()).finish()


# Folders and disks.


@pytest.mark.parametrize("key", ["logger.log_dir", "checkpointing.checkpoint_dir"])
def test_an_unwritable_folder_is_found_before_the_download(launch, tiny_recipe, hub, key):
    run = launch("run", tiny_recipe, ON_HUB, f"{key}={os.devnull}/out", **hub.variables())
    assert_refused(run, key, "choose another folder")
    assert hub.downloads() == []


def test_an_unwritable_cache(launch, tiny_recipe, hub):
    assert_says(launch("run", tiny_recipe, ON_HUB, **hub.variables(HF_HOME=os.devnull)), 1, "set HF_HOME")


def test_a_folder_that_may_not_be_read(build_dir, tiny_recipe, model, tmp_path):
    # Root may read anything, unless it gives that up.
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else ["env"]
    model.chmod(0)
    for words, exit_status, advice in [
        (["run", tiny_recipe, f"policy.model_name={model}"], 2, "ask its owner for access"),
        (["export", model / "step_1", "out"], 1, "Permission denied. Check that path"),
    ]:
        run = Launch(Path(prefix[0]), tmp_path, [*prefix[1:], build_dir / "bin/reins", *words], {})
        assert_says(run, exit_status, advice)
        run.clean_up()
    model.chmod(0o700)


def same_folders(finished: Path) -> tuple[str, str]:
    return f"checkpointing.checkpoint_dir={finished}", f"logger.log_dir={finished.parents[1]}/logs"


def test_a_finished_run_started_again(launch, tiny_recipe, finished):
    before = files_in(finished / "step_3")
    again = launch("run", tiny_recipe, *same_folders(finished)).finish()
    notice, where = messages(again)
    assert "already finished" in notice and "raise max_num_steps" in notice and "choose another" in notice
    assert Path(where.removeprefix("The trained model is in "), "model.safetensors").exists()
    assert files_in(finished / "step_3") == before


def test_a_changed_recipe_on_an_old_checkpoint_folder(launch, tiny_recipe, finished):
    before = files_in(finished / "step_3")
    run = launch("run", tiny_recipe, *same_folders(finished), "data.train.input_key=output")
    changes, error = messages(run.finish(2))
    assert 'data.train.input_key: "input" -> "output"' in changes
    assert "was trained with another data set. Choose another folder to start afresh" in error
    assert files_in(finished / "step_3") == before


@dataclass
class Disk:
    path: Path

    def leave(self, kib: int) -> None:
        """Fills it until that much is free."""
        with (self.path / "filler").open("ab") as filler:
            filler.write(bytes(shutil.disk_usage(self.path).free - kib * KIB))

    def clear(self) -> None:
        (self.path / "filler").unlink()


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "reins-test", folder], capture_output=True)
    if mounted.returncode != 0:
        pytest.skip(f"cannot mount a tmpfs, which takes root: {mounted.stderr.decode()}")
    yield Disk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def paused(run: Launch):
    run.signal_group(signal.SIGSTOP)
    time.sleep(0.05)  # A write that has begun still ends.
    yield
    run.signal_group(signal.SIGCONT)


def test_a_download_that_would_fill_the_disk_does_not_begin(launch, tiny_recipe, hub, disk):
    disk.leave(200)
    run = launch("run", tiny_recipe, ON_HUB, **hub.variables(HF_HOME=disk.path))
    assert_says(run, 1, "it takes another 517 KiB", "Make room there, or set HF_HOME")
    assert hub.downloads() == []


def test_a_disk_that_fills_during_a_download(launch, tiny_recipe, hub, disk):
    def fill(weights_file):
        disk.leave(100)

    hub.next_fault = fill
    arguments, variables = ("fetch", tiny_recipe, ON_HUB), hub.variables(HF_HOME=disk.path)
    assert_says(launch(*arguments, **variables), 1, "No space left", "Make room on that disk, or set HF_HOME")

    del hub.next_fault
    disk.clear()
    launch(*arguments, **variables).finish()
    assert hub.downloads() == [None, f"bytes={100 * KIB}-"]


def test_a_full_disk_under_the_copy_of_the_data(build_dir, tiny_recipe, tmp_path, disk):
    """Reins passes over a TMPDIR in memory, so the run gets a /tmp and a /var/tmp of its own."""
    rows = tmp_path / "rows.jsonl"
    rows.write_text('{"input": "Say 3", "output": "3"}\n' * 50_000)
    disk.leave(100)
    # What it needs from the real /tmp is at /mnt.
    script = 'mount --rbind /tmp /mnt; mount --bind "$0" /var/tmp; mount --bind "$0" /tmp; exec "$@"'
    model = json.loads(tiny_recipe.read_text())["policy"]["model_name"]
    words = build_dir / "bin/reins", "run", tiny_recipe, f"data.train.data_path={rows}", f"policy.model_name={model}"
    words = [re.sub("(^|=)/tmp/", r"\1/mnt/", str(word)) for word in (*words, f"logger.log_dir={tmp_path}")]
    command = ["--mount", "sh", "-ec", "cd /; " + script, disk.path, *words, "checkpointing.enabled=false"]
    run = Launch(Path("unshare"), tmp_path, command, {"TMPDIR": "/tmp"})
    try:
        assert_says(run, 1, "No space left", "TMPDIR")
    finally:
        run.clean_up()


@pytest.mark.parametrize(
    ("key", "free_kib", "advice"),
    [
        ("checkpointing.checkpoint_dir", 4000, "this run needs"),
        ("logger.log_dir", 200, "the trained model will take"),
    ],
)
def test_a_run_whose_results_will_not_fit_learns_so_at_the_start(launch, tiny_recipe, hub, disk, key, free_kib, advice):
    disk.leave(free_kib)
    run = launch("run", tiny_recipe, *ENDLESS, ON_HUB, f"{key}={disk.path}/out", **hub.variables())
    assert_refused(run, key, advice, "Make room, or choose another folder")
    assert hub.downloads() == []


def test_a_disk_that_fills_under_the_checkpoints(launch, tiny_recipe, disk):
    where = f"checkpointing.checkpoint_dir={disk.path}", "checkpointing.save_period=3", "checkpointing.keep_top_k=1"
    run = launch("run", tiny_recipe, *ENDLESS, *where)
    run.wait_for(lambda: newest_step(disk.path), "a checkpoint")
    while run.process.poll() is None:  # A save that was under way may still free an older one's room.
        with contextlib.suppress(OSError, ValueError):
            disk.leave(0)
        time.sleep(0.01)
    assert_says(run, 1, "No space left", "Make room on that disk", "is unharmed")
    assert not list(disk.path.glob("tmp_*"))

    disk.clear()
    assert_resumes(launch, tiny_recipe, disk.path, *where)


def test_a_disk_that_fills_under_the_logs(launch, tiny_recipe, disk, tmp_path):
    where = f"logger.log_dir={disk.path}", f"checkpointing.checkpoint_dir={tmp_path}/saved"
    run = launch("run", tiny_recipe, *ENDLESS, *where)
    run.wait_for(lambda: "step 1/" in run.stderr, "a step")
    with paused(run):
        disk.leave(0)
    assert_says(run, 1, "No space left", "Make room on that disk", "Training is saved in")
    assert f"step {newest_step(tmp_path / 'saved')}/" in run.stderr.splitlines()[-2]

    disk.clear()
    assert_resumes(launch, tiny_recipe, tmp_path / "saved", *where)


def test_a_disk_that_fills_before_the_trained_model(launch, tiny_recipe, disk, tmp_path):
    run = launch("run", tiny_recipe, *ENDLESS, f"logger.log_dir={disk.path}", "logger.max_sample_log_mib=0")
    run.wait_for(lambda: "step 1/" in run.stderr, "a step")
    with paused(run):
        disk.leave(300)
        run.signal_group(signal.SIGINT)
    _, error = messages(run.finish(1))
    assert "the trained model was not written" in error and "Make room" in error
    assert not list(disk.path.glob("exp_001/model*"))

    launch("export", re.search(r"`reins export (\S+) DIR`", error)[1], tmp_path / "elsewhere").finish()


@pytest.mark.parametrize(("free_kib", "advice"), [(300, "its weights take 515 KiB"), (0, "No space left")])
def test_an_export_to_a_full_disk(launch, finished, disk, free_kib, advice):
    disk.leave(free_kib)
    assert_says(launch("export", finished, disk.path / "model"), 1, advice, "Make room")
    assert [path.name for path in disk.path.iterdir()] == ["filler"]


# Ctrl-C.


def press_ctrl_c(run: Launch, times: int = 1) -> None:
    run.signal_group(signal.SIGINT)
    for _ in range(times - 1):
        time.sleep(0.25)  # Sooner, it would be taken for an echo of the first.
        with contextlib.suppress(ProcessLookupError):
            run.signal_group(signal.SIGINT)


def wait_for_the_stall(run: Launch, hub: TinyHub) -> None:
    run.wait_for(lambda: any(part.stat().st_size == 500_000 for part in hub.home.rglob("*.incomplete")), "the weights")


@pytest.mark.parametrize("times", ONCE_OR_TWICE)
@pytest.mark.parametrize("command", ["run", "fetch"])
def test_ctrl_c_during_a_download(launch, tiny_recipe, hub, command, times):
    hub.stalls = True
    launch("check", tiny_recipe, ON_HUB, **hub.variables()).finish()  # So that only the weights are left.
    run = launch(command, tiny_recipe, ON_HUB, **hub.variables())
    wait_for_the_stall(run, hub)
    press_ctrl_c(run, times)
    assert_says(run, 1, "run the same command to go on")

    hub.stalls = False
    launch("fetch", tiny_recipe, ON_HUB, **hub.variables()).finish()
    assert hub.downloads() == [None, "bytes=500000-"]


@pytest.mark.parametrize("times", ONCE_OR_TWICE)
def test_ctrl_c_while_the_data_is_read(launch, tiny_recipe, tmp_path, times):
    os.mkfifo(rows := tmp_path / "rows.jsonl")
    run = launch("run", tiny_recipe, f"data.train.data_path={rows}")
    with rows.open("w"):  # Once the job has opened it too.
        press_ctrl_c(run, times)
        assert_says(run, 1, "run the same command to go on")
    assert not run.log_folder.exists()


@pytest.mark.parametrize("times", ONCE_OR_TWICE)
def test_ctrl_c_while_the_model_loads(launch, tiny_recipe, times):
    run = launch("run", tiny_recipe)
    os.kill(run.worker_pid(), signal.SIGSTOP)
    press_ctrl_c(run, times)
    assert_says(run, 1, "run the same command to go on")
    assert not run.log_folder.exists()


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize("phase", ["step", pytest.param("save", marks=pytest.mark.soak)])
def test_ctrl_c_in_training(launch, tiny_recipe, tmp_path, phase, times):
    saved = tmp_path / "saved"
    where = f"checkpointing.checkpoint_dir={saved}", "checkpointing.save_period=4"
    run = launch("run", tiny_recipe, *ENDLESS, *where, "--heartbeat-timeout=3600")
    worker = run.worker_pid()
    run.wait_for(lambda: newest_step(saved), "a checkpoint")
    while True:  # Until the worker is held in that phase, so that it cannot end.
        os.kill(worker, signal.SIGSTOP)
        time.sleep(0.02)
        if any(saved.glob("tmp_step_*")) == (phase == "save"):
            break
        os.kill(worker, signal.SIGCONT)
        time.sleep(0.003)
    before = newest_step(saved)
    press_ctrl_c(run)
    run.wait_for(lambda: "Stopping" in run.stderr, "the notice")

    if times == 1:
        os.kill(worker, signal.SIGCONT)
        notice, stopped, resume, _ = messages(run.finish())
        assert stopped.startswith(f"Stopped at step {newest_step(saved)}") and newest_step(saved) > before
        assert resume.endswith("when you run the same command")
    else:
        time.sleep(0.25)
        press_ctrl_c(run)
        notice, error = messages(run.finish(1))
        assert newest_step(saved) >= before
        assert "ended at once, without saving; run the same command to go on from step " in error
        assert run.status["status"] == "failed" and not (run.log_folder / "model").exists()
    assert notice == "Stopping after this step; Ctrl-C again ends it at once, without saving"
    assert not list(saved.glob("tmp_*"))
    assert_resumes(launch, tiny_recipe, saved, *where)


def test_ctrl_c_during_an_export(launch, tiny_recipe, hub, tmp_path):
    trained = launch("run", tiny_recipe, LORA, "grpo.max_num_steps=1").finish()
    hub.stalls = True
    run = launch(
        "export", trained.folder / "results/grpo", tmp_path / "out/model", "--base=acme/tiny", **hub.variables()
    )
    run.wait_for(hub.downloads, "the base model")
    assert list(tmp_path.glob("out/*.unfinished"))
    press_ctrl_c(run)
    assert_says(run, 1, "was stopped")
    assert not list((tmp_path / "out").iterdir())
