"""Data sets of the hub and of URLs, against a mock on loopback that huggingface_hub also takes for the hub."""

import json
from dataclasses import dataclass, field

import pytest

from tests.support.hubs import TOKEN, Files, Hub, commit_of, parquet, python
from tests.support.previews import Previews, as_lines, numbered

NAME = "acme/sums"
CONVERTED = "refs/convert/parquet"


@dataclass
class DataHub(Hub):
    previews: Previews
    name: str = NAME
    branches: dict[str, Files] = field(default_factory=dict)

    def dataset(self, name):
        return self.branches if name == self.name else None

    def downloads(self):
        paths = [request.path for request in self.requests if request.method == "GET"]
        return [path.rsplit("/", 1)[1] for path in paths if "/api/" not in path]


@pytest.fixture
def hub(build_dir, tmp_path, tiny_llama):
    with DataHub(Previews(build_dir / "bin/reins", tmp_path, tiny_llama)).serving() as hub:
        hub.previews.variables = {"HF_ENDPOINT": hub.endpoint}
        shards = {f"data/train-0000{i}-of-00003.parquet": parquet(numbered(i)) for i in range(3)}
        hub.branches["main"] = shards | {"data/test-00000-of-00001.parquet": parquet(numbered(9))}
        yield hub


def test_a_split_is_read_whole_through_every_page_of_the_listing_and_no_other_is_downloaded(hub):
    assert hub.previews.truths(NAME) == ["0", "1", "2"]
    assert hub.downloads() == [f"train-0000{i}-of-00003.parquet" for i in range(3)]
    assert hub.previews.truths({"data_path": NAME, "split": "test"}) == ["9"]
    assert hub.previews.truths(f"hf://datasets/{NAME}/data/train-0000[12]*") == ["1", "2"]
    assert len(hub.downloads()) == 4


def test_huggingface_hub_takes_the_mock_for_the_hub_and_finds_our_downloads(hub, tmp_path):
    hub.previews.rows(NAME)
    file = "data/train-00002-of-00003.parquet"
    code = f"""
print(len(hf.list_repo_files('{NAME}', repo_type='dataset')), hf.dataset_info('{NAME}', revision='main').sha)
print(hf.hf_hub_download('{NAME}', '{file}', repo_type='dataset', local_files_only=True))
print(hf.scan_cache_dir().warnings)"""
    commit = commit_of(hub.branches["main"])
    path = tmp_path / f"home/hub/datasets--acme--sums/snapshots/{commit}/{file}"
    printed = python({"HF_HOME": str(tmp_path / "home"), "HF_ENDPOINT": hub.endpoint}, code)
    assert printed.split() == ["4", commit, str(path), "[]"]


def test_fetch_serves_a_node_with_no_internet_and_never_with_a_part(hub, tmp_path):
    hub.web["/files/more.csv"] = b"input,output\nQ,5\n"
    places, online = [NAME, f"{hub.endpoint}/files/more.csv?signature=abc"], hub.previews.variables
    offline = online | {"HF_HUB_OFFLINE": "1"}
    hub.previews.variables = offline
    assert all("reins fetch" in hub.previews.refusal(place) for place in places)
    hub.previews.variables = online
    assert hub.previews.run(places, command=["fetch"]).stdout.count("Data: ") == 4

    hub.previews.variables = offline
    hub.requests.clear()
    assert hub.previews.truths(places) == ["0", "1", "2", "5"]
    next(tmp_path.glob("home/hub/*/snapshots/*/data/train-00001-*")).unlink()
    assert "train-00001-of-00003.parquet" in hub.previews.refusal(NAME)
    assert hub.requests == []


def test_what_has_changed_is_downloaded_again_and_the_cache_serves_while_the_server_is_down(hub):
    hub.web["/rows.jsonl"] = as_lines(numbered(5))
    places = [NAME, f"{hub.endpoint}/rows.jsonl"]
    hub.previews.rows(places)
    hub.requests.clear()
    assert hub.previews.truths(places) == ["0", "1", "2", "5"] and hub.downloads() == []
    pinned = f"{NAME}@{commit_of(hub.branches['main'])}"
    hub.branches["main"], hub.web["/rows.jsonl"] = {"a b.jsonl": as_lines(numbered(7))}, as_lines(numbered(8))
    assert hub.previews.truths([*places, pinned]) == ["7", "8", "0", "1", "2"]
    hub.down = True
    assert hub.previews.truths(places) == ["7", "8"]
    assert hub.previews.run(places).stderr.count("using the cached copy") == 2


def test_a_partial_conversion_is_used_only_by_name(hub):
    folders = {"default/partial-train": 1, "default/test": 2, "other/train": 3}
    converted = {f"{folder}/0000.parquet": parquet(numbered(answer)) for folder, answer in folders.items()}
    hub.branches = {"main": {"sums.py": b""}, CONVERTED: converted}
    assert "@~parquet" in hub.previews.refusal(NAME)
    for place in (f"{NAME}@~parquet", f"hf://datasets/{NAME}@{CONVERTED}/default/*/*.parquet"):
        assert "only the start of a split" in hub.previews.refusal(place)
    assert hub.downloads() == []
    for keys, truth in [({"split": "partial-train"}, "1"), ({"split": "test"}, "2"), ({"subset": "other"}, "3")]:
        assert hub.previews.truths({"data_path": f"{NAME}@~parquet"} | keys) == [truth]


def test_a_named_set_has_its_repository_and_subset_and_passes_over_its_bad_rows(hub):
    configs = [
        {"config_name": name, "data_files": [{"split": "train", "path": f"{name}/train-*"}]}
        for name in ("socratic", "main")
    ]
    rows = [{"question": "Q", "answer": answer} for answer in ("#### 1", "none", "#### 3")]
    card = f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()
    hub.name = "openai/gsm8k"
    hub.branches["main"] = {"README.md": card, "main/train-0.parquet": parquet(rows), "socratic/train-0.parquet": b""}
    assert hub.previews.truths({"dataset_name": "gsm8k"}) == ["1", "3"]
    assert "skipped 1 bad row" in hub.previews.run({"dataset_name": "gsm8k"}).stderr
    assert "set subset to one of socratic, main" in hub.previews.refusal("openai/gsm8k")


def test_what_cannot_be_had_says_why(hub):
    assert "no such data set on the hub" in hub.previews.refusal("acme/typo")
    assert "no such branch" in hub.previews.refusal(f"{NAME}@v2")
    refusal = hub.previews.refusal(f"{hub.endpoint}/absent.csv?signature=abc")
    assert "absent.csv" in refusal and "HTTP 404" in refusal and "abc" not in refusal
    hub.gated = True
    assert f"Ask for access at https://huggingface.co/datasets/{NAME}" in hub.previews.refusal(NAME)
    hub.previews.variables["HF_TOKEN"] = TOKEN
    assert len(hub.previews.rows(NAME)) == 3
    hub.branches["main"] = {"../../train.jsonl": as_lines(numbered(1))}
    assert "outside its own folder" in hub.previews.refusal(NAME)
