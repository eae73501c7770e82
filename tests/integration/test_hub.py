"""The hub client, against a mock on loopback and against huggingface_hub's own use of the cache."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.hubs import TOKEN, python
from tests.support.launches import files_in
from tests.support.model_hub import DESCRIPTION, NAME, SHARD, SHARDS, ModelHub, index_of

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_downloads_only_what_is_needed(hub: ModelHub):
    assert files_in(hub.fetch(NAME)) == DESCRIPTION
    assert files_in(hub.fetch()) == DESCRIPTION | SHARDS | index_of(*SHARDS)


def test_shows_progress_for_large_files_alone(hub: ModelHub):
    _, errors = hub.start().communicate(timeout=60)
    assert all(line.startswith(SHARD) for line in errors.splitlines())
    assert "100% of 5 MB" in errors


def test_a_cached_model_costs_one_question_and_its_weights_none(hub: ModelHub):
    folder = hub.fetch()
    hub.requests.clear()
    assert hub.fetch() == hub.fetch(NAME, HF_HUB_OFFLINE="yes") == folder
    assert hub.requests == []
    assert hub.fetch(NAME) == folder
    assert {(request.method, Path(request.path).name) for request in hub.requests} == {("HEAD", "config.json")}


def test_a_cached_model_does_not_need_the_hub(hub: ModelHub):
    folder = hub.fetch()
    hub.gated = True
    process = hub.start(NAME)
    output, errors = process.communicate(timeout=60)
    assert Path(output.strip()) == folder
    assert "using the cached copy" in errors


def test_a_new_revision_is_followed_and_shares_its_blobs(hub: ModelHub):
    hub.fetch()
    hub.commit, hub.files["config.json"] = "b" * 40, b'{"new": true}'
    assert files_in(hub.fetch(NAME))["config.json"] == b'{"new": true}'
    assert files_in(hub.fetch())[SHARD] == SHARDS[SHARD]
    assert hub.shard_ranges() == [None]


def test_huggingface_hub_reads_our_cache_and_we_read_its(hub: ModelHub, tmp_path: Path):
    ours = hub.fetch()
    report = python(
        hub.environment(HF_HUB_OFFLINE="1"),
        f"print(hf.snapshot_download({NAME!r}), hf.scan_cache_dir().warnings,"
        f" hf.try_to_load_from_cache({NAME!r}, 'chat_template.jinja') is hf._CACHED_NO_EXIST)",
    )
    assert report == f"{ours} [] True"

    other = str(tmp_path / "other")
    python(hub.environment(HF_HUB_CACHE=other), f"for f in {list(files_in(ours))}: hf.hf_hub_download({NAME!r}, f)")
    hub.requests.clear()
    theirs = hub.fetch(HF_HUB_CACHE=other)
    assert theirs.is_relative_to(other)
    assert {request.method for request in hub.requests} == {"HEAD"}
    assert [(theirs / file).readlink() for file in SHARDS] == [(ours / file).readlink() for file in SHARDS]


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_opens_a_gated_model_and_reaches_no_other_server(hub: ModelHub, source: str):
    hub.gated = True
    assert "is gated" in hub.failure(2)
    hub.requests.clear()
    if source == "file":
        hub.home.mkdir(exist_ok=True)
        (hub.home / "token").write_text(TOKEN + "\r\n")
    hub.fetch(HF_TOKEN=TOKEN if source == "variable" else "")
    sent = {(request.server, request.authorization) for request in hub.requests}
    assert sent == {("endpoint", f"Bearer {TOKEN}"), ("store", None)}
    assert not any(TOKEN.encode() in content for content in files_in(hub.home / "hub").values())


def test_a_token_with_a_line_break_is_not_sent(hub: ModelHub):
    assert "HF_TOKEN is not an access token" in hub.failure(2, HF_TOKEN=f"{TOKEN}\nX-Other: 1")
    assert hub.requests == []


def test_says_why_a_model_cannot_be_had(hub: ModelHub):
    assert "not a hub name" in hub.failure(2, "../absent")
    assert "Unset HF_HUB_OFFLINE" in hub.failure(2, HF_HUB_OFFLINE="1")
    assert not hub.home.exists()
    del hub.files["model.safetensors.index.json"]
    assert "has no safetensors weights" in hub.failure(2)
    hub.files |= index_of("absent.safetensors")
    assert "has no absent.safetensors" in hub.failure(2, HF_HUB_CACHE=str(hub.home / "fresh"))


def test_a_connection_that_keeps_dropping_is_resumed(hub: ModelHub):
    hub.faults = ["drop", "busy", "drop", "drop", "drop"]
    assert files_in(hub.fetch())[SHARD] == SHARDS[SHARD]
    assert hub.shard_ranges() == [None] + [f"bytes={n * 500_000}-" for n in (1, 1, 2, 3, 4)]


def test_a_hub_that_stays_busy_fails_the_download(hub: ModelHub):
    hub.faults = ["busy"] * 4
    assert "HTTP 503" in hub.failure(1)


def test_a_stopped_download_goes_on_at_the_next_launch(hub: ModelHub):
    hub.faults = ["stall"]
    first = hub.start()
    assert SHARD in first.stderr.readline()
    second = hub.start()
    assert "Waiting for another process" in second.stderr.readline()
    first.terminate()
    assert "was stopped" in first.communicate(timeout=60)[1]
    assert files_in(Path(second.communicate(timeout=60)[0].strip()))[SHARD] == SHARDS[SHARD]
    assert len(hub.shard_ranges()) == 2
    assert hub.shard_ranges()[1].startswith("bytes=")


@pytest.mark.parametrize("honours_range", [True, False])
@pytest.mark.parametrize("left", [b"wrong start", SHARDS[SHARD], SHARDS[SHARD] + b"!"], ids=["wrong", "whole", "long"])
def test_whatever_an_earlier_launch_left_ends_as_the_right_file(hub: ModelHub, left: bytes, honours_range: bool):
    hub.honours_range = honours_range
    hub.partial_shard().write_bytes(left)
    assert files_in(hub.fetch())[SHARD] == SHARDS[SHARD]


def test_a_damaged_download_is_not_kept(hub: ModelHub):
    hub.faults = ["corrupt"]
    assert "arrived damaged" in hub.failure(1)
    assert not hub.partial_shard().exists()
    assert files_in(hub.fetch())[SHARD] == SHARDS[SHARD]

    hub.etag = "0" * 40
    assert "config.json of acme/tiny arrived damaged" in hub.failure(1, HF_HUB_CACHE=str(hub.home / "fresh"))


@pytest.mark.parametrize("place", ["shard", "absolute shard", "etag", "commit"])
def test_names_from_the_server_stay_in_the_cache(hub: ModelHub, tmp_path: Path, place: str):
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
