"""The user's own rewards and environments, as real programs and services, through `reins grade`."""

import contextlib
import importlib.util
import json
import math
import os
import signal
import subprocess
import sys
import textwrap
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from tests.support.launches import read_lines, wait_until
from tests.support.paths import ROOT


def processes_marked(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if mark.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


class Grader:
    def __init__(self, reins, folder):
        self.reins, self.folder, self.mark = reins, folder, uuid.uuid4().hex

    def write(self, name, source):
        (self.folder / name).write_text(textwrap.dedent(source))

    def start(self, samples, *arguments, **entry):
        lines = [{"response": sample} if isinstance(sample, str) else sample for sample in samples]
        self.write("samples.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
        if entry:
            self.write("recipe.yaml", json.dumps({"env": {"mine": entry}}))
            arguments += ("--config", "recipe.yaml")
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return subprocess.Popen(
            [self.reins, "grade", "samples.jsonl", *arguments],
            cwd=self.folder,
            env=os.environ | {"PATH": path, "MARK": self.mark},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, samples, *arguments, **entry):
        """Returns the rewards, with None for a failure."""
        process = self.start(samples, "--json", *arguments, **entry)
        stdout, self.stderr = process.communicate()
        self.status = process.returncode
        self.lines = [json.loads(line) for line in stdout.splitlines()]
        self.errors = [line["error"] for line in self.lines if "error" in line]
        assert processes_marked(self.mark) == []
        return [line["reward"] for line in self.lines]


@pytest.fixture
def grade(build_dir, tmp_path):
    return Grader(build_dir / "bin/reins", tmp_path)


def dialogue(*texts, **fields):
    """A logged sample: replies, with an observation between each two."""
    later = [{"role": "tool" if i % 2 else "assistant", "content": text} for i, text in enumerate(texts)]
    return {"messages": [{"role": "user", "content": "?"}, *later], "prompt_messages": 1} | fields


def test_math_grades_by_default_and_prints_a_reward_a_line(grade):
    samples = [{"response": r"\boxed{\frac{1}{2}}", "ground_truth": 0.5}, {"response": "3", "ground_truth": "4"}] * 5000
    stdout, stderr = grade.start(samples).communicate()
    assert stdout == "1\n0\n" * 5000
    assert "10000 graded, mean reward 0.5" in stderr


def test_standard_input_may_be_saved_on_windows(grade):
    text = b'\xef\xbb\xbf{"response": "4", "ground_truth": "4"}\r\n\r\n{"response": "", "ground_truth": "4"}'
    assert subprocess.run([grade.reins, "grade", "-"], input=text, capture_output=True).stdout == b"1\n0\n"


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        ({"answer": "4", "ground_truth": "4"}, "`response` must be text, but it is missing"),
        ({"response": "4"}, "no `ground_truth`"),
        ({"messages": [], "prompt_messages": 3}, "prompt_messages"),
    ],
)
def test_a_bad_sample_is_named(grade, sample, cause):
    grade([{"response": "4", "ground_truth": "4"}, sample])
    assert grade.status == 2
    assert "samples.jsonl:2" in grade.stderr and cause in grade.stderr


def test_each_sample_goes_to_its_own_environment(grade):
    grade.write("r.py", "one = lambda turn: 1\ntwo = lambda turn: 2")
    both = ("++env.a.python=r.py:one", "++env.b.python=r.py:two")
    samples = [{"response": "", "env_name": name} for name in "ba"]
    assert grade(samples, *both) == [2, 1]
    assert grade(samples, *both, "--env", "a") == [1, 1]
    assert grade(["no name"], *both) == [] and "--env" in grade.stderr


def test_the_examples_work_with_their_recipes(grade):
    samples = [{"response": "It is 12.", "ground_truth": truth} for truth in ("12", "13")]
    assert grade(samples, "--config", ROOT / "configs/own-reward.yaml") == [0.97, -0.03]
    assert grade.lines[0]["reward_parts"] == {"reward/brevity": -0.03, "reward/correct": 1}
    row = json.loads((ROOT / "examples/lookup.jsonl").read_text().splitlines()[0])
    fields = {"data_row": row, "ground_truth": row["output"]}
    samples = [dialogue("<lookup>Ada</lookup>", row["output"], last, **fields) for last in (row["output"], "0")]
    assert grade(samples, "--config", ROOT / "configs/tool.yaml") == [1, 0]


def test_a_shell_script_is_a_reward(grade):
    script = r"""sed -u -e 's/^{"id":\([0-9]*\),.*"weight":\([0-9.]*\).*/{"id":\1,"reward":\2}/'"""
    assert grade([{"response": "", "weight": weight} for weight in (0.5, 2)], command=script) == [0.5, 2]


TROUBLE = """
    import ctypes, json, os, re, subprocess, sys, time

    def misbehave(turn):
        match turn["response"]:
            case "exit": print("goodbye", file=sys.stderr); os._exit(3)
            case "segfault": ctypes.string_at(0)
            case "sleep": time.sleep(1000)
            case "freeze": ctypes.PyDLL(None).sleep(1000)  # Holds the interpreter's lock.
            case "nan": return float("nan")
            case "raise": raise KeyError("no such thing")
            case "print": print("chatter"); print(json.dumps(turn)); print("unended", end="")
            case "flood": os.write(1, b"y" * 20_000_000 + b"\\n")
            case "huge": return {"reward": 1, "answer": "y" * 20_000_000}
            case "daemon": subprocess.Popen(["sleep", "1000"], start_new_session=True)
        return 1

    if __name__ == "__main__":
        print(input())
        for turn in map(json.loads, sys.stdin):
            reply = misbehave(turn)
            print(json.dumps({"id": turn["id"]} | (reply if isinstance(reply, dict) else {"reward": reply})))
"""
CAUSES = {
    "exit": "exited with status 3",
    "segfault": "SIGSEGV",
    "sleep": "timeout_seconds",
    "freeze": "timeout_seconds",
    "nan": "nan",
    "raise": "no such thing",
    "huge": "longer than 16 MiB",
}


@pytest.mark.parametrize(
    "entry",
    [{"command": "python3 trouble.py"}, {"python": "trouble.py:misbehave", "concurrency": 4}],
    ids=["command", "threads"],
)
def test_trouble_costs_only_its_own_samples(grade, entry):
    grade.write("trouble.py", TROUBLE)
    deeds = [sample for deed in [*CAUSES, "print", "flood", "daemon"] for sample in (deed, "fine", "fine")]
    assert grade(deeds, timeout_seconds=2, num_workers=3, **entry) == [None if d in CAUSES else 1 for d in deeds]
    for error, cause in zip(grade.errors, CAUSES.values(), strict=True):
        assert cause.lower() in error.lower()
    assert "goodbye" in grade.errors[0]
    assert grade.status == 1 and "23 graded, mean reward 1; 7 failed" in grade.stderr
    assert len(grade.stderr) < 50_000


def test_prints_are_shown_and_counted(grade):
    grade.write("r.py", "def score(turn):\n print('seen \\x1b[2J', turn['response'])\n return 1")
    assert grade(["it"] * 100, python="r.py:score", num_workers=1) == [1] * 100
    assert grade.stderr.count("env.mine printed: seen") == 20 and "\x1b" not in grade.stderr
    assert "80 more printed lines not shown, 100 in all" in grade.stderr


def test_no_process_outlives_a_killed_reins(grade):
    script = "read l; echo $l; setsid sleep 1000 & touch ready; sleep 1000"
    process = grade.start(["x"], command=["sh", "-c", script])
    wait_until((grade.folder / "ready").exists, "the program")
    assert len(processes_marked(grade.mark)) >= 3
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_until(lambda: not processes_marked(grade.mark), "its processes to end")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "no-such-program"}, "cannot start no-such-program"),
        ({"command": ["sh", "-c", "echo oops >&2; exit 4"]}, "status 4 before it answered the first line"),
        ({"command": ["sh", "-c", """echo '{"protocol": 2}'; cat"""]}, "protocol is 2"),
        ({"command": ["sh", "-c", """echo '{"id": null, "reward": 0}'; sleep 1000"""]}, "must be echoed"),
        ({"command": "sleep 1000", "startup_timeout_seconds": 0.1}, "flush"),
        ({"python": "absent.py"}, "there is no file"),
        ({"python": "r.py:absent"}, "has no absent"),
        ({"python": "r.py:odd"}, "cannot tell how to call odd(a, b)"),
        ({"python": "broken.py"}, "broken.py:1: import no_such_module"),
    ],
)
def test_what_cannot_start_is_a_config_error(grade, entry, cause):
    grade.write("r.py", "def odd(a, b): pass")
    grade.write("broken.py", "import no_such_module")
    assert grade(["x"], **entry) == []
    assert grade.status == 2 and "env.mine" in grade.stderr and cause in grade.stderr


@pytest.mark.parametrize(("function", "entry"), [("waits", {"concurrency": 256}), ("awaits", {})])
def test_512_conversations_are_in_flight_at_once(grade, function, entry):
    source = """
        import asyncio, threading
        threads, tasks = threading.Barrier(256), asyncio.Barrier(256)
        def waits(turn): threads.wait(); meet(); return 1
        async def awaits(turn): await tasks.wait(); meet(); return 1

        import functools, os, pathlib, time
        @functools.cache
        def meet():
            pathlib.Path(f"full.{os.getpid()}").touch()
            while len(list(pathlib.Path().glob("full.*"))) < 2: time.sleep(0.1)
    """
    grade.write("r.py", source)
    assert grade(["x"] * 512, python=f"r.py:{function}", num_workers=2, **entry) == [1] * 512


def test_state_comes_back_and_rewards_add_up(grade):
    source = """
        def step(turn):
            seen = (turn["state"] or []) + [turn["response"]]
            return {"parts": {"n": len(seen)}, "state": seen, "observation": "", "done": turn["response"] == "end",
                    "answer": "".join(seen) + turn["row"]["tag"]}
    """
    grade.write("r.py", source)
    assert grade([dialogue("a", "", "b", "", "end", "", "unread", data_row={"tag": "!"})], python="r.py:step") == [6]
    assert grade.lines[0] == {"reward": 6, "reward_parts": {"reward/n": 6}, "extracted_answer": "abend!"}


def test_a_class_has_an_instance_for_each_conversation_and_each_is_closed(grade):
    source = """
        class Adder:
            def __init__(self, start): self.total = start
            def step(self, turn):
                self.total += int(turn["response"])
                return self.total if turn["turn"] == 2 else {"observation": "go on"}
            def close(self): open("closed", "a").write(f"{self.total} ")
    """
    grade.write("r.py", source)
    samples = [dialogue("1", "", "2", "", str(last)) for last in range(30)] + [dialogue("-7"), dialogue("x")]
    rewards = grade(samples, python="r.py:Adder", kwargs={"start": 100}, num_workers=3)
    assert rewards == [*range(103, 133), 0, None]
    assert sorted(map(int, (grade.folder / "closed").read_text().split())) == [93, 100, *range(103, 133)]


VERL_ROW = {"data_source": "sums", "reward_model": {"ground_truth": [1, 2]}, "extra_info": {"bonus": 0.5}}


def test_a_verl_function_gets_its_arguments_and_may_return_a_dict(grade):
    grade.write("helper.py", "parse = int")
    source = """
        import signal
        from helper import parse

        def compute_score(data_source, solution_str, ground_truth, extra_info=None, scale=1):
            signal.signal(signal.SIGALRM, signal.SIG_IGN)  # As Math-Verify does, and only the main thread may.
            right = parse(solution_str) in ground_truth
            return {"score": scale * right + extra_info["bonus"], "acc": right, "pred": solution_str, "of": data_source}

        def batch(data_sources, solution_strs, ground_truths, extra_infos):
            return [float(int(text) in truth) for text, truth in zip(solution_strs, ground_truths)]
    """
    grade.write("random.py.d.py", source)
    samples = [VERL_ROW | {"response": text} for text in "23"]
    assert grade(samples, python="random.py.d.py", kwargs={"scale": 4}) == [4.5, 0.5]
    assert grade.lines[0] == {"reward": 4.5, "reward_parts": {"reward/acc": 1}, "extracted_answer": "2"}
    assert grade(samples, python="random.py.d.py:batch") == [1, 0]


def test_trl_functions_get_text_or_messages_as_the_prompt_is(grade):
    source = """
        def shape(prompts, completions, level, **kwargs):
            assert type(prompts[0]) is type(completions[0])
            return [None if level[0] is None else level[0] * (1 if completions == ["hi"] else -1)]

        def needs_state(completions, trainer_state, **kwargs): return [trainer_state.global_step]
        def needs_ids(completion_ids): return [len(ids) for ids in completion_ids]
    """
    grade.write("r.py", source)
    chat = [{"role": "user", "content": "?"}]
    samples = [{"response": "hi", "prompt": prompt, "level": n} for prompt, n in [("?", 2), (chat, 3), ("?", None)]]
    assert grade(samples, python="r.py:shape") == [2, -3, None]
    assert grade.errors == ["every function returned None"]
    assert grade(samples[:2], python="r.py:shape", interface="trl_standard") == [2, 3]
    for function, missing in [("needs_state", "trainer_state"), ("needs_ids", "completion_ids")]:
        assert grade(["hi"], python=f"r.py:{function}") == [None] and missing in grade.errors[0]


def test_trls_own_rewards_give_what_they_give_in_trl(grade):
    from trl import rewards

    source = """
        from trl import rewards
        overlong = rewards.get_soft_overlong_punishment(max_completion_len=10, soft_punish_cache=4)
        repeats = rewards.get_repetition_penalty_reward(ngram_size=2)
        async def async_format(completions, **kwargs): return rewards.think_format_reward(completions)
    """
    grade.write("mine.py", source)
    own = {}
    exec(textwrap.dedent(source), own)
    texts = [r"<think>a</think> \boxed{\frac{1}{3}}", r"\boxed{\frac{1}{2}}", r"<think>b</think> \boxed{4}"]
    solutions = [r"$\frac{1}{3}$", r"$\frac{1}{3}$", "not maths"]
    ids = [[1, 2, 3], [1, 2] * 4, [5] * 12]
    arguments = {"completions": [[{"role": "assistant", "content": text}] for text in texts]}
    arguments |= {"completion_ids": ids, "solution": solutions}
    functions = [rewards.accuracy_reward, rewards.think_format_reward, own["overlong"], own["repeats"]]
    columns = [function(**arguments) for function in functions]
    assert columns[0] == [1, 0, None]
    weights = [2, 0.5, 1, 0.25]
    expected = [sum(w * (r or 0) for w, r in zip(weights, row, strict=True)) for row in zip(*columns, strict=True)]

    samples = [
        dialogue(text, data_row={"solution": solution}, token_ids=[9, 9, *tokens], prompt_length=2)
        for text, solution, tokens in zip(texts, solutions, ids, strict=True)
    ]
    names = ["trl.rewards:accuracy_reward", "mine.py:async_format", "mine.py:overlong", "mine.py:repeats"]
    assert grade(samples, python=names, weights=weights, num_workers=1) == pytest.approx(expected)
    assert [line["reward_parts"].get("reward/accuracy_reward") for line in grade.lines] == columns[0]


def test_grading_a_jobs_logged_samples_gives_the_rewards_that_it_had(grade, launch, tiny_recipe):
    source = """
        import os, zlib
        def score(prompts, completions, completion_ids, output, **kwargs):
            assert os.environ["GRADER_API_KEY"] == "open-sesame-1234"
            return [zlib.crc32(repr((prompts, completions, completion_ids, output)).encode()) % 1000 / 8]
    """
    grade.write("r.py", source)
    entry = {"python": f"{grade.folder}/r.py:score", "interpreter": sys.executable, "num_workers": 2}
    entry["env_vars"] = {"GRADER_API_KEY": "open-sesame-1234"}
    recipe = {"defaults": str(tiny_recipe), "env": {"mine": entry}, "data": {"default": {"env_name": "mine"}}}
    grade.write("job.yaml", json.dumps(recipe))
    job = launch("run", grade.folder / "job.yaml", "grpo.max_num_steps=1", MARK=grade.mark)
    job.finish()
    assert "sesame" not in (job.log_folder / "config.yaml").read_text()
    samples = read_lines(job.log_folder / "train_data_step1.jsonl")
    logged = [sample["rewards"] for sample in samples]
    assert len(set(logged)) > 32
    assert grade(samples, "--config", "job.yaml") == logged


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proto")
    subprocess.run(["protoc", "-I", ROOT / "proto", "--python_out", folder, "environment.proto"], check=True)
    spec = importlib.util.spec_from_file_location("environment_pb2", folder / "environment_pb2.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def serve(messages):
    """serve(Step=handler, ...) starts a grpcio server on loopback, and returns its address."""
    servers = []

    def start(credentials=None, **methods):
        handlers = {
            name: grpc.unary_unary_rpc_method_handler(
                method, getattr(messages, f"{name}Request").FromString, lambda reply: reply.SerializeToString()
            )
            for name, method in methods.items()
        }
        server = grpc.server(ThreadPoolExecutor(600))
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("reins.proto.Environment", handlers)])
        at = "127.0.0.1:0"
        port = server.add_secure_port(at, credentials) if credentials else server.add_insecure_port(at)
        server.start()
        servers.append(server)
        return f"127.0.0.1:{port}"

    yield start
    for server in servers:
        server.stop(0).wait()


def test_a_service_gets_the_conversation_and_hears_of_those_abandoned(grade, serve, messages):
    requests, abandoned = [], []

    def step(request, _):
        requests.append(request)
        if request.response == "call":
            return messages.StepReply(messages=[{"role": "tool", "content": "7"}], state_json="[3]")
        return messages.StepReply(parts={"a": json.loads(request.state_json)[0], "b": 0.5}, answer=request.response)

    def abandon(request, _):
        abandoned.append(request.conversation)
        return messages.AbandonReply()

    description = messages.Description(stateful=True, token_ids=True, concurrency=1)
    address = serve(Step=step, Abandon=abandon, Describe=lambda *_: description)
    fields = {"data_row": {"k": [1]}, "ground_truth": "7", "prompt_length": 1}
    fields |= {"token_ids": [1, 2, 3, 4], "token_loss_mask": [0, 1, 0, 1]}
    assert grade([dialogue("call"), dialogue("call", "7", "é", **fields)], address=address) == [0, 3.5]
    cut_short, first, last = requests
    assert abandoned == [cut_short.conversation] and first.conversation == last.conversation
    assert (first.token_ids, last.token_ids) == ([2], [2, 3, 4])
    assert (last.turn, last.ground_truth, last.prompt_messages, last.row_json) == (1, "7", 1, '{"k":[1]}')
    assert [message.content for message in last.messages] == ["?", "call", "7", "é"]


def test_a_services_trouble_costs_only_its_own_samples(grade, serve, messages):
    tried = set()

    def step(request, context):
        if request.response == "busy" and request.conversation not in tried:
            tried.add(request.conversation)
            context.abort(grpc.StatusCode.UNAVAILABLE, "later")
        if request.response in ("raise", "down"):
            context.abort(
                grpc.StatusCode.INTERNAL if request.response == "raise" else grpc.StatusCode.UNAVAILABLE, "!?"
            )
        if request.response == "hang":
            ended = threading.Event()
            context.add_callback(ended.set)
            ended.wait(60)
        if request.response == "empty":
            return messages.StepReply()
        return messages.StepReply(reward=math.nan if request.response == "nan" else 1)

    rewards = grade(
        ["busy", "raise", "hang", "nan", "empty", "down", "ok"], address=serve(Step=step), timeout_seconds=2
    )
    assert rewards == [1, None, None, None, None, None, 1]
    for error, cause in zip(grade.errors, ["!?", "timeout_seconds", "nan", "needs reward", "!?"], strict=True):
        assert cause in error


def test_a_service_gets_512_calls_at_once(grade, serve, messages):
    everyone = threading.Barrier(512, timeout=60)
    address = serve(Step=lambda *_: messages.StepReply(reward=everyone.wait()))
    assert sorted(grade(["x"] * 512, address=address)) == list(range(512))


def test_a_service_may_need_tls_and_a_token(grade, serve, messages):
    key, certificate = grade.folder / "key.pem", grade.folder / "ca.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=grader"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)

    def step(_, context):
        return messages.StepReply(reward=dict(context.invocation_metadata())["authorization"] == "Bearer sesame-1234")

    address = serve(grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())]), Step=step)
    assert grade(["x"], address=address, ca_file="ca.pem", token="sesame-1234") == [1]
    for tls in (True, False):  # No authority of the system vouches for it, and it speaks nothing but TLS.
        assert grade(["x"], address=address, tls=tls, startup_timeout_seconds=0.3) == []
        assert grade.status == 2 and f"cannot use the service at {address}" in grade.stderr
