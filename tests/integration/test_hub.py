"""The hub client, against a mock on loopback and against huggingface_hub's own use of the cache."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest

NAME = "acme/tiny"
TOKEN = "hf_secret_for_this_test"
SHARD = "model-00001-of-00002.safetensors"
SHARDS = {SHARD: bytes(range(256)) * 20_000, "part 2/model.safetensors": b"second shard"}
DESCRIPTION = {"config.json": b"{}", "tokenizer.json": b'{"a": 1}', "tokenizer_config.json": b'{"b": 2}'}
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def index_of(*shards: str) -> dict[str, bytes]:
    weight_map = {f"tensor{i}": shard for i, shard in enumerate(shards)}
    return {"model.safetensors.index.json": json.dumps({"weight_map": weight_map}).encode()}


@dataclass
class Request:
    server: str
    method: str
    path: str
    authorization: str | None
    range: str | None


@dataclass
class Hub:
    """As the real hub does, it serves small files after a relative redirect, and weights from another server."""

    home: Path
    program: Path
    files: dict[str, bytes]
    commit: str = "a" * 40
    endpoint: str = ""
    store: str = ""
    gated: bool = False
    etag: str | None = None
    honours_range: bool = True
    faults: list[str] = field(default_factory=list)  # For the next downloads of SHARD.
    requests: list[Request] = field(default_factory=list)
    release: threading.Event = field(default_factory=threading.Event)

    def environment(self, **variables: str) -> dict[str, str]:
        return {"HOME": str(self.home), "HF_HOME": str(self.home), "HF_ENDPOINT": self.endpoint} | variables

    def start(self, *arguments: str, **variables: str) -> subprocess.Popen:
        pipe = subprocess.PIPE
        command = [self.program, *(arguments or (NAME, "--weights"))]
        return subprocess.Popen(command, env=self.environment(**variables), stdout=pipe, stderr=pipe, text=True)

    def fetch(self, *arguments: str, **variables: str) -> Path:
        process = self.start(*arguments, **variables)
        output, errors = process.communicate(timeout=60)
        assert process.returncode == 0, errors
        return Path(output.strip())

    def failure(self, status: int, *arguments: str, **variables: str) -> str:
        process = self.start(*arguments, **variables)
        _, errors = process.communicate(timeout=60)
        assert process.returncode == status, errors
        assert TOKEN not in errors
        return errors

    def shard_ranges(self) -> list[str | None]:
        return [request.range for request in self.requests if request.server == "store" and SHARD in request.path]

    def partial_shard(self) -> Path:
        blobs = self.home / "hub/models--acme--tiny/blobs"
        blobs.mkdir(parents=True, exist_ok=True)
        return blobs / f"{hashlib.sha256(SHARDS[SHARD]).hexdigest()}.incomplete"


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

    def do_GET(self):
        hub, path = self.server.hub, unquote(self.path)
        authorization = self.headers["Authorization"]
        hub.requests.append(Request(self.server.role, self.command, path, authorization, self.headers["Range"]))
        if self.server.role == "store":
            self.serve_weights(hub, path[1:])
        elif not path.removeprefix("/cached").startswith(f"/{NAME}/resolve/"):
            self.reply(401, {"X-Error-Message": "Invalid username or password."})
        elif hub.gated and authorization != f"Bearer {TOKEN}":
            self.reply(401 if authorization is None else 403, {"X-Error-Code": "GatedRepo"})
        else:
            self.resolve(hub, path.split("/resolve/")[1].split("/", 1)[1])

    do_HEAD = do_GET

    def resolve(self, hub: Hub, file: str):
        headers = {"X-Repo-Commit": hub.commit}
        content = hub.files.get(file)
        if content is None:
            self.reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        elif file.endswith(".safetensors"):
            linked = {"X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Linked-Size": str(len(content))}
            self.reply(302, headers | linked | {"Location": f"{hub.store}/{self.path.split('/', 5)[5]}"})
        elif not self.path.startswith("/cached"):
            self.reply(307, headers | {"Location": f"/cached{self.path}"})
        else:
            etag = hub.etag or hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
            self.reply(200, headers | {"ETag": f'W/"{etag}"'}, content)

    def serve_weights(self, hub: Hub, file: str):
        content = hub.files[file]
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and hub.honours_range else 0
        fault = hub.faults.pop(0) if hub.faults and file == SHARD else None
        if fault == "busy" or start >= len(content):
            self.reply(503 if fault else 416, {}, b"an error page")
            return
        body = bytes(len(content) - start) if fault == "corrupt" else content[start:]
        self.reply(206 if start else 200, {}, body, 500_000 if fault in ("drop", "stall") else None)
        if fault == "stall":
            hub.release.wait(60)


@pytest.fixture
def hub(build_dir: Path, tmp_path: Path) -> Iterator[Hub]:
    unwanted = {"README.md": b"read me", "pytorch_model.bin": b"pickle", "consolidated.safetensors": b"again"}
    hub = Hub(
        tmp_path / "home", build_dir / "tests/bin/fetch_model", DESCRIPTION | SHARDS | index_of(*SHARDS) | unwanted
    )
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
    # huggingface_hub tells servers apart by their names, not their ports.
    for server, role, host in zip(servers, ("endpoint", "store"), ("127.0.0.1", "localhost"), strict=True):
        server.hub, server.role = hub, role
        setattr(hub, role, f"http://{host}:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield hub
    hub.release.set()
    for server in servers:
        server.shutdown()
        server.server_close()


def contents(folder: Path) -> dict[str, bytes]:
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def python(environment: dict[str, str], code: str) -> str:
    """huggingface_hub reads its variables once, when it is imported."""
    command = [sys.executable, "-c", f"import huggingface_hub as hf\n{code}"]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def test_downloads_only_what_is_needed(hub: Hub):
    assert contents(hub.fetch(NAME)) == DESCRIPTION
    assert contents(hub.fetch()) == DESCRIPTION | SHARDS | index_of(*SHARDS)


def test_shows_progress_for_large_files_alone(hub: Hub):
    _, errors = hub.start().communicate(timeout=60)
    assert all(line.startswith(SHARD) for line in errors.splitlines())
    assert "100% of 5 MB" in errors


def test_a_cached_model_costs_one_question_and_its_weights_none(hub: Hub):
    folder = hub.fetch()
    hub.requests.clear()
    assert hub.fetch() == hub.fetch(NAME, HF_HUB_OFFLINE="yes") == folder
    assert hub.requests == []
    assert hub.fetch(NAME) == folder
    assert {(request.method, Path(request.path).name) for request in hub.requests} == {("HEAD", "config.json")}


def test_a_cached_model_does_not_need_the_hub(hub: Hub):
    folder = hub.fetch()
    hub.gated = True
    process = hub.start(NAME)
    output, errors = process.communicate(timeout=60)
    assert Path(output.strip()) == folder
    assert "using the cached copy" in errors


def test_a_new_revision_is_followed_and_shares_its_blobs(hub: Hub):
    hub.fetch()
    hub.commit, hub.files["config.json"] = "b" * 40, b'{"new": true}'
    assert contents(hub.fetch(NAME))["config.json"] == b'{"new": true}'
    assert contents(hub.fetch())[SHARD] == SHARDS[SHARD]
    assert hub.shard_ranges() == [None]


def test_huggingface_hub_reads_our_cache_and_we_read_its(hub: Hub, tmp_path: Path):
    ours = hub.fetch()
    report = python(
        hub.environment(HF_HUB_OFFLINE="1"),
        f"print(hf.snapshot_download({NAME!r}), hf.scan_cache_dir().warnings,"
        f" hf.try_to_load_from_cache({NAME!r}, 'chat_template.jinja') is hf._CACHED_NO_EXIST)",
    )
    assert report == f"{ours} [] True"

    other = str(tmp_path / "other")
    python(hub.environment(HF_HUB_CACHE=other), f"for f in {list(contents(ours))}: hf.hf_hub_download({NAME!r}, f)")
    hub.requests.clear()
    theirs = hub.fetch(HF_HUB_CACHE=other)
    assert theirs.is_relative_to(other)
    assert {request.method for request in hub.requests} == {"HEAD"}
    assert [(theirs / file).readlink() for file in SHARDS] == [(ours / file).readlink() for file in SHARDS]


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_opens_a_gated_model_and_reaches_no_other_server(hub: Hub, source: str):
    hub.gated = True
    assert "is gated" in hub.failure(2)
    assert "check that your access token" in hub.failure(2, HF_TOKEN=TOKEN + "x")
    hub.requests.clear()
    if source == "file":
        hub.home.mkdir(exist_ok=True)
        (hub.home / "token").write_text(TOKEN + "\r\n")
    hub.fetch(HF_TOKEN=TOKEN if source == "variable" else "")
    sent = {(request.server, request.authorization) for request in hub.requests}
    assert sent == {("endpoint", f"Bearer {TOKEN}"), ("store", None)}
    assert not any(TOKEN.encode() in content for content in contents(hub.home / "hub").values())


def test_a_token_with_a_line_break_is_not_sent(hub: Hub):
    assert "HF_TOKEN is not an access token" in hub.failure(2, HF_TOKEN=f"{TOKEN}\nX-Other: 1")
    assert hub.requests == []


def test_says_why_a_model_cannot_be_had(hub: Hub):
    assert "Check the spelling" in hub.failure(2, "acme/tinny")
    assert "not a hub name" in hub.failure(2, "../absent")
    assert "Unset HF_HUB_OFFLINE" in hub.failure(2, HF_HUB_OFFLINE="1")
    assert not hub.home.exists()
    del hub.files["model.safetensors.index.json"]
    assert "has no safetensors weights" in hub.failure(2)
    hub.files |= index_of("absent.safetensors")
    assert "has no absent.safetensors" in hub.failure(2, HF_HUB_CACHE=str(hub.home / "fresh"))


def test_a_connection_that_keeps_dropping_is_resumed(hub: Hub):
    hub.faults = ["drop", "busy", "drop", "drop", "drop"]
    assert contents(hub.fetch())[SHARD] == SHARDS[SHARD]
    assert hub.shard_ranges() == [None] + [f"bytes={n * 500_000}-" for n in (1, 1, 2, 3, 4)]


def test_a_hub_that_stays_busy_fails_the_download(hub: Hub):
    hub.faults = ["busy"] * 4
    assert "HTTP 503" in hub.failure(1)


def test_a_stopped_download_goes_on_at_the_next_launch(hub: Hub):
    hub.faults = ["stall"]
    first = hub.start()
    assert SHARD in first.stderr.readline()
    second = hub.start()
    assert "Waiting for another process" in second.stderr.readline()
    first.terminate()
    assert "was stopped" in first.communicate(timeout=60)[1]
    assert contents(Path(second.communicate(timeout=60)[0].strip()))[SHARD] == SHARDS[SHARD]
    assert len(hub.shard_ranges()) == 2
    assert hub.shard_ranges()[1].startswith("bytes=")


@pytest.mark.parametrize("honours_range", [True, False])
@pytest.mark.parametrize("left", [b"wrong start", SHARDS[SHARD], SHARDS[SHARD] + b"!"], ids=["wrong", "whole", "long"])
def test_whatever_an_earlier_launch_left_ends_as_the_right_file(hub: Hub, left: bytes, honours_range: bool):
    hub.honours_range = honours_range
    hub.partial_shard().write_bytes(left)
    assert contents(hub.fetch())[SHARD] == SHARDS[SHARD]


def test_a_damaged_download_is_not_kept(hub: Hub):
    hub.faults = ["corrupt"]
    assert "arrived damaged" in hub.failure(1)
    assert not hub.partial_shard().exists()
    assert contents(hub.fetch())[SHARD] == SHARDS[SHARD]

    hub.etag = "0" * 40
    assert "config.json of acme/tiny arrived damaged" in hub.failure(1, HF_HUB_CACHE=str(hub.home / "fresh"))


@pytest.mark.parametrize("place", ["shard", "absolute shard", "etag", "commit"])
def test_names_from_the_server_stay_in_the_cache(hub: Hub, tmp_path: Path, place: str):
    outside = str(tmp_path / "outside.safetensors")
    if place == "etag":
        hub.etag = outside
    elif place == "commit":
        hub.commit = outside
    else:
        hub.files |= index_of(outside if place == "absolute shard" else "../../../../../outside.safetensors")
    message = {"etag": "no usable ETag", "commit": "does not answer like"}.get(place, "outside its own folder")
    assert message in hub.failure(1 if place == "etag" else 2)
    assert not list(tmp_path.glob("outside*"))


def test_a_real_model_by_name(build_dir: Path, tmp_path: Path):
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    fetched = subprocess.run(
        [build_dir / "tests/bin/fetch_model", REAL_MODEL], env=environment, capture_output=True, text=True
    )
    if "cannot download" in fetched.stderr or "HF_HUB_OFFLINE" in fetched.stderr:
        pytest.skip(fetched.stderr)
    assert fetched.returncode == 0, fetched.stderr
    theirs = python(
        environment | {"HF_HUB_OFFLINE": "1"}, f"print(hf.hf_hub_download({REAL_MODEL!r}, 'tokenizer.json'))"
    )
    assert Path(theirs) == Path(fetched.stdout.strip()) / "tokenizer.json"
