"""`reins tokenize`, through the command line."""

import subprocess

import pytest
from tokenizers import Tokenizer


@pytest.fixture
def tokenize(build_dir, tiny_llama):
    def run(text, *options, model=tiny_llama):
        command = [build_dir / "bin" / "reins", "tokenize", model, *options]
        return subprocess.run(command, input=text, capture_output=True, timeout=60)

    return run


@pytest.mark.parametrize("text", ["", "Grüße,\r\n 世界\0\n"])
def test_text_goes_to_ids_and_back_unchanged(tokenize, tiny_llama, text):
    expected = Tokenizer.from_file(str(tiny_llama / "tokenizer.json")).encode(text, add_special_tokens=False).ids
    ids = tokenize(text.encode()).stdout
    assert ids.decode() == " ".join(map(str, expected)) + "\n"
    assert tokenize(ids, "--decode").stdout == text.encode()
    assert tokenize(str(expected).encode(), "--decode").stdout == text.encode()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [(b"caf\xe9", [], "not UTF-8 at byte 4"), (b"1 two", ["--decode"], "'two'"), (b"-1", ["--decode"], "'-1'")],
)
def test_bad_input_is_named(tokenize, text, options, message):
    done = tokenize(text, *options)
    assert (done.returncode, done.stdout) == (2, b"")
    assert message in done.stderr.decode()


def test_a_folder_without_a_tokenizer_is_named(tokenize, tmp_path):
    done = tokenize(b"a", model=tmp_path)
    assert done.returncode == 2
    assert f"{tmp_path} has no tokenizer.json" in done.stderr.decode()
