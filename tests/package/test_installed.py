"""The archive, and an installation, both made from a clone of HEAD that is removed before either is used.

REINS_TEST_ARCHIVE names an archive to test instead of making one.
"""

import filecmp
import http.server
import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from huggingface_hub import snapshot_download

from tests.package.bare_machine import AS_A_USER, CHECKS, DEPS, GLIBC, BareMachine, users_folder
from tests.support.launches import read_lines
from tests.support.paths import ROOT

pytestmark = pytest.mark.soak

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ONE_SMALL_STEP = (
    "grpo={max_num_steps:1,num_prompts_per_step:2,val_at_start:false,val_at_end:true}",
    "data.train.split_validation_size=4",
)
ROWS = [{"input": f"What is {n} + {n}?", "output": str(2 * n)} for n in range(20)]


def output_of(*command, **options) -> str:
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def scratch():
    """Unlike pytest's folders, it is open to another user, and its gigabytes go at the end."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
    os.umask(umask)


@pytest.fixture(scope="module")
def made(scratch, build_dir) -> Path:
    """A folder with the archive, and with an installation for /opt/reins below it."""
    clone, folder = scratch / "clone", scratch / "made"
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), clone], check=True)
    # With the build's own warnings, ccache has nearly every file.
    werror = re.search(r"REINS_WERROR:BOOL=(\w*)", (build_dir / "CMakeCache.txt").read_text())[1]
    targets = ["install"] if "REINS_TEST_ARCHIVE" in os.environ else ["install", "package"]
    options = ["PREFIX=/opt/reins", f"DESTDIR={folder}", f"CMAKE_FLAGS=-DREINS_WERROR={werror}"]
    subprocess.run(["make", *targets, *options], cwd=clone, check=True)
    for file in clone.glob("build/reins-*.tar.gz*"):
        shutil.move(file, folder)
    shutil.rmtree(clone)
    return folder


@pytest.fixture(scope="module")
def installed(made) -> Path:
    return made / "opt/reins"


@pytest.fixture(scope="module")
def unpacked(request, scratch) -> Path:
    given = os.environ.get("REINS_TEST_ARCHIVE")
    (archive,) = [Path(given).absolute()] if given else request.getfixturevalue("made").glob("*.tar.gz")
    subprocess.run(["sha256sum", "--check", "--quiet", f"{archive}.sha256"], cwd=archive.parent, check=True)
    folder = users_folder(scratch / "unpacked")
    with archive.open("rb") as content:
        subprocess.run(["tar", "-xzf", "-"], stdin=content, cwd=folder, check=True, **AS_A_USER)
    (tree,) = folder.iterdir()
    assert archive.name == f"{tree.name}.tar.gz"
    return tree


@pytest.fixture(scope="module")
def hub_cache(scratch) -> Path:
    """The model as `reins fetch` would leave it, for a machine with no internet."""
    given = os.environ.get("REINS_TEST_MODEL")
    snapshot = given or snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    commit, repository = "0" * 40, scratch / "hub" / f"models--{MODEL.replace('/', '--')}"
    (repository / "snapshots" / commit).mkdir(parents=True)
    for file in filter(Path.is_file, Path(snapshot).iterdir()):
        shutil.copyfile(file, repository / "snapshots" / commit / file.name)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    return repository.parent


@pytest.fixture
def machine_with(scratch, hub_cache):
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        Path(folder).chmod(0o755)

        def make(tree: Path) -> BareMachine:
            machine = BareMachine(Path(folder), tree)
            machine.mount(hub_cache, "/home/user/.cache/huggingface/hub")
            return machine

        yield make


def binaries_of(tree: Path) -> list[Path]:
    return [*(tree / "bin").iterdir(), *(tree / "lib/reins").iterdir()]


@pytest.mark.parametrize("tree", ["unpacked", "installed"])
def test_the_quickstart_runs_on_a_machine_with_only_glibc(request, machine_with, tree):
    machine = machine_with(request.getfixturevalue(tree))
    machine.reins("run", "quickstart", *ONE_SMALL_STEP, HF_HUB_OFFLINE="1")

    logs = machine.home / "logs/exp_001"
    assert logs.stat().st_uid != 0
    assert json.loads((logs / "status.json").read_text())["status"] == "finished"
    (step,) = read_lines(logs / "metrics.jsonl")
    assert step["train/token_mult_prob_error"] == pytest.approx(1, abs=0.05)
    assert "validation/accuracy" in step
    assert (logs / "model/model.safetensors").stat().st_size > 2 * 134e6


def test_the_clone_names_its_commit_and_installs_what_the_archive_holds(installed, unpacked):
    commit = re.search(r"^commit +(\w+)$", output_of(installed / "bin/reins", "--version"), re.MULTILINE)[1]
    subprocess.run(["git", "merge-base", "--is-ancestor", commit, "HEAD"], cwd=ROOT, check=True)
    listings = [sorted(file.relative_to(tree) for file in tree.rglob("*")) for tree in (installed, unpacked)]
    assert listings[0] == listings[1]


def test_it_holds_its_files_and_keeps_to_its_own_folders(unpacked):
    second_level = {str(path.relative_to(unpacked)) for path in unpacked.glob("*/*")}
    assert second_level == {"bin/reins", "bin/reins-worker", "lib/reins", "share/doc", "share/reins"}
    for file in ("deploy/slurm/reins.sbatch", "proto/environment.proto", "examples/reward.py", "configs/sft.yaml"):
        assert (unpacked / "share/reins" / file).is_file()
    assert (unpacked / "share/doc/reins/docs/install.md").is_file()


def test_no_library_is_taken_from_ld_library_path(machine_with, unpacked):
    machine = machine_with(unpacked)
    (machine.home / "decoys").mkdir()
    for library in (unpacked / "lib/reins").iterdir():
        (machine.home / "decoys" / library.name).write_text("The loader gives up on a file like this.\n" * 50)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), machine.home / "rows.parquet")
    (machine.home / "sft.yaml").write_text(
        f"sft: {{max_num_steps: 1}}\npolicy: {{model_name: {MODEL}, train_global_batch_size: 2}}\n"
        "data: {train: {dataset_name: ResponseDataset, data_path: rows.parquet}}\ncheckpointing: {enabled: false}\n"
    )
    machine.reins("run", "sft.yaml", HF_HUB_OFFLINE="1", LD_LIBRARY_PATH="/home/user/decoys")
    assert read_lines(machine.home / "logs/exp_001/metrics.jsonl")[0]["train/loss"] > 0


def test_a_reward_function_gets_none_of_its_libraries(unpacked, tmp_path):
    (tmp_path / "reward.py").write_text(
        "import os, sqlite3, ssl\n"
        "def score(completions, **rest):\n"
        f"    return [(open('/proc/self/maps').read() + str(os.environ)).count('{unpacked}/lib')]\n"
    )
    (tmp_path / "recipe.yaml").write_text("env: {mine: {python: 'reward.py:score'}}\n")
    (tmp_path / "samples.jsonl").write_text('{"response": "4"}\n')
    grade = (unpacked / "bin/reins", "grade", "samples.jsonl", "--config", "recipe.yaml")
    assert float(output_of(*grade, cwd=tmp_path, env={"PATH": str(Path(sys.executable).parent)})) == 0


class Rows(http.server.BaseHTTPRequestHandler):
    body = "".join(json.dumps(row) + "\n" for row in ROWS).encode()

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.body)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)


def test_https_trusts_the_certificates_where_rhel_keeps_them(machine_with, unpacked, hub_cache):
    machine = machine_with(unpacked)
    key, certificate = machine.home / "key.pem", machine.home / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=rows"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    (model,) = hub_cache.glob("*/snapshots/*")
    machine.mount(model, "/model")
    machine.share_the_network()

    with http.server.HTTPServer(("127.0.0.1", 0), Rows) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rows = f"{{dataset_name: ResponseDataset, data_path: 'https://127.0.0.1:{server.server_port}/rows.jsonl'}}"
        (machine.home / "sft.yaml").write_text(f"sft: {{}}\npolicy: {{model_name: /model}}\ndata: {{train: {rows}}}\n")
        assert "certificate" in machine.reins("fetch", "sft.yaml", exit_status=1).stderr
        machine.mount(certificate, "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem")
        assert "Data: " in machine.reins("fetch", "sft.yaml").stdout
        server.shutdown()


def test_every_library_that_any_file_needs_is_there(unpacked):
    headers = output_of("objdump", "--private-headers", *binaries_of(unpacked))
    missing = set(re.findall(r"NEEDED +(\S+)", headers)) - {file.name for file in binaries_of(unpacked)}
    assert missing - {"libcuda.so.1"} <= GLIBC
    ours = output_of("objdump", "--private-headers", *unpacked.glob("bin/*"), *unpacked.glob("lib/reins/reins-*"))
    assert set(re.findall(r"(R\w*PATH) +(\S+)", ours)) == {("RPATH", "$ORIGIN/../lib/reins"), ("RPATH", "$ORIGIN")}


def test_the_engine_calls_nothing_whose_libraries_are_left_out(unpacked):
    symbols = output_of("nm", "--dynamic", "--undefined-only", "--demangle", unpacked / "bin/reins-worker")
    operations = set(re.findall(r"at::_ops::(\w+)", symbols))
    assert "linalg_vector_norm" in operations  # A plain reduction, despite its name.
    solvers_and_cudnn = r"conv\d|convolution|cudnn|batch_norm|linalg_(?!vector_norm)|cholesky|svd|inverse|solve"
    assert not [name for name in operations if re.search(solvers_and_cudnn, name)]


def test_the_manual_names_the_glibc_that_it_needs(unpacked):
    if not (DEPS / "runtime").exists() or "bookworm" not in Path("/etc/os-release").read_text():
        pytest.skip("the manual's figure is for a build on Debian 12, with micromamba")
    symbols = output_of("objdump", "--dynamic-syms", *binaries_of(unpacked))
    newest = max(int(minor) for minor in re.findall(r"\*UND\*.*GLIBC_2\.(\d+)", symbols))
    assert f"glibc 2.{newest} or later" in (ROOT / "docs/install.md").read_text()


def test_it_has_machine_code_for_a100_h100_and_b200(unpacked):
    cuobjdump = CHECKS / "bin/cuobjdump"
    if not cuobjdump.exists() or not unpacked.name.endswith("cuda13"):
        pytest.skip("needs a CUDA build, and the cuobjdump that `make soak` installs")

    def architectures(option: str, file: str) -> list[str]:
        return re.findall(r"\.(sm_\d+a?)\.", output_of(cuobjdump, option, unpacked / file))

    ours = architectures("--list-elf", "bin/reins-worker")
    assert set(ours) == {"sm_80", "sm_90", "sm_90a", "sm_100"}
    assert ours.count("sm_80") == ours.count("sm_90") == ours.count("sm_100")
    assert architectures("--list-ptx", "bin/reins-worker") == ["sm_100"] * ours.count("sm_100")
    assert "sm_80 sm_90 sm_90a sm_100 compute_100" in output_of(unpacked / "bin/reins", "--version")
    for library in ("libtorch_cuda.so", "libnccl.so.2"):
        assert {"sm_80", "sm_90", "sm_100"} <= set(architectures("--list-elf", f"lib/reins/{library}"))


def test_every_library_has_a_licence_and_the_wheels_files_are_unchanged(unpacked):
    licences = unpacked / "share/doc/reins/licenses"
    rows = dict(re.findall(r"^(lib\S+\.so\S*) +(\S+)/ ", (licences / "INDEX.txt").read_text(), re.MULTILINE))
    assert rows.keys() == {library.name for library in unpacked.glob("lib/reins/lib*")}
    assert all(any((licences / folder).iterdir()) for folder in rows.values())

    wheels = Path(sysconfig.get_path("purelib"))
    originals = [file for part in ("torch/lib", "nvidia/*/lib", "pyarrow") for file in wheels.glob(f"{part}/lib*")]
    bundled = [file for file in originals if file.name in rows]
    assert "libtorch_cpu.so" in [file.name for file in bundled]
    assert all(filecmp.cmp(file, unpacked / "lib/reins" / file.name, shallow=False) for file in bundled)
