"""Serves the user's functions over the JSON lines of docs/reference/reward-protocols.md. Run with `python3 -c`."""

import asyncio
import functools
import importlib
import importlib.util
import inspect
import json
import math
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

PROTOCOL = 1
ASYNC_CONCURRENCY = 256

Message = dict[str, Any]


class Fault(Exception):
    """Its text says it all, so it is shown with no traceback."""


class Unavailable:
    """Stands for an argument that Reins cannot give, and fails the function that uses it."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def _refuse(self, *_: object) -> NoReturn:
        raise Fault(self._reason)

    __getattr__ = __getitem__ = __iter__ = __len__ = _refuse


def explain(error: BaseException) -> str:
    if isinstance(error, Fault):
        return str(error)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<") and "concurrent/futures" not in frame.filename
    ]
    cause = f"{type(error).__name__}: {error}"[:1000]
    return "\n".join([cause, *(f"at {frame.filename}:{frame.lineno}: {frame.line}" for frame in frames[:-6:-1])])


@functools.cache
def load_module(place: str) -> ModuleType:
    if not place.endswith(".py"):
        return importlib.import_module(place)
    path = Path(place).absolute()
    if not path.is_file():
        raise Fault(f"there is no file {path}")
    sys.path.append(str(path.parent))  # Last, so that a neighbour such as math.py hides no library.
    name = path.stem
    if "." in name or ((known := importlib.util.find_spec(name)) and known.origin != str(path)):
        name = f"reins_user_{len(sys.modules)}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def is_scalar(value: Any) -> bool:
    """Those of NumPy and PyTorch count too."""
    return hasattr(value, "__float__") and not isinstance(value, str) and not getattr(value, "ndim", 0)


def to_number(value: Any) -> float:
    if not is_scalar(value):
        raise Fault(f"the reward is {value!r:.100}, which is not a number")
    if not math.isfinite(value):
        raise Fault(f"the reward is {float(value)}")
    return float(value)


def only_item(results: Any) -> Any:
    if isinstance(results, str | dict) or not hasattr(results, "__iter__") or len(items := list(results)) != 1:
        raise Fault(f"it returned {results!r:.100} for one completion, not a list of one reward")
    return items[0]


def part_name(name: object) -> str:
    return re.sub(r"[^A-Za-z0-9_/-]", "_", str(name))[:100]


def verl_arguments(turn: Message) -> Message:
    row = turn["row"]
    reward_model = row.get("reward_model")
    typed = reward_model if isinstance(reward_model, dict) else row  # A truth may be a number, a list or a dict.
    return {
        "data_source": row.get("data_source"),
        "solution_str": "".join(message["content"] for message in turn["messages"][turn["prompt_messages"] :]),
        "ground_truth": typed.get("ground_truth", turn["ground_truth"]),
        "extra_info": row.get("extra_info") or {},
    }


def verl_reply(result: Any) -> Message:
    if not isinstance(result, dict):
        return {"reward": to_number(result)}
    if "score" not in result:
        raise Fault(f'the result has no "score": {result!r:.100}')
    reply: Message = {"reward": to_number(result["score"]), "parts": {}}
    for name, value in result.items():
        if name == "pred":
            reply["answer"] = None if value is None else str(value)
        elif name != "score" and is_scalar(value) and math.isfinite(value):
            reply["parts"][part_name(name)] = float(value)
    return reply


def trl_arguments(turn: Message, interface: str) -> Message:
    row, start = turn["row"], turn["prompt_messages"]
    prompt, completion = row.get("prompt", turn["messages"][:start]), turn["messages"][start:]
    if interface == "trl_standard" or (interface != "trl_conversational" and isinstance(prompt, str)):
        prompt = prompt if isinstance(prompt, str) else "".join(m["content"] for m in turn["messages"][:start])
        completion = "".join(message["content"] for message in completion)
    elif not isinstance(prompt, list):
        prompt = turn["messages"][:start]
    columns = {"ground_truth": turn["ground_truth"]} | row
    return {name: [value] for name, value in columns.items() if name not in ("prompt", "completion")} | {
        "prompts": [prompt],
        "completions": [completion],
        "completion_ids": [turn["token_ids"] or Unavailable("it needs completion_ids, which only logged samples have")],
        "trainer_state": Unavailable("it uses trainer_state, which Reins does not give"),
        "log_extra": lambda *_, **__: None,
        "log_metric": lambda *_, **__: None,
    }


class Function:
    """One of the user's callables, and how to call it."""

    def __init__(self, written: str, interface: str, kwargs: Message) -> None:
        place, _, self.name = written.rpartition(":")
        try:
            self.target: Any = functools.reduce(getattr, self.name.split("."), load_module(place))
        except AttributeError as error:
            if error.name not in self.name.split("."):
                raise
            raise Fault(f"{place} has no {self.name}") from None
        if not callable(self.target):
            raise Fault(f"{written} is not a function")
        self.kwargs = kwargs
        self.is_class = inspect.isclass(self.target)
        if self.is_class and not hasattr(self.target, "step"):
            raise Fault(f"{written} is a class with no step(self, turn); name an instance of it, or a function")
        called = self.target.step if self.is_class else self.target
        self.is_async = inspect.iscoroutinefunction(called) or inspect.iscoroutinefunction(type(called).__call__)
        self.parameters = inspect.signature(called).parameters
        self.interface = "reins" if self.is_class else self._recognise() if interface == "auto" else interface
        self.instances: dict[int, Any] = {}

    def _recognise(self) -> str:
        if self.parameters.keys() & {"solution_str", "solution_strs"}:
            return "verl"
        if self.parameters.keys() & {"prompts", "completions", "completion_ids"}:
            return "trl"
        required = [
            name
            for name, parameter in self.parameters.items()
            if parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            and name not in self.kwargs
        ]
        if len(required) == 1:
            return "reins"
        raise Fault(
            f"cannot tell how to call {self.name}({', '.join(self.parameters)}): veRL's functions take solution_str, "
            "TRL's take completions, and Reins's take one turn. If it is one of these, set `interface`"
        )

    def bind(self, turn: Message) -> Callable[[], Any]:
        if self.is_class:
            return functools.partial(self._step_instance, turn)
        if self.interface == "reins":
            return functools.partial(self.target, turn, **self.kwargs)
        arguments = verl_arguments(turn) if self.interface == "verl" else trl_arguments(turn, self.interface)
        if "solution_strs" in self.parameters:
            arguments = {f"{name}s": [value] for name, value in arguments.items()}
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in self.parameters.values()):
            arguments = {name: value for name, value in arguments.items() if name in self.parameters}
        return functools.partial(self.target, **arguments | self.kwargs)

    def _step_instance(self, turn: Message) -> Any:
        if turn["turn"] == 0:
            self.instances[turn["conversation"]] = self.target(**self.kwargs)
        return self.instances[turn["conversation"]].step(turn)

    def to_reply(self, result: Any) -> Message | None:
        """None is TRL's way to say that a function does not apply."""
        if self.interface == "reins":
            reply = dict(result) if isinstance(result, dict) else {"reward": result}
            return reply | {"reward": to_number(reply["reward"])} if "reward" in reply else reply
        if self.interface == "verl":
            return verl_reply(only_item(result) if "solution_strs" in self.parameters else result)
        return None if (value := only_item(result)) is None else {"reward": to_number(value)}


class Server:
    def __init__(self, offer: Message, send: Callable[[Message], None]) -> None:
        self.send = send
        self.functions = [Function(name, offer["interface"], offer["kwargs"]) for name in offer["functions"]]
        self.weights = offer["weights"] or [1.0] * len(self.functions)
        self.is_alone = self.weights == [1.0]
        if not self.is_alone and any(function.is_class for function in self.functions):
            raise Fault("a class must be the only entry of `python`, with no weight")
        concurrency = offer["concurrency"] or (ASYNC_CONCURRENCY if all(f.is_async for f in self.functions) else 1)
        # One at a time runs on the main thread, where libraries such as Math-Verify can set their alarms. Threads have
        # no limit here, since Reins keeps to one and a call that hangs never gives its thread back.
        self.threads = ThreadPoolExecutor(sys.maxsize) if concurrency > 1 else None
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(ThreadPoolExecutor(sys.maxsize))
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.greeting = {
            "protocol": PROTOCOL,
            "concurrency": concurrency,
            "stateful": self.functions[0].is_class,
            "token_ids": any(function.interface.startswith("trl") for function in self.functions),
            "multi_turn": self.is_alone and self.functions[0].interface == "reins",
        }

    def handle(self, message: Message) -> None:
        if "protocol" in message:
            # Through the loop, so that a coroutine that blocks it makes the process count as frozen.
            self.loop.call_soon_threadsafe(self.send, self.greeting)
            return
        work = self.abandon if "abandon" in message else self.answer
        if self.threads:
            self.threads.submit(work, message)
        else:
            work(message)

    def call(self, function: Callable[[], Any]) -> Any:
        result = function()
        if not inspect.isawaitable(result):
            return result

        async def wait() -> Any:
            try:
                return await result
            except SystemExit as error:  # It would stop the loop.
                raise Fault(explain(error)) from None

        return asyncio.run_coroutine_threadsafe(wait(), self.loop).result()

    def judge(self, turn: Message) -> Message:
        replies = []
        for function in self.functions:
            try:
                replies.append(function.to_reply(self.call(function.bind(turn))))
            except Fault as error:
                raise Fault(f"{function.name}: {error}") from None
        if all(reply is None for reply in replies):
            raise Fault("every function returned None")
        if self.is_alone and replies[0] is not None:
            return replies[0]
        total, parts = 0.0, {}
        names = [part_name(function.name) for function in self.functions]
        for index, (name, weight, reply) in enumerate(zip(names, self.weights, replies, strict=True)):
            if reply is None:
                continue
            if "reward" not in reply or reply.keys() - {"reward", "parts", "answer"}:
                raise Fault(f"{name} returned {reply!r:.100}; with weights or several functions, each gives a reward")
            parts[name if names.count(name) == 1 else f"{name}_{index + 1}"] = reply["reward"]
            total += weight * reply["reward"]
        return {"reward": total, "parts": parts}

    def answer(self, turn: Message) -> None:
        number, conversation = turn.pop("id"), turn["conversation"]
        try:
            reply = self.judge(turn)
            goes_on = reply.get("observation") is not None or reply.get("messages")
            if reply.get("done") or (reply.get("done") is None and not goes_on):
                self.close(conversation)
            self.send({"id": number} | {name: value for name, value in reply.items() if name != "id"})
        except BaseException as error:  # Even sys.exit() costs only this turn.
            self.send({"id": number, "error": explain(error)})

    def abandon(self, message: Message) -> None:
        try:
            self.close(message["abandon"])
        except Exception as error:
            print(explain(error), file=sys.stderr)

    def close(self, conversation: int) -> None:
        instance = self.functions[0].instances.pop(conversation, None)
        if instance is not None and hasattr(instance, "close"):
            self.call(instance.close)


def to_plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise Fault(f"the result holds a {type(value).__name__}, which JSON cannot carry")


def main() -> None:
    # The protocol moves to descriptors of its own, out of reach of prints, C libraries and subprocesses.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    lock = threading.Lock()

    def send(message: Message) -> None:
        line = json.dumps(message, default=to_plain, ensure_ascii=False).encode(errors="replace") + b"\n"
        with lock:
            replies.write(line)
            replies.flush()

    try:
        server = Server(json.loads(requests.readline()), send)
    except Exception as error:
        send({"protocol": PROTOCOL, "error": explain(error)})
        return
    send(server.greeting)
    for line in requests:
        server.handle(json.loads(line))


if __name__ == "__main__":
    main()
