"""A mock of the Hugging Face hub on loopback, which huggingface_hub also takes for the real one."""

import contextlib
import hashlib
import io
import json
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_secret_for_this_test"
STRANGERS_TOKEN = "hf_of_an_account_without_access"
FINE_GRAINED_TOKEN = "hf_without_the_right_to_gated_repositories"
LISTING_PAGE = 2

Files = dict[str, bytes]


def parquet(rows: list[dict]) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


def commit_of(files: Files) -> str:
    return hashlib.sha1(repr(files).encode()).hexdigest()


def python(environment: dict[str, str], code: str) -> str:
    """huggingface_hub reads its variables once, when it is imported."""
    command = [sys.executable, "-c", f"import huggingface_hub as hf\n{code}"]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@dataclass
class Request:
    server: str
    method: str
    path: str
    authorization: str | None
    range: str | None


@dataclass(kw_only=True)
class Hub:
    """As the real hub does, it serves a model's small files after a redirect, and its weights from another server.

    A subclass says what it holds.
    """

    endpoint: str = ""
    store: str = ""
    web: Files = field(default_factory=dict)  # Files of no repository, by path.
    commit: str = "a" * 40  # Of every model.
    gated: bool = False
    down: bool = False
    etag: str | None = None
    honours_range: bool = True
    requests: list[Request] = field(default_factory=list)
    release: threading.Event = field(default_factory=threading.Event)

    def model(self, name: str) -> Files | None:
        return None

    def dataset(self, name: str) -> dict[str, Files] | None:
        """The files of each branch."""
        return None

    def is_gated(self, name: str) -> bool:
        return self.gated

    def next_fault(self, weights_file: str) -> str | None:
        """What goes wrong with this download: "busy", "corrupt", "drop" or "stall"."""
        return None

    @contextlib.contextmanager
    def serving(self):
        servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        # huggingface_hub tells servers apart by their names, not their ports.
        for server, role, host in zip(servers, ("endpoint", "store"), ("127.0.0.1", "localhost"), strict=True):
            server.hub, server.role = self, role
            setattr(self, role, f"http://{host}:{server.server_port}")
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield self
        finally:
            self.release.set()
            for server in servers:
                server.shutdown()
                server.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status: int, headers: dict[str, str], body: bytes = b"", sent: int | None = None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def send_file(self, content: bytes, headers: dict[str, str]):
        self.reply(200, headers | {"ETag": hashlib.sha256(content).hexdigest()}, content)

    def refuses_entry(self, hub: Hub, name: str) -> bool:
        authorization = self.headers["Authorization"]
        refused = hub.is_gated(name) and authorization != f"Bearer {TOKEN}"
        if refused and authorization == f"Bearer {FINE_GRAINED_TOKEN}":
            advice = "Please enable access to public gated repositories in your fine-grained token settings"
            self.reply(403, {"X-Error-Message": advice})
        elif refused:
            self.reply(403 if authorization == f"Bearer {STRANGERS_TOKEN}" else 401, {"X-Error-Code": "GatedRepo"})
        return refused

    def do_GET(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        asked = Request(
            self.server.role, self.command, unquote(path), *map(self.headers.get, ("Authorization", "Range"))
        )
        hub.requests.append(asked)
        if hub.down:
            self.reply(503, {})
        elif path in hub.web:
            self.send_file(hub.web[path], {})
        elif path.removeprefix("/api").startswith("/datasets/"):
            self.serve_dataset(hub, *self.parts_of(path.removeprefix("/api").removeprefix("/datasets")))
        elif "/resolve/" in path:
            name, _, _, file = self.parts_of(path.removeprefix("/cached"))
            (self.serve_weights if self.server.role == "store" else self.serve_model)(hub, name, file)
        else:
            self.reply(404, {})

    do_HEAD = do_GET

    @staticmethod
    def parts_of(path: str) -> tuple[str, str, str, str]:
        """Of /OWNER/NAME/ACTION/REVISION/FILE, where the owner and the name are one part and the file may be absent."""
        _, owner, name, action, revision, file = map(unquote, [*path.split("/", 5), "", "", ""][:6])
        return f"{owner}/{name}", action, revision, file

    def serve_model(self, hub: Hub, name: str, file: str):
        files = hub.model(name)
        if files is None:
            return self.reply(401, {"X-Error-Message": "Invalid username or password."})
        if self.refuses_entry(hub, name):
            return None
        headers, content = {"X-Repo-Commit": hub.commit}, files.get(file)
        if content is None:
            return self.reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        if file.endswith(".safetensors"):
            linked = {"X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Linked-Size": str(len(content))}
            return self.reply(302, headers | linked | {"Location": hub.store + self.path})
        if not self.path.startswith("/cached"):
            return self.reply(307, headers | {"Location": f"/cached{self.path}"})
        etag = hub.etag or hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
        return self.reply(200, headers | {"ETag": f'W/"{etag}"'}, content)

    def serve_weights(self, hub: Hub, name: str, file: str):
        content, fault = hub.model(name)[file], hub.next_fault(file)
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and hub.honours_range else 0
        if fault == "busy" or start >= len(content):
            self.reply(503 if fault else 416, {}, b"an error page")
            return
        body = bytes(len(content) - start) if fault == "corrupt" else content[start:]
        self.reply(206 if start else 200, {}, body, 500_000 if fault in ("drop", "stall") else None)
        if fault == "stall":
            hub.release.wait(60)

    def serve_dataset(self, hub: Hub, name: str, action: str, revision: str, file: str):
        branches = hub.dataset(name)
        if branches is None:
            return self.reply(404, {"X-Error-Code": "RepoNotFound"})
        files = branches.get(revision) or {commit_of(files): files for files in branches.values()}.get(revision)
        if files is None:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            return self.reply(200, {}, json.dumps({"id": name, "sha": commit_of(files)}).encode())
        if action == "tree":
            return self.list_files(hub, files)
        if self.refuses_entry(hub, name):
            return None
        return self.send_file(files[file], {"X-Repo-Commit": commit_of(files)})

    def list_files(self, hub: Hub, files: Files):
        url = urlsplit(self.path)
        items = [{"type": "directory", "path": "data", "oid": "0"}]
        items += [{"type": "file", "path": name, "oid": "0", "size": len(files[name])} for name in sorted(files)]
        first = int(parse_qs(url.query).get("cursor", [0])[0])
        end = first + LISTING_PAGE
        link = {"Link": f'<{hub.endpoint}{url.path}?recursive=true&cursor={end}>; rel="next"'}
        self.reply(200, link if end < len(items) else {}, json.dumps(items[first:end]).encode())
