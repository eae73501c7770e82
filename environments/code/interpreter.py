"""Runs a conversation's code, inside the sandbox. It guards nothing: that code can change all of it.

Its arguments are the memory limit in bytes, and the folders of installed packages. A request is a line with the length
of the code in bytes, and then the code. The answer is whatever is printed, then END and a letter; see sandbox.cpp.
"""

import _ast  # `ast` takes as long to import as Python takes to start.
import builtins
import os
import random
import resource
import sys
from typing import Any

END = b"\xff\x00\xfe\x00"
EVALUATED, FINISHED = b"v", b"."


def lower(kind: int, most: int) -> None:
    hard = resource.getrlimit(kind)[1]
    limit = most if hard == resource.RLIM_INFINITY else min(most, hard)
    resource.setrlimit(kind, (limit, limit))


def run(source: str, variables: dict[str, Any]) -> bytes:
    if source.lstrip("\r\n").startswith((" ", "\t")):
        import textwrap

        source = textwrap.dedent(source)
    tree: Any = compile(source, "<code>", "exec", _ast.PyCF_ONLY_AST)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], _ast.Expr) else None
    exec(compile(tree, "<code>", "exec"), variables)
    if last is None:
        return FINISHED
    value = eval(compile(_ast.Expression(last.value), "<code>", "eval"), variables)
    if value is not None:
        print(repr(value))
    return EVALUATED


def serve() -> None:
    lower(resource.RLIMIT_AS, int(sys.argv[1]))
    lower(resource.RLIMIT_NOFILE, 64)
    lower(resource.RLIMIT_CORE, 1)  # Unlike 0, this also keeps a dump from the system's crash handler.
    sys.path += sys.argv[2:]
    del sys.argv[1:]
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    random.seed(0)  # So that a run repeats, and code that is run again gives the same.

    # Code that reads its input finds none, and code that closes its output does not end the conversation.
    channel = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests = os.fdopen(channel, "rb")
    errors = sys.stderr
    # Classes find their module by name, as pickle and dataclasses need.
    main = sys.modules["__main__"] = type(sys)("__main__")

    os.write(channel, END + FINISHED)
    while length := requests.readline():
        source = requests.read(int(length)).decode(errors="replace")
        try:
            ending = run(source, vars(main))
        except BaseException as error:
            print(f"{type(error).__name__}: {error}".removesuffix(": "), file=errors)
            ending = FINISHED
        os.write(channel, END + ending)


serve()
