"""Data files and folders as pyarrow, pandas and `datasets` write them, and the layouts of published sets."""

import csv
import gzip
import io
import json
import random
import re

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support.previews import Previews, as_lines, numbered

OWN_REWARD = {"env": {"own": {"command": "cat"}}}


@pytest.fixture
def previews(build_dir, tmp_path, tiny_llama):
    return Previews(build_dir / "bin/reins", tmp_path, tiny_llama)


@pytest.fixture
def write(tmp_path):
    def write(name, rows):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        elif path.suffix == ".csv":
            datasets.Dataset.from_list(rows).to_pandas().to_csv(path, index=False)
        else:
            path.write_bytes(rows.encode() if isinstance(rows, str) else as_lines(rows))
        return path

    return write


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def messages_of(row):
    return [
        json.loads(match)
        for match in re.findall(r'\{"role".*?"\}(?=\{"role"|<\|end|\n|$)', row.get("prompt") or row["text"])
    ]


def in_every_format(folder, rows, flat):
    data = datasets.Dataset.from_list(rows)
    table = data.data.table
    (folder / "rows.json").write_text(json.dumps(rows, indent=2))
    data.to_parquet(folder / "datasets.parquet")
    data.save_to_disk(folder / "saved", num_shards=2)
    for codec in ("none", "gzip", "zstd", "lz4", "brotli"):
        pq.write_table(table, folder / f"{codec}.parquet", compression=codec, row_group_size=7, data_page_version="2.0")
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    for name, new in (("file.arrow", pa.ipc.new_file), ("stream.arrow", pa.ipc.new_stream)):
        with new(str(folder / name), table.schema, options=options) as writer:
            writer.write_table(table, max_chunksize=5)
    if flat:
        data.to_json(folder / "datasets.jsonl")
        data.to_csv(folder / "datasets.csv")
        data.to_pandas().to_csv(folder / "indexed.csv", sep=";", encoding="utf-8-sig", lineterminator="\r\n")
        data.to_pandas().to_csv(folder / "quoted.tsv", sep="\t", index=False, quoting=csv.QUOTE_ALL)
        other_types = pa.schema({"input": pa.large_string(), "output": pa.dictionary(pa.int32(), pa.string())})
        pq.write_table(table.cast(other_types), folder / "types.parquet")
    for file in list(folder.glob("*.*")):
        file.with_name(file.name + ".gz").write_bytes(gzip.compress(file.read_bytes()))
    return sorted(folder.iterdir())


def test_the_same_rows_in_every_format_give_the_same_token_ids(previews, write, tmp_path):
    rng = random.Random(0)
    pieces = [*"ab 1,;|'\"\\\n\t{}[]", "é", "中", "😀", "\u2028", '""', "input", "NaN"]
    answers = ["007", "1e5", "1, 5", "null", "3/4", "TRUE"]
    rows = [{"input": "".join(rng.choices(pieces, k=20)), "output": rng.choice(answers)} for _ in range(40)]
    expected = previews.rows(write("rows.jsonl", rows))
    assert [messages_of(row)[0]["content"] for row in expected] == [row["input"] for row in rows]
    assert [row["ground_truth"] for row in expected] == [row["output"] for row in rows]
    (tmp_path / "all").mkdir()
    for path in in_every_format(tmp_path / "all", rows, flat=True):
        assert previews.rows(path) == expected, path.name


def test_the_nulls_that_tables_add_to_nested_columns_reach_no_prompt(previews, write, tmp_path):
    def row(name, value):
        call = {"role": "assistant", "content": "", "tool_calls": [{"name": "f", "arguments": {name: value}}]}
        tools = [{"name": "f", "parameters": {name: {"type": "integer"}}}]
        return {"messages": [user("Q"), call, {"role": "tool", "content": "R"}, assistant("A")], "tools": tools}

    rows = [row("a", 1), row("b", 2)]
    expected = previews.rows(write("rows.jsonl", rows), "sft")
    assert '"arguments": {"b": 2}' in expected[1]["text"] and '"parameters": {"b"' in expected[1]["text"]
    assert not re.search("null|None", json.dumps([row["text"] for row in expected]))
    (tmp_path / "all").mkdir()
    as_text = [{key: json.dumps(value) for key, value in row.items()} for row in rows]
    as_json = pa.table({key: pa.array([row[key] for row in as_text], pa.json_()) for key in rows[0]})
    pq.write_table(as_json, tmp_path / "json.parquet")
    others = [write("text.csv", as_text), tmp_path / "json.parquet"]
    for path in in_every_format(tmp_path / "all", rows, flat=False) + others:
        assert previews.rows(path, "sft") == expected, path.name


def test_numbers_of_every_type_are_plain_decimals(previews, tmp_path):
    for kind, value in [(pa.int8(), -3), (pa.uint64(), 2**64 - 1), (pa.float32(), 0.1), (pa.decimal128(5, 0), 12)]:
        pq.write_table(pa.table({"input": ["Q"], "output": pa.array([value], kind)}), tmp_path / "rows.parquet")
        assert previews.truths("rows.parquet") == [str(value)]


def test_a_decimal_comma_is_refused_as_a_ground_truth_and_kept_as_text_to_imitate(previews, tmp_path):
    pa.table({"input": ["Q"], "output": [2.5]}).to_pandas().to_csv(tmp_path / "rows.csv", sep=";", decimal=",")
    assert 'rows.csv:2: "output" is 2,5, whose comma may be a decimal sign' in previews.refusal("rows.csv")
    assert messages_of(previews.rows("rows.csv", "sft")[0])[-1] == assistant("2,5")


def test_a_row_with_no_token_to_train_on_is_named(previews, write):
    previews.template = "{{ messages[-1].content if messages[-1].role == 'assistant' }}"
    data = {"train": {"dataset_name": "ResponseDataset", "data_path": write("rows.jsonl", numbered(1))}}
    refusal = previews.refusal("", "sft", data=data | {"add_bos": False, "add_eos": False})
    assert "rows.jsonl:1: the chat template leaves no token" in refusal


def test_a_bad_row_of_a_table_is_named_by_file_row_and_field(previews, tmp_path):
    outputs = [1.0] * 9000
    outputs[7776], outputs[8000] = float("nan"), None
    pq.write_table(pa.table({"input": ["Q"] * 9000, "output": outputs}), tmp_path / "rows.parquet", row_group_size=3000)
    assert 'rows.parquet:7777: "output" must be text or a number' in previews.refusal("rows.parquet")


def test_a_damaged_file_is_refused_or_read_and_never_crashes(previews, tmp_path):
    (tmp_path / "all").mkdir()
    in_every_format(tmp_path / "all", [{"input": [user(f"Q{i}")], "output": i} for i in range(20)], flat=False)
    rng = random.Random(0)
    for name in ("none.parquet", "file.arrow", "stream.arrow", "rows.json.gz"):
        content = (tmp_path / "all" / name).read_bytes()
        (tmp_path / name).write_bytes(content[: len(content) * 2 // 3 | 1])
        assert name in previews.refusal(name)
        for _ in range(12):
            damaged = bytearray(content)
            damaged[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
            (tmp_path / name).write_bytes(damaged)
            assert previews.run(name).returncode in (0, 2)


def test_verl_and_trl_files_need_no_keys(previews, write):
    chat = [{"role": "system", "content": "S"}, user("Q")]
    verl = {"data_source": "x", "prompt": chat, "reward_model": {"style": "rule", "ground_truth": "72"}}
    for row in (verl | {"extra_info": {"answer": "long"}}, {"prompt": chat, "solution": "72"}):
        (shown,) = previews.rows(write("rows.parquet", [row]))
        assert (messages_of(shown), shown["ground_truth"]) == (chat, "72")
    entry = {"data_path": write("rows.parquet", [{"prompt": chat}]), "env_name": "own"}
    assert previews.truths(entry, **OWN_REWARD) == [""]

    expected = previews.rows(write("rows.parquet", [{"messages": [user("Q"), assistant("A")]}]), "sft")
    for row in ({"prompt": "Q", "completion": "A"}, {"prompt": [user("Q")], "completion": [assistant("A")]}):
        assert previews.rows(write("rows.parquet", [row]), "sft") == expected


CARD = """---
license: mit
configs:
- config_name: easy
  default: true
  data_files:
  - split: train
    path: [b/*.jsonl, a.jsonl]
  - split: test
    path: c.jsonl
- config_name: hard
  data_dir: b
---
# Title
"""
LAYOUTS = {
    "undivided": ["b.jsonl", "a.jsonl", "more/c.jsonl"],
    "names": ["my_train_1.jsonl", "train2.jsonl", "dev.jsonl", "test.jsonl", "latest.jsonl"],
    "folders": ["data/training/a.jsonl", "data/training/test.jsonl", "data/eval/a.jsonl"],
    "shards": [f"data/{name}.parquet" for name in ("train-00000-of-00002", "train-00001-of-00002")]
    + ["data/train_1M-00000-of-00001.parquet"],
    "card": ["README.md", "a.jsonl", "b/x.jsonl", "b/y.jsonl", "c.jsonl"],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_has_the_splits_that_datasets_finds(previews, write, tmp_path, layout):
    for number, name in enumerate(LAYOUTS[layout]):
        write(f"set/{name}", CARD if name == "README.md" else numbered(number))
    for subset in [None, "hard"] if layout == "card" else [None]:
        splits = datasets.load_dataset(str(tmp_path / "set"), subset, cache_dir=str(tmp_path / "cache"))
        for split, rows in splits.items():
            truths = previews.truths({"data_path": "set/", "split": split, "subset": subset})
            # Files that are found by their names come in the order of those.
            assert truths == (sorted if layout == "names" else list)(rows["output"])
        refusal = previews.refusal({"data_path": "set", "split": "other", "subset": subset})
        assert f"has no split other; set split to one of {', '.join(sorted(splits))}" in refusal


def test_saved_sets_lists_and_patterns(previews, write, tmp_path):
    splits = {"train": numbered(1, 2), "test": numbered(3)}
    saved = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in splits.items()})
    saved.save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"output": "cached"})
    assert previews.truths("saved") == ["1", "2"]
    assert previews.truths({"data_path": "saved", "split": "test"}) == ["3"]

    for number, name in enumerate(["p/a.jsonl", "p/b.parquet", "p/deep/c.jsonl", "p/.hidden.jsonl", "d.csv"]):
        write(name, numbered(number))
    assert previews.truths(["d.csv", "p/**/*.jsonl", "p/?.parquet"]) == ["4", "0", "2", "1"]
    assert "no file matches p/*.csv" in previews.refusal("p/*.csv")
    assert "may be the same rows" in previews.refusal("p")
    assert previews.truths({"data_path": "p", "file_format": "parquet"}) == ["1"]

    write("cut/data/train-00001-of-00003.parquet", numbered(5))
    assert "has only 1 of the 3 files" in previews.refusal("cut")
    assert previews.truths("cut/data/*") == ["5"]


def test_named_text_sets(previews, write):
    def rows(name, records, algorithm="grpo", file="rows.parquet", **keys):
        return previews.rows({"dataset_name": name, "data_path": write(file, records)} | keys, algorithm)

    def exchanges(*arguments, **keys):
        return [([m["content"] for m in messages_of(row)], row["ground_truth"]) for row in rows(*arguments, **keys)]

    for name, record in {
        "OpenMathInstruct-2": {"problem": "Q", "generated_solution": "long", "expected_answer": "1"},
        "DAPOMath17K": {"prompt": [user("Q")], "reward_model": {"ground_truth": "1"}},
        "DeepScaler": {"problem": "Q", "solution": "long", "answer": "1"},
        "AIME2025": {"question": "Q", "answer": 1},
        "math500": {"Question": "Q", "Answer": "1"},
    }.items():
        assert exchanges(name, [record], split_validation_size=0) == [(["Q"], "1")], name
    squad = {"context": "C", "question": "Q", "answers": {"text": ["A", "B"], "answer_start": [0, 1]}}
    assert exchanges("squad", [squad]) == [(["C", "Q"], "A")]
    assert exchanges("squad", [squad], system_prompt_file=write("system.txt", "S")) == [(["S", "C\n\nQ"], "A")]

    good = {
        "problem": "Q",
        "answer": "1",
        "question_type": "MCQ",
        "problem_is_valid": "Yes",
        "solution_is_valid": "Yes",
    }
    changes = [{}, {"answer": "proof"}, {"answer": None}, {"question_type": "proof"}, {"solution_is_valid": "No"}]
    assert len(rows("NuminaMath-1.5", [good | change for change in changes])) == 1
    assert len(rows("NuminaMath-1.5", [good | change for change in changes], require_valid=False)) == 2

    helpsteer = {"context": [user("Q")], "response1": "one", "response2": "two"}
    pairs = rows("HelpSteer3", [helpsteer | {"overall_preference": value} for value in (-2, 0, 1)], "dpo")
    sides = [[messages_of(pair[side])[-1]["content"] for side in ("chosen", "rejected")] for pair in pairs]
    assert sides == [["one", "two"], ["one", "one"], ["two", "one"]]

    def node(text, *replies):
        return {"role": "prompter" if text.islower() else "assistant", "text": text, "replies": replies}

    trees = [node("q", node("A", node("r"), node("s")), node("B", node("t", node("C"), node("D")))), node("u")]
    paths = rows("open_assistant", [{"prompt": tree} for tree in trees], "sft", "trees.jsonl", split_validation_size=0)
    assert ["".join(m["content"] for m in messages_of(row)) for row in paths] == ["qA", "qBtC", "qBtD"]

    mmlu = {"Question": "Q", "A": "w", "B": "x", "C": "None", "D": "4", "Answer": "C"}
    asked = "Pick {one}.\n\n\nQuestion: Q\nOptions:\nA) w\nB) x\nC) None\nD) 4"
    instruction = write("instruction.txt", "Pick {one}.\n")
    assert exchanges("mmlu", [mmlu], file="rows.csv", prompt_file=instruction) == [([asked], "C")]
    pro = {"question": "Q", "options": ["w", "x", "None", "4"], "answer": "C"}
    assert exchanges("mmlu_pro", [pro], prompt_file=instruction) == [([asked], "C")]
    assert "a letter from A to D" in previews.refusal(
        {"dataset_name": "mmlu", "data_path": write("rows.csv", [mmlu | {"Answer": "E"}])}
    )

    wrong = {f"Incorrect Answer {number}": f"wrong{number}" for number in (1, 2, 3)}
    questions = [{"Question": f"Q{number}", "Correct Answer": "right"} | wrong for number in range(40)]
    gpqa = exchanges("gpqa", questions)
    assert all(f"{letter}) right" in text and text.count("wrong") == 3 for (text,), letter in gpqa)
    assert {letter for _, letter in gpqa} == set("ABCD")
    assert exchanges("gpqa", questions, file="rows.csv") == gpqa


def test_image_sets(previews, write, tmp_path):
    from tests.support.vision_task import describe_tiny_vlm

    previews.model, previews.template = tmp_path / "model", "default"
    describe_tiny_vlm(previews.model)
    picture, file = Image.new("RGB", (200, 50), "red"), io.BytesIO()
    picture.save(file, "PNG")
    (tmp_path / "coco_here/train2014").mkdir(parents=True)
    picture.save(tmp_path / "coco_here/train2014/a.jpg")
    stored = {"bytes": file.getvalue(), "path": None}

    clevr = datasets.Dataset.from_list([{"image": picture, "problem": "Q", "solution": "<answer> 3 </answer>"}])
    clevr.to_parquet(tmp_path / "clevr.parquet")
    (expected,) = previews.rows({"dataset_name": "clevr-cogent", "data_path": "clevr.parquet"})
    assert expected["ground_truth"] == "3" and "<image>Q" in expected["prompt"]
    geometry = write("geometry.parquet", [{"images": [stored, stored], "problem": "Q<image>", "answer": "3"}])
    assert previews.rows({"dataset_name": "geometry3k", "data_path": geometry}) == [expected]
    verl = {"prompt": [user("<image>Q")], "images": [stored], "reward_model": {"ground_truth": "3"}}
    assert previews.rows(write("verl.parquet", [verl])) == [expected]
    blind = write("blind.parquet", [{"problem": "Q", "solution": "3"}])
    assert '"image" is missing' in previews.refusal({"dataset_name": "clevr-cogent", "data_path": blind})

    region = {"captions": ["cat", "the left cat"], "bbox": [20.0, 5.0, 100.3, 50.0], "split": "val"}
    regions = write("refcoco.parquet", [region | {"image_path": "coco/train2014/a.jpg"}])
    entry = {"dataset_name": "refcoco", "data_path": regions}
    assert "train2014.zip" in previews.refusal(entry)
    (row,) = previews.rows(entry | {"download_dir": "coco_here"})
    assert row["ground_truth"] == str([100, 100, round(100.3 / 200 * 1000), 1000]) and "the left cat" in row["prompt"]
