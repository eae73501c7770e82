"""Reins's tokenizer against `tokenizers` reading the same tokenizer.json."""

import json
import random
import unicodedata

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from tests.support.probes import ask

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|NUMBER| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = WORDS.replace("NUMBER", r"\p{N}")
LLAMA_PATTERN = WORDS.replace("NUMBER", r"\p{N}{1,3}")

PIECES = [
    *"abestT019 '\n\r\t.,-_$<>|éßſİK½٣²中文한🙂\0\x04\x1c\x7f\x85\xa0\xad",
    *"\u0301\u0323\u0338\u0344\u0958\u1100\u1161\u11a7\u11a8\u180e\u2003\u200b\u200d\u2028\u212b\u3000\ufeff\ufffd",
    *["'S", "'Ll", "'re", "  ", "\r\n", " the", "12345", "ing", "가", "e\u0301", "\U000f0000"],
]


def byte_level(tokenizer, *stages, **options):
    options = {"add_prefix_space": False, "use_regex": not stages, **options}
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*stages, pre_tokenizers.ByteLevel(**options)])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def isolate(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def fuzz(seed, count, extra=()):
    generator = random.Random(seed)
    return ["".join(generator.choices([*PIECES, *extra], k=generator.randrange(25))) for _ in range(count)]


def trained(*stages, **options):
    """Trained on unsplit noise, so that a cut in the wrong place changes the ids."""
    tokenizer = byte_level(Tokenizer(models.BPE()), use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=3000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(fuzz(0, 5000), trainer)
    return byte_level(tokenizer, *stages, **options)


def smollm2(request):
    return Tokenizer.from_file(str(request.getfixturevalue("smollm2_text") / "tokenizer.json"))


def qwen(request):
    folder = request.getfixturevalue("public_data") / "models" / "qwen2.5-tokenizer"
    tokenizer = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    tokenizer.normalizer = normalizers.NFC()
    added = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    tokenizer.add_tokens([AddedToken(**token) for token in added.values()])
    return byte_level(tokenizer, isolate(QWEN_PATTERN))


def llama3(_):
    file = json.loads(trained(isolate(LLAMA_PATTERN)).to_str())
    # Without its last merges, many tokens can be reached only as whole words.
    file["model"].update(ignore_merges=True, merges=file["model"]["merges"][:200])
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|eot_id|>"])
    return tokenizer


def added_tokens(_):
    tokenizer = trained(pre_tokenizers.Digits(individual_digits=False), add_prefix_space=True, use_regex=True)
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC()])
    tokenizer.add_tokens(
        [
            AddedToken("<l>", lstrip=True, normalized=False),
            AddedToken("<r>", rstrip=True, normalized=False, special=True),
            AddedToken("<r>>", lstrip=True, rstrip=True, normalized=False),
            AddedToken("word", single_word=True, normalized=False),
            AddedToken("ord", normalized=False),
            AddedToken("<｜e\u0301｜>", normalized=True),
            AddedToken("<l>a", normalized=True),
            AddedToken("two words", single_word=True, normalized=True),
        ]
    )
    return tokenizer


def other_splits(_):
    removed = pre_tokenizers.Split("$.", "removed")
    kept = pre_tokenizers.Split(Regex(r"[^,]+"), "removed", invert=True)
    return trained(removed, kept, isolate(r"(?=t)|\d*"))


def unknown_token(_):
    return byte_level(Tokenizer(models.BPE({"<unk>": 0, "a": 1, "b": 2, "ab": 3}, [("a", "b")], unk_token="<unk>")))


class Pair:
    def __init__(self, build_dir, folder, oracle):
        self.build_dir, self.folder, self.oracle = build_dir, folder, oracle
        oracle.save(str(folder / "tokenizer.json"))

    def ask(self, requests):
        return [answer.get("result", answer) for answer in ask(self.build_dir, "text_probe", requests, self.folder)]

    def assert_same_ids(self, texts):
        ours = self.ask([{"text": text} for text in texts])
        theirs = self.oracle.encode_batch_fast(texts, add_special_tokens=False)
        wrong = [ascii(text[:80]) for text, a, b in zip(texts, ours, theirs, strict=True) if a != b.ids]
        assert not wrong, f"{len(wrong)} differ: {wrong[:10]}"


@pytest.fixture(scope="module")
def pair(request, build_dir, tmp_path_factory):
    return Pair(build_dir, tmp_path_factory.mktemp("tokenizer"), request.param(request))


def each(*builders):
    return pytest.mark.parametrize("pair", builders, indirect=True, ids=lambda builder: builder.__name__)


EVERY = each(smollm2, qwen, llama3, added_tokens, other_splits, unknown_token)


@EVERY
def test_fuzzed_text(pair):
    added = [token.content for token in pair.oracle.get_added_tokens_decoder().values()][:8]
    pair.assert_same_ids(fuzz(1, 4000, [*added, "<|im_", "<｜é｜>"]))


@EVERY
def test_decoding_any_ids(pair):
    generator = random.Random(2)
    size = pair.oracle.get_vocab_size()
    pool = [*range(300), *range(max(size - 30, 0), size + 5), *generator.choices(range(size), k=100)]
    requests = [{"ids": generator.choices(pool, k=12), "skip_special": i % 2 == 0} for i in range(2000)]
    requests.append({"ids": list(range(size)), "skip_special": False})
    assert pair.ask(requests) == [pair.oracle.decode(r["ids"], r["skip_special"]) for r in requests]


@each(smollm2, qwen)
def test_real_text(pair, public_data):
    rows = json.loads((public_data / "math" / "math500_test.json").read_text())
    pair.assert_same_ids([row["problem"] + "\n\n" + row["solution"] for row in rows])


@each(smollm2, qwen)
def test_megabyte_runs(pair):
    runs = ["a", " ", " \n", "7", "\u0301\u0323"]
    pair.assert_same_ids([run * (2**20 // len(run.encode())) + "x" for run in runs])


@each(qwen)
def test_published_vectors(pair, public_data):
    folder = public_data / "tokenizer-vectors"
    texts = (folder / "qwen2.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [[int(word) for word in line.split()] for line in (folder / "qwen2.out").read_text().splitlines()]
    assert pair.ask([{"text": text} for text in texts]) == expected


def test_every_character_is_classed_and_composed_alike(build_dir, tmp_path):
    """Of Unicode 3.2, which every library's tables hold; docs/reference/text.md says how newer ones may differ."""
    codes = [
        chr(code) for code in range(0x30000) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs", "Co")
    ]
    lines = [" ".join(f"a{c}\u0323{c}'{c}1{c}" for c in codes[i : i + 50]) for i in range(0, len(codes), 50)]
    for kept in [r"\p{L}+|\s", r"\p{N}|(?i:'s|'t|'m|'d)"]:
        tokenizer = trained(pre_tokenizers.Split(Regex(kept), "removed"))
        tokenizer.normalizer = normalizers.NFC()
        Pair(build_dir, tmp_path, tokenizer).assert_same_ids(lines)
