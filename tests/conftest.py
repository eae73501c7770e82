"""Fixtures that every Python test may use."""

import os
from pathlib import Path

import pytest

from tests.support.paths import PUBLIC_DATA, ROOT


@pytest.fixture(scope="session")
def build_dir() -> Path:
    """The CMake build folder: programs are in bin/, and test programs in tests/bin/."""
    folder = Path(os.environ.get("REINS_BUILD_DIR", ROOT / "build")).resolve()
    if not folder.is_dir():
        pytest.fail(f"{folder} does not exist: run `make build`, or set REINS_BUILD_DIR", pytrace=False)
    return folder


@pytest.fixture(scope="session")
def public_data() -> Path:
    """The folder of public data sets, recipes and templates. Skips the test where there is none."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip(f"no public test data at {PUBLIC_DATA}: set REINS_TEST_DATA")
    return PUBLIC_DATA


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory) -> Path:
    from tests.support.tiny_models import save_tiny_llama

    return save_tiny_llama(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def guesser(tmp_path_factory) -> str:
    from tests.support.digit_task import save_guesser

    return save_guesser(tmp_path_factory.mktemp("guesser"))


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory, tiny_llama) -> Path:
    from tests.support.launches import write_recipe

    return write_recipe(tmp_path_factory.mktemp("recipe"), tiny_llama)


@pytest.fixture
def launch(build_dir, tmp_path_factory):
    """launch(ARGUMENT..., VARIABLE=value...) starts `reins` in a new folder, and ends it with the test."""
    from tests.support.launches import Launch

    launches = []

    def start(*arguments, **environment):
        launches.append(Launch(build_dir / "bin" / "reins", tmp_path_factory.mktemp("launch"), arguments, environment))
        return launches[-1]

    yield start
    for started in launches:
        started.clean_up()


@pytest.fixture
def hub(build_dir, tmp_path):
    from tests.support.model_hub import ModelHub

    with ModelHub(tmp_path / "home", build_dir / "tests/bin/fetch_model").serving() as hub:
        yield hub


@pytest.fixture
def cluster(build_dir, tmp_path_factory):
    """A Cluster with nothing started yet. The test fails if a process outlives its shutdown."""
    from tests.support.clusters import Cluster

    cluster = Cluster(build_dir / "bin" / "reins", tmp_path_factory.mktemp("cluster"))
    yield cluster
    try:
        cluster.shut_down()
    finally:
        cluster.clean_up()


@pytest.fixture(scope="session")
def jobs(build_dir, tiny_llama, tmp_path_factory):
    from tests.support.faults import Jobs

    return Jobs(build_dir / "bin" / "reins", tiny_llama, tmp_path_factory.mktemp("jobs"))
